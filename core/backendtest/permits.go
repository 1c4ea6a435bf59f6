package backendtest

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tierlock/tierlock/core"
)

var permitCases = []testCase{
	{name: "PermitCounts", run: permitCounts},
	{name: "PermitCountsAtRandom", run: permitCountsAtRandom},
	{name: "PermitCountsFarBack", run: permitCountsFarBack},
	{name: "PermitVersions", run: permitVersions},
	{name: "PermitsInARace", run: permitsInARace},
	{name: "PermitsOnTheMove", run: permitsOnTheMove},
	{name: "PermitBatch", run: permitBatch},
	{name: "PermitKeys", run: permitKeys},
	{name: "PermitsApartFromLocks", run: permitsApartFromLocks},
	{name: "PermitNotices", run: permitNotices},
	{name: "PermitExpiry", run: permitExpiry, awaitsExpiry: true},
	{name: "PermitRenewal", run: permitRenewal, awaitsExpiry: true},
}

// A permitTicket makes the calls that name one ticket of a semaphore, and ends the
// case if one of them goes wrong. Its limit starts so high that every count is exact.
type permitTicket struct {
	*process
	req  core.PermitRequest
	last core.PermitResult
}

func (p *process) permits(key string) *permitTicket {
	p.Helper()
	need[core.PermitSession](p)
	return &permitTicket{process: p, req: core.PermitRequest{
		Ticket: core.Ticket{Key: key, ID: p.lastID.Add(1)},
		Limit:  core.MaxPermits,
		Trace:  "0af7651916cd43dd8448eb211c80319cb7ad6b7169203331",
	}}
}

func (p *process) setPermits(reqs ...core.PermitRequest) []core.PermitResult {
	p.Helper()
	results := need[core.PermitSession](p).SetPermits(p.ctx(), reqs)
	if len(results) != len(reqs) {
		p.Fatalf("SetPermits gave %d results for %d requests", len(results), len(reqs))
	}
	return results
}

// next returns the ticket's next request in its present turn.
func (t *permitTicket) next(held, wanted int) core.PermitRequest {
	t.req.Version++
	t.req.Turn, t.req.Held, t.req.Wanted = max(t.req.Turn, 1), held, wanted
	return t.req
}

// trySet stores the ticket, and reports whether it was not lost.
func (t *permitTicket) trySet(held, wanted int) bool {
	t.Helper()
	t.last = t.setPermits(t.next(held, wanted))[0]
	if !errors.Is(t.last.Err, core.ErrLost) {
		t.must("SetPermits", t.last.Err)
	}
	return t.last.Err == nil
}

// set stores the ticket in its present turn.
func (t *permitTicket) set(held, wanted int) *permitTicket {
	t.Helper()
	if !t.trySet(held, wanted) {
		t.Fatalf("the ticket for the permits of %.40q is lost", t.req.Ticket.Key)
	}
	return t
}

// move stores the ticket in a new turn.
func (t *permitTicket) move(held, wanted int) *permitTicket {
	t.Helper()
	t.req.Turn++
	return t.set(held, wanted)
}

// take makes a new ticket hold n permits.
func (t *permitTicket) take(n int) *permitTicket {
	t.Helper()
	return t.set(0, n).set(n, 0)
}

// recount stores the ticket as it is.
func (t *permitTicket) recount() *permitTicket {
	t.Helper()
	return t.set(t.req.Held, t.req.Wanted)
}

// mustSee checks the latest count.
func (t *permitTicket) mustSee(ahead int) *permitTicket {
	t.Helper()
	if t.last.Ahead != ahead {
		t.Fatalf("%d permits of %.40q are ahead of a ticket, want %d", t.last.Ahead, t.req.Ticket.Key, ahead)
	}
	return t
}

