package zklease

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/internal/testrig/faultproxy"
)

var queueCases = []serverCase{
	{"GoldenNodes", goldenNodes},
	{"NoNodePerName", noNodePerName},
	{"NoNodeAfterADeath", noNodeAfterADeath},
	{"WatchesOnlyThePredecessor", watchesOnlyThePredecessor},
	{"NodesDeletedByHand", nodesDeletedByHand},
	{"ForeignNode", foreignNode},
	{"SequenceRunsOut", sequenceRunsOut},
	{"RoundTrips", roundTrips},
	{"ManyKeys", manyKeys},
	{"AccessLists", accessLists},
}

func goldenNodes(t *testing.T, s *server) {
	p, conn := open(t, at(s.addr), longLease), s.client(t)
	req := request("stock:42", 42)
	req.Trace = "0af7"
	res, err := p.Acquire(patient(t), req)
	must(t, err)
	path := fmt.Sprintf("/tierlock/v1/TestStandalone%%2FGoldenNodes/stock%%3A42/x-%016x-000000000000002a-0000000000", p.zkSession.sessionID)
	data, stat, err := conn.Get(path)
	must(t, err)
	if string(data) != "0af7" || uint64(stat.EphemeralOwner) != p.zkSession.sessionID || stat.Czxid != res.Epoch {
		t.Errorf("the node has %q and %+v; want the trace, session %d and Czxid %d", data, stat, p.zkSession.sessionID, res.Epoch)
	}
	if got := p.ask("stock:42", 43).Trace; got != "0af7" {
		t.Errorf("a waiter got trace %q, want the holder's", got)
	}
}

func noNodePerName(t *testing.T, s *server) {
	p, conn := open(t, at(s.addr), longLease), s.client(t)
	var last int64
	for id := uint64(1); id < 30; id += 2 {
		// Queues of two and of one alternate, so sequence numbers go up and down.
		epochs := []int64{last, p.holds("k", id).Epoch}
		if id%4 == 1 {
			p.waits("k", id+1)
			p.release("k", id)
			epochs = append(epochs, p.holds("k", id+1).Epoch)
			p.release("k", id+1)
		} else {
			p.release("k", id)
		}
		wantChildren(t, conn, p.base, 0)
		for _, epoch := range epochs[1:] {
			if epoch <= last {
				t.Fatalf("epoch %d came after %d", epoch, last)
			}
			last = epoch
		}
	}
}

func noNodeAfterADeath(t *testing.T, s *server) {
	p := open(t, at(s.addr), shortLease)
	p.holds("k", 1)
	must(t, p.Close())
	awaitChildren(t, s.client(t), p.base, 0)
}

func watchesOnlyThePredecessor(t *testing.T, s *server) {
	var peers []*peer
	for range 4 {
		p := open(t, at(s.addr), longLease)
		p.ask("k", 1)
		peers = append(peers, p)
	}
	var want []string
	for i, p := range peers[:3] {
		want = append(want, fmt.Sprintf("%s\n\t0x%x\n", p.zkSession.find(core.Ticket{Key: "k", ID: 1}).node.path, peers[i+1].zkSession.sessionID))
	}
	watches, err := s.ask(t.Context(), "wchp")
	must(t, err)
	for _, w := range want {
		if !strings.Contains(watches, w) || strings.Contains(watches, w+"\t") || strings.Count(watches, peers[0].base) != len(want) {
			t.Fatalf("the server has these watches:\n%swant just these:\n%s", watches, strings.Join(want, ""))
		}
	}

	// A waiter that gives up lets nobody in, and its successor moves its watch.
	peers[1].release("k", 1)
	peers[0].release("k", 1)
	if n := peers[2].notice(); n.Epoch == 0 || n.Epoch != peers[2].holds("k", 1).Epoch {
		t.Errorf("got %+v, want the grant", n)
	}
	peers[3].waits("k", 1)
	if n := len(peers[2].notices) + len(peers[3].notices); n != 0 {
		t.Errorf("%d more notices came, want none", n)
	}
}

func nodesDeletedByHand(t *testing.T, s *server) {
	p, conn := open(t, at(s.addr), longLease), s.client(t)
	remove := func(id core.Ticket) { must(t, conn.Delete(p.zkSession.find(id).node.path, anyVersion)) }
	var held []core.RenewRequest
	for i := range 6 {
		held = append(held, p.holds(fmt.Sprint(i), 1))
	}
	want := []error{core.ErrLost, nil, core.ErrLost, core.ErrLost, nil, core.ErrLost}
	for i, err := range want {
		if err != nil {
			remove(held[i].Ticket)
		}
	}
	if got := p.Renew(patient(t), held); !slices.Equal(got, want) {
		t.Errorf("Renew gave %v, want %v", got, want)
	}
	wantError(t, p.Release(patient(t), core.ReleaseRequest{Ticket: held[0].Ticket}), core.ErrLost)

	// A waiter whose node is gone has no turn coming.
	p.waits("1", 2)
	p.waits("1", 3)
	remove(core.Ticket{Key: "1", ID: 2})
	p.release("1", 1)
	for _, n := range []core.Notice{p.notice(), p.notice()} {
		if granted := n.Epoch != 0; granted != (n.Ticket.ID == 3) {
			t.Errorf("got %+v, want a grant of ticket 3 only", n)
		}
	}
	p.waits("1", 2)
}

