package redislease

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/internal/testrig/testredis"
)

// A modelTicket is a live ticket, in a queue that is read whole at every step.
type modelTicket struct {
	id              uint64
	shared, granted bool
}

type modelQueue []modelTicket

// grant returns the tickets whose turn has come.
func (q modelQueue) grant() (ids []uint64) {
	for i := range q {
		if i > 0 && (!q[0].shared || !q[i].shared) {
			break
		}
		if !q[i].granted {
			q[i].granted, ids = true, append(ids, q[i].id)
		}
	}
	return ids
}

// liveTickets reads a lock record, and leaves out what expired in 2001.
func liveTickets(t *testing.T, record string) (q modelQueue) {
	t.Helper()
	for ticket := range strings.SplitSeq(record[strings.LastIndexByte(record, '|')+1:], ";") {
		if parts := strings.Split(ticket, ","); ticket != "" && parts[3] != longAgo {
			id, err := strconv.ParseUint(strings.Split(parts[0], ":")[1], 16, 64)
			check(t, err)
			q = append(q, modelTicket{id, parts[1] == "s", parts[2] != "0"})
		}
	}
	return q
}

const longAgo = "1000000000000"

// The script skips most of a long queue. Whatever it skips, the outcome must be that of
// reading it all, also with expired tickets anywhere in it.
func TestLongQueuesMatchAModel(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t, testredis.Config{})
	p := newPeer(t, server.Client())
	for _, percentShared := range []int{0, 50, 95} {
		key, random := fmt.Sprint(percentShared), rand.New(rand.NewPCG(1, uint64(percentShared)))
		stored := func() string { return server.Admin.Get(t.Context(), p.lockKey(key)).Val() }
		var model modelQueue
		acquire := func(i int, queue bool) {
			ticket, call := &model[i], p.Acquire
			if ticket.shared {
				call = p.AcquireShared
			}
			got, err := call(t.Context(), core.AcquireRequest{
				Ticket: core.Ticket{Key: key, ID: ticket.id}, Queue: queue, Trace: strings.Repeat("a", random.IntN(2)*48),
			})
			check(t, err)
			if model.grant(); got.Granted != ticket.granted {
				t.Fatalf("ticket %d of %v got %+v", i, model, got)
			}
			if !ticket.granted && !queue {
				model = slices.Delete(model, i, i+1)
				model.grant()
			}
		}
		longest := 0
		for step := range 900 {
			// The queue grows, stays long, and then drains. Half of the steps are at its front.
			i := random.IntN(len(model)+1) * random.IntN(2)
			switch action := random.IntN(10); {
			case i == len(model) || action < 6-step/150:
				model = append(model, modelTicket{id: p.ticket(key).ID, shared: random.IntN(100) < percentShared})
				acquire(len(model)-1, random.IntN(8) > 0)
			case action == 9: // it expires, and its process perhaps comes back
				record, name := stored(), ticketName(p.id, model[i].id)+","
				at := strings.Index(record, name)
				parts := strings.SplitN(record[at:], ",", 5)
				parts[3] = longAgo
				server.Do("SET", p.lockKey(key), record[:at]+strings.Join(parts, ","), "KEEPTTL")
				again := modelTicket{id: []uint64{model[i].id, p.ticket(key).ID}[random.IntN(2)], shared: model[i].shared}
				model = append(slices.Delete(model, i, i+1), again)
				acquire(len(model)-1, true)
			case action == 8:
				acquire(i, random.IntN(4) > 0)
			default:
				check(t, p.release(core.Ticket{Key: key, ID: model[i].id}))
				model = slices.Delete(model, i, i+1)
				model.grant()
			}
			if got := liveTickets(t, stored()); !slices.Equal(got, model) {
				t.Fatalf("%d%% shared, step %d: the store has\n%v, want\n%v", percentShared, step, got, model)
			}
			longest = max(longest, len(model))
		}
		if longest < 50 {
			t.Errorf("%d%% shared: the queue never had more than %d tickets", percentShared, longest)
		}
	}
}

func TestALongQueueTellsEachTicketItsPlace(t *testing.T) {
	t.Parallel()
	p := newPeer(t, testredis.Start(t, testredis.Config{}).Client())
	p.hold("k")
	var tickets []core.Ticket
	for range 200 {
		tickets = append(tickets, p.queue("k"))
	}
	for _, i := range []int{0, 7, 8, 100, 199} {
		if got := p.ask(tickets[i]).Ahead; got < (i+1)*9/10 || got > (i+1)*11/10 {
			t.Errorf("a ticket with %d ahead of it was told %d", i+1, got)
		}
	}
}

// Nobody announces that a killed holder has expired, and those next in line may be dead too.
func TestAFarTicketAsksAgainWhenTheHolderExpires(t *testing.T) {
	t.Parallel()
	client := testredis.Start(t, testredis.Config{}).Client()
	const lease = longLease / 2
	newPeerWith(t, New(client), core.Settings{Namespace: "shop", ID: "00000000000000ab", Lease: lease}).hold("k")
	p := newPeer(t, client)
	for range 50 {
		ticket := p.ticket("k")
		for range 2 { // as a new ticket, and as one in the queue
			if got := p.ask(ticket).AskWithin; got <= 0 || got > lease+2*time.Millisecond {
				t.Fatalf("ticket %d is to ask within %v, behind a lease of %v", ticket.ID, got, lease)
			}
		}
	}
}

// Processes may differ in their leases, and the key must outlast tickets that were not read.
func TestALongQueueLastsAsLongAsItsLastTicket(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t, testredis.Config{})
	brief := newPeer(t, server.Client())
	lasting := newPeerWith(t, brief.backend, core.Settings{Namespace: "shop", ID: "00000000000000ab", Lease: 10 * time.Hour})
	held := brief.hold("k")
	for range 20 {
		brief.ask(brief.ticket("k"))
	}
	lasting.ask(lasting.ticket("k"))
	check(t, brief.renew(held))
	check(t, brief.release(held.Ticket))
	if ttl := server.Admin.PTTL(t.Context(), brief.lockKey("k")).Val(); ttl < 9*time.Hour {
		t.Errorf("the queue lasts %v", ttl)
	}
}