func permitCounts(e *env) {
	a, b := e.open(e.long), e.open(e.long)
	first := a.permits(key).set(0, 3).mustSee(0)
	second := b.permits(key).set(0, 20).mustSee(3)
	third := a.permits(key).set(0, 100).mustSee(23)
	first.recount().mustSee(0) // what later tickets want is not ahead
	second.set(5, 10).mustSee(3)
	first.set(2, 1).mustSee(5) // what they hold is
	third.recount().mustSee(18)

	first.move(2, 1000).mustSee(115)
	second.recount().mustSee(2)
	third.recount().mustSee(17)
	second.set(0, 0)
	third.recount().mustSee(2)
	first.recount().mustSee(100)

	third.set(0, 0)
	first.set(0, 0)
	b.permits(key).set(0, core.MaxPermits).mustSee(0).move(core.MaxPermits, core.MaxPermits).mustSee(0)
	a.permits(key).set(0, 1).mustSee(2 * core.MaxPermits)
}

// permitCountsAtRandom compares the store with the contract's own words.
func permitCountsAtRandom(e *env) {
	processes := []*process{e.open(e.long), e.open(e.long), e.open(e.long)}
	random := rand.New(rand.NewPCG(1, 2))
	var queue []*permitTicket
	for range 80 {
		var t *permitTicket
		if i := random.IntN(5); i >= len(queue) {
			t = processes[random.IntN(len(processes))].permits(key).set(0, 1+random.IntN(30))
			queue = append(queue, t)
		} else {
			t = queue[i]
			most := t.req.Held + t.req.Wanted
			if held := random.IntN(most + 1); random.IntN(3) == 0 {
				queue = append(slices.Delete(queue, i, i+1), t.move(held, 1+random.IntN(30)))
			} else if t.set(held, random.IntN(most-held+1)); held+t.req.Wanted == 0 {
				queue = slices.Delete(queue, i, i+1)
			}
		}
		if t.req.Wanted == 0 {
			continue
		}
		ahead, place := 0, slices.Index(queue, t)
		for _, before := range queue[:place] {
			ahead += before.req.Held + before.req.Wanted
		}
		for _, after := range queue[place+1:] {
			ahead += after.req.Held
		}
		t.mustSee(ahead)
	}
}

// permitCountsFarBack checks that a count is exact below the limit, and never too low.
func permitCountsFarBack(e *env) {
	const limit = 5
	p := e.open(e.long)
	var queue []*permitTicket
	for range 6 {
		t := p.permits(key)
		t.req.Limit = limit
		queue = append(queue, t.set(0, 2))
	}
	queue[2].set(1, 1)
	for i, ahead := range []int{1, 3, 4, 6, 8, 10} {
		if t := queue[i].recount(); ahead < limit || t.last.Ahead < ahead {
			t.mustSee(ahead)
		}
	}
	queue[4].req.Limit = 9
	queue[4].recount().mustSee(8)
}

func permitVersions(e *env) {
	a, b := e.open(e.long), e.open(e.long)
	t := a.permits(key)
	t.req.Version, t.req.Turn = 1<<60-2, 1<<60 // neither fits a float64
	created := t.set(0, 9).req
	rival := b.permits(key).set(0, 1).mustSee(9)
	e.must("a repeated SetPermits", a.setPermits(created)[0].Err)
	rival.recount().mustSee(9)

	shrunk := t.set(4, 0).req
	a.setPermits(created) // comes late
	rival.recount().mustSee(4)
	moved := t.move(2, 5).mustSee(1).req
	behind := b.permits(key).set(0, 1).mustSee(8)
	a.setPermits(shrunk)
	rival.recount().mustSee(2)
	if res := a.setPermits(moved)[0]; res.Err != nil || res.Ahead != 1 {
		e.Fatalf("a repeated move gave %+v, want 1 permit ahead", res)
	}
	behind.recount().mustSee(8)

	t.req.Version, t.req.Turn = 0, 1 // as for a ticket that the Locker has forgotten
	t.set(0, 0).trySet(0, 0)
	e.wantError("SetPermits after a removal", a.setPermits(moved)[0].Err, core.ErrLost)
	if a.permits(key).trySet(1, 1) {
		e.Fatal("a ticket that holds permits was created")
	}
	behind.recount().mustSee(1)
}

