package zklease

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/go-zookeeper/zk"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/internal/testrig/testserver"
)

var permitCases = []serverCase{
	{"GoldenSemaphore", goldenSemaphore},
	{"OnlyTicketsThatGainRoomAreWoken", onlyTicketsThatGainRoomAreWoken},
	{"LostRepliesOfPermits", lostRepliesOfPermits},
	{"PermitsDeletedByHand", permitsDeletedByHand},
	{"SequenceOfPermitsRunsOut", sequenceOfPermitsRunsOut},
}

// permits returns the request of a ticket for "k" under a limit of 3, before its first version.
func permits(id uint64) *core.PermitRequest {
	return &core.PermitRequest{Ticket: core.Ticket{Key: "k", ID: id}, Turn: 1, Limit: 3}
}

// trySet sends req's next version.
func (p *peer) trySet(req *core.PermitRequest, held, wanted int) core.PermitResult {
	req.Version, req.Held, req.Wanted = req.Version+1, held, wanted
	return p.SetPermits(patient(p.t), []core.PermitRequest{*req})[0]
}

// set sends req's next version, which must find so many permits ahead.
func (p *peer) set(req *core.PermitRequest, held, wanted, ahead int) {
	p.t.Helper()
	if res := p.trySet(req, held, wanted); res.Err != nil || res.Ahead != ahead {
		p.t.Fatalf("%+v got %+v, want %d permits ahead", *req, res, ahead)
	}
}

// Other releases use the same nodes, so none of these strings may change.
func goldenSemaphore(t *testing.T, s *server) {
	p, conn := open(t, at(s.addr), longLease), s.client(t)
	const queue = "/tierlock/v1/TestStandalone%2FGoldenSemaphore/a%2Eb.permits"
	req := &core.PermitRequest{Ticket: core.Ticket{Key: "a.b", ID: 42}, Turn: 15, Limit: 20}
	has := func(want string) {
		t.Helper()
		want = fmt.Sprintf("p-%016x-000000000000002a-%s", p.zkSession.sessionID, want)
		if got := children(t, conn, queue); !slices.Contains(got, want) {
			t.Errorf("the queue has %q, want %s", got, want)
		}
	}
	p.set(req, 0, 12, 0)
	has("f-0-12--0000000000")
	_, err := conn.Create(queue+"/p-ffffffffffffffff-0000000000000001-1-4-10--", nil, zk.FlagEphemeralSequential, zk.WorldACL(zk.PermAll))
	must(t, err)
	p.set(req, 2, 1, 4)
	has("f-2-1-0-0000000002")
	req.Turn++
	p.set(req, 2, 7, 14)
	has("10-2-7--0000000003")
	wantChildren(t, conn, queue, 2)

	_, err = conn.Create(queue+"/later", nil, zk.FlagEphemeral, zk.WorldACL(zk.PermAll))
	must(t, err)
	wantError(t, p.trySet(req, 2, 7).Err, errors.ErrUnsupported)
}

func onlyTicketsThatGainRoomAreWoken(t *testing.T, s *server) {
	p, conn := open(t, at(s.addr), longLease), s.client(t)
	holder, next, far := permits(1), permits(2), permits(3)
	wakes := func(req *core.PermitRequest) {
		t.Helper()
		if n := p.notice(); n != (core.Notice{Ticket: req.Ticket, Permits: true}) {
			t.Fatalf("got %+v, want a notice for the permits of ticket %d", n, req.Ticket.ID)
		}
	}
	p.set(holder, 0, 3, 0)
	p.set(next, 0, 5, 3)
	p.set(far, 0, 1, 8)
	holder.Turn++
	p.set(holder, 3, 1, 6) // is never missing, so it makes no room
	p.set(holder, 2, 0, 0)
	wakes(next)
	p.set(next, 0, 0, 0)
	wakes(far)
	p.set(far, 0, 0, 0)
	p.set(holder, 0, 0, 0)

	wantChildren(t, conn, p.base, 0)
	z := p.zkSession
	testserver.Await(t, "the watches to go", func(context.Context) error {
		z.mu.Lock()
		defer z.mu.Unlock()
		if len(z.watches)+len(z.tickets) > 0 {
			return fmt.Errorf("there are %d, and %d tickets", len(z.watches), len(z.tickets))
		}
		return nil
	})
	if len(p.notices) > 0 {
		t.Errorf("there was also the notice %+v", <-p.notices)
	}
}

func lostRepliesOfPermits(t *testing.T, s *server) {
	p, proxy := proxied(t, s, longLease)
	other, conn := open(t, at(s.addr), longLease), s.client(t)
	req, rival := permits(2), permits(1)
	losing := func(held, wanted, ahead, nodes int) {
		t.Helper()
		lost := proxy.LoseReply("/k.permits/p-")
		p.set(req, held, wanted, ahead)
		receive(t, lost, "a reply to be lost")
		wantChildren(t, conn, p.base+"/k.permits", nodes)
	}
	losing(0, 3, 0, 1)
	other.set(rival, 0, 1, 3)
	losing(1, 1, 0, 2) // and keeps its place
	req.Turn++
	losing(1, 5, 1, 2)
	other.set(rival, 0, 1, 1)
	losing(0, 0, 0, 1)
}

func permitsDeletedByHand(t *testing.T, s *server) {
	p, conn := open(t, at(s.addr), longLease), s.client(t)
	const queue = "/k.permits"
	for id, held := range []int{2, 1, 0} { // a renewal, a change, and a ticket that starts again
		req := permits(uint64(id + 1))
		p.set(req, 0, 2, 0)
		p.set(req, 2, 0, 0)
		must(t, conn.Delete(p.base+queue+"/"+children(t, conn, p.base+queue)[0], anyVersion))
		if held == 0 {
			p.set(req, 0, 1, 0)
		} else {
			wantError(t, p.trySet(req, held, 0).Err, core.ErrLost)
		}
	}
	wantChildren(t, conn, p.base+queue, 1)
}

func sequenceOfPermitsRunsOut(t *testing.T, s *server) {
	b := at(s.addr)
	b.maxSequence = 2
	p := open(t, b, longLease)
	holder, late := permits(1), permits(2)
	p.set(holder, 0, 3, 0)
	p.set(holder, 1, 2, 0)
	p.set(holder, 2, 1, 0) // a turn that has begun goes on
	holder.Turn++
	for _, res := range []core.PermitResult{p.trySet(holder, 1, 1), p.trySet(late, 0, 1)} {
		if res.Err != nil || res.Ahead < core.MaxPermits || res.Notifies {
			t.Fatalf("a full queue gave %+v, want the ticket to ask again", res)
		}
	}
	p.set(holder, 0, 1, 0) // in a new queue
	p.set(late, 0, 1, 1)
}