func foreignNode(t *testing.T, s *server) {
	p, conn := open(t, at(s.addr), longLease), s.client(t)
	p.holds("k", 1)
	_, err := conn.Create(p.base+"/k/upgradable-", nil, zk.FlagEphemeralSequential, zk.WorldACL(zk.PermAll))
	must(t, err)
	p.release("k", 1)
	_, err = p.Acquire(patient(t), request("k", 2))
	wantError(t, err, errors.ErrUnsupported)
	wantChildren(t, conn, p.base+"/k", 1)
}

func sequenceRunsOut(t *testing.T, s *server) {
	b := at(s.addr)
	b.maxSequence = 3
	p, conn := open(t, b, longLease), s.client(t)
	last := p.holds("k", 1).Epoch
	for id := uint64(2); id < 12; id++ {
		res, err := p.Yield(patient(t), core.YieldRequest{Release: core.ReleaseRequest{Ticket: core.Ticket{Key: "k", ID: id - 1}}, Acquire: request("k", id)})
		must(t, err)
		entry, err := parseEntry(children(t, conn, p.base+"/k")[0])
		must(t, err)
		if res.Lost || !res.Acquire.Granted || res.Acquire.Epoch <= last || entry.sequence >= b.maxSequence {
			t.Fatalf("after epoch %d, got %+v at %s", last, res, entry.name)
		}
		last = res.Acquire.Epoch
	}

	p.holds("busy", 1)
	p.waits("busy", 2)
	p.waits("busy", 3)
	if res := p.ask("busy", 4); res.Granted || res.Notifies {
		t.Fatalf("a full queue gave %+v, want the ticket to ask again", res)
	}
	for id := range uint64(3) {
		p.release("busy", id+1)
	}
	p.holds("busy", 4)
}

// trips returns how many round trips f makes. With a long lease, one heartbeat
// at most may be among them.
func trips(proxy *faultproxy.Proxy, f func()) int {
	before := proxy.Stats().RoundTrips
	f()
	return proxy.Stats().RoundTrips - before
}

func roundTrips(t *testing.T, s *server) {
	proxy := faultproxy.Start(t, s.addr)
	p := open(t, at(proxy.Addr()), longLease)
	p.holds("warm", 1)
	const n = 10
	for _, c := range []struct {
		what string
		want int
		call func(key string)
	}{
		{"Acquire of a free key", 2, func(key string) { p.holds(key, 1) }},
		{"Yield", 1, func(key string) {
			_, err := p.Yield(patient(t), core.YieldRequest{Release: core.ReleaseRequest{Ticket: core.Ticket{Key: key, ID: 1}}, Acquire: request(key, 2)})
			must(t, err)
		}},
		{"Release", 1, func(key string) { p.release(key, 2) }},
	} {
		got := trips(proxy, func() {
			for i := range n {
				c.call(fmt.Sprint(i))
			}
		})
		if got/n != c.want {
			t.Errorf("%d times %s took %d round trips, want %d each", n, c.what, got, c.want)
		}
	}
}

func manyKeys(t *testing.T, s *server) {
	proxy := faultproxy.Start(t, s.addr)
	p := open(t, at(proxy.Addr()), longLease)
	held := make([]core.RenewRequest, 10_000)
	ctx := patient(t)
	var wg sync.WaitGroup
	for first := range 200 {
		wg.Go(func() {
			for i := first; i < len(held); i += 200 {
				req := request(fmt.Sprint("stock:", i), 1)
				res, err := p.Acquire(ctx, req)
				if err != nil || !res.Granted {
					t.Errorf("got %+v, %v; want a grant", res, err)
					return
				}
				held[i] = core.RenewRequest{Ticket: req.Ticket, Epoch: res.Epoch}
			}
		})
	}
	wg.Wait()
	n := trips(proxy, func() { must(t, errors.Join(p.Renew(ctx, held)...)) })
	if n > 10 {
		t.Errorf("renewing %d keys took %d round trips", len(held), n)
	}
	if n := runtime.NumGoroutine(); n > len(held)/2 { // other tests run alongside
		t.Errorf("%d keys are held by %d goroutines", len(held), n)
	}
}

func accessLists(t *testing.T, s *server) {
	proxy := faultproxy.Start(t, s.addr)
	root, acl := WithRoot("/private/locks"), WithACL(zk.DigestACL(zk.PermAll, "shop", "right"))
	p := open(t, at(proxy.Addr(), root, acl, WithAuth("digest", []byte("shop:right"))), longLease)
	held := p.holds("k", 1)
	proxy.Reset()
	must(t, p.renew(held))
	p.release("k", 1)

	for _, c := range []struct {
		auth Option
		want error
	}{
		{WithAuth("digest", []byte("shop:wrong")), zk.ErrNoAuth},
		{WithAuth("no such scheme", []byte("wrong")), zk.ErrAuthFailed},
	} {
		_, err := open(t, at(s.addr, root, acl, c.auth), longLease).Acquire(patient(t), request("k", 1))
		wantError(t, err, c.want)
		wantError(t, err, errors.ErrUnsupported)
		if strings.Contains(err.Error(), "wrong") {
			t.Errorf("the error gives away the password: %v", err)
		}
	}

	// A node that may not be deleted goes with its session.
	stuck := open(t, at(s.addr, WithACL(zk.WorldACL(zk.PermAll&^zk.PermDelete))), shortLease)
	open(t, at(s.addr), longLease).holds("other", 1) // makes the persistent nodes, open to all
	start := time.Now()
	stuck.holds("k", 1)
	awaitChildren(t, s.client(t), stuck.base+"/k", 0)
	wantLasted(t, start, shortLease)
}

func wantLasted(t *testing.T, start time.Time, d time.Duration) {
	t.Helper()
	if age := time.Since(start); age < d {
		t.Fatalf("it ended within %v, want it to last %v", age, d)
	}
}