// permitsInARace has tickets arrive at once. Each must count all that came before it.
func permitsInARace(e *env) {
	processes := []*process{e.open(e.long), e.open(e.long), e.open(e.long), e.open(e.long)}
	for round := range 5 {
		counts := make([]int, 2*len(processes))
		var wg sync.WaitGroup
		for i := range counts {
			t := processes[i%len(processes)].permits(strconv.Itoa(round))
			wg.Go(func() {
				res := t.session.(core.PermitSession).SetPermits(e.ctx(), []core.PermitRequest{t.next(0, 1)})[0]
				if counts[i] = res.Ahead; res.Err != nil {
					e.Errorf("SetPermits: %v", res.Err)
				}
			})
		}
		wg.Wait()
		slices.Sort(counts)
		for i, ahead := range counts {
			if ahead != i {
				e.Fatalf("tickets that came at once for a permit each have %v ahead of them", counts)
			}
		}
	}
}

// permitsOnTheMove counts a ticket that keeps going to the end of the queue.
func permitsOnTheMove(e *env) {
	mover, watcher := e.open(e.long).permits(key).take(7), e.open(e.long).permits(key).set(0, 1)
	var done atomic.Bool
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() {
		defer done.Store(true)
		for range 20 {
			mover.req.Turn++
			if err := mover.session.(core.PermitSession).SetPermits(e.ctx(), []core.PermitRequest{mover.next(7, 1)})[0].Err; err != nil {
				e.Errorf("SetPermits: %v", err)
				return
			}
			time.Sleep(time.Millisecond)
		}
	})
	for !done.Load() {
		watcher.recount().mustSee(7)
		time.Sleep(100 * time.Microsecond)
	}
}

func permitBatch(e *env) {
	p, rival := e.open(e.long), e.open(e.long)
	reqs, want := make([]core.PermitRequest, 1200), make([]core.PermitResult, 1200)
	for i := range reqs {
		switch t := p.permits(strconv.Itoa(i)); i % 100 {
		case 0:
			rival.permits(strconv.Itoa(i)).take(1 + i)
			reqs[i], want[i].Ahead = t.next(0, 1), 1+i
		case 1:
			reqs[i] = t.take(2).next(1, 0)
		case 2:
			reqs[i] = t.take(2).next(0, 0)
		default:
			reqs[i], want[i].Err = t.next(1, 0), core.ErrLost
		}
	}
	for i, got := range p.setPermits(reqs...) {
		if !errors.Is(got.Err, want[i].Err) || reqs[i].Wanted > 0 && got.Ahead != want[i].Ahead {
			e.Fatalf("request %d: got %+v, want %+v", i, got, want[i])
		}
	}
	for i, ahead := range []int{2, 1, 0, 0} {
		rival.permits(strconv.Itoa(i)).set(0, 1).mustSee(ahead)
	}
}

func permitKeys(e *env) {
	processes := map[string]*process{}
	keys := e.oddScopedKeys()
	for _, k := range oddKeys() {
		if at := (scopedKey{e.namespace, k}); !slices.Contains(keys, at) {
			keys = append(keys, at)
		}
	}
	for ahead := range 2 {
		for _, at := range keys {
			if processes[at.namespace] == nil {
				processes[at.namespace] = e.withNamespace(at.namespace).open(e.long)
			}
			processes[at.namespace].permits(at.key).set(0, 1).mustSee(ahead)
		}
	}
}

func permitsApartFromLocks(e *env) {
	a, b := e.open(e.long), e.open(e.long)
	semaphore := a.permits(key).take(1)
	b.writer(key).mustHold().release()
	holder := b.writer(key).mustHold()
	waiter := a.permits(key).set(0, 1).mustSee(1)
	semaphore.set(0, 0)
	waiter.recount().mustSee(0).set(0, 0)
	if !holder.renew() {
		e.Fatal("a lock ended with the semaphore of the same key")
	}
}

// permitNotices waits as a Locker would if it never polled, for each way in which
// a ticket can make room for another.
func permitNotices(e *env) {
	a, b := e.open(e.long), e.open(e.long)
	for _, way := range []struct {
		name          string
		left          int // the permits that are ahead afterwards
		prepare, free func(rival *permitTicket)
	}{
		{"leaves", 0, func(*permitTicket) {}, func(t *permitTicket) { t.set(0, 0) }},
		{"wants fewer", 2, func(*permitTicket) {}, func(t *permitTicket) { t.set(1, 1) }},
		{"moves back", 2, func(*permitTicket) {}, func(t *permitTicket) { t.move(2, 9) }},
		{"is further back and holds fewer", 2, func(t *permitTicket) { t.move(3, 1) }, func(t *permitTicket) { t.set(2, 1) }},
	} {
		rival, waiter := a.permits(way.name).set(0, 3), b.permits(way.name)
		waiter.req.Limit = 3
		waiter.set(0, 2)
		way.prepare(rival)
		// A session may need a moment to start listening.
		for i := 0; !waiter.recount().mustSee(3).last.Notifies; i++ {
			if i == 10 {
				e.Skip("the session does not promise notices")
			}
			time.Sleep(10 * time.Millisecond)
		}
		version := waiter.req.Version
		way.free(rival)
		e.eventually("a notice when a ticket "+way.name, func() bool {
			for _, n := range b.takeNotices() {
				if n.Ticket != (core.Ticket{}) && (!n.Permits || n.Epoch != 0) {
					e.Fatalf("notice %+v is for a lock, and the session never had one", n)
				}
				if n.Version != 0 && n.Ticket == waiter.req.Ticket && (n.Version != version || n.Ahead != way.left) {
					e.Fatalf("got notice %+v, want one for version %d with %d permits ahead", n, version, way.left)
				}
				if n.Ticket == waiter.req.Ticket || n.Ticket == (core.Ticket{}) {
					waiter.recount()
				}
			}
			return waiter.last.Ahead < 3
		})
		waiter.set(0, 0)
	}
}

func permitExpiry(e *env) {
	p, other := e.open(e.short), e.open(e.long)
	live := p.permits("live")
	other.permits(key).take(1)
	rival := other.permits(key).set(0, 1)
	start := time.Now()
	dead := p.permits(key).set(0, 4)
	rival.move(0, 1)
	if rival.last.AskWithin > 2*e.short+time.Second && rival.last.Ahead > 1 {
		e.Fatalf("a waiter is told to ask within %v, but a ticket ahead has a lease of %v", rival.last.AskWithin, e.short)
	}
	e.eventually("a ticket to expire while its session renews another", func() bool {
		live.set(0, 1)
		return rival.recount().last.Ahead < 5
	})
	e.mustHaveLasted("a ticket", start)
	rival.mustSee(1)
	if dead.trySet(4, 0) {
		e.Fatal("a ticket was renewed after its permits went to a rival")
	}
	rival.recount().mustSee(1)
}

func permitRenewal(e *env) {
	p, rival := e.open(e.short), e.open(e.long).permits(key)
	holder := p.permits(key)
	k := e.startLease(func() { holder.set(0, 5) })
	k.renewPastLease(func() bool { return holder.trySet(2, 3) && rival.set(0, 1).last.Ahead == 5 },
		"a ticket lost its permits or its place, although it was stored in time")
	e.must("Close", p.close())
	e.eventually("the ticket of a closed session to expire", func() bool { return rival.recount().last.Ahead == 0 })
	e.mustHaveLasted("a renewed ticket", k.last)
}
