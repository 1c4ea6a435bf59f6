package backendtest

import (
	"errors"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tierlock/tierlock/core"
)

var queueCases = []testCase{
	{name: "Exclusion", run: exclusion},
	{name: "ExclusionInARace", run: exclusionInARace},
	{name: "Order", run: order},
	{name: "Withdrawal", run: withdrawal},
	{name: "TryLeavesNothing", run: tryLeavesNothing},
	{name: "Epochs", run: epochs},
	{name: "RepeatedCalls", run: repeatedCalls},
	{name: "Notices", run: notices},
	{name: "RenewBatch", run: renewBatch},
	{name: "CloseSparesOthers", run: closeSparesOthers},
	{name: "OddKeys", run: keysAreBytes},
	{name: "Namespaces", run: namespaces},
}

func exclusion(e *env) {
	a, b := e.open(e.long), e.open(e.long)
	holder := a.writer(key).holds()
	b.writer(key).isRefused()
	a.writer(key).isRefused() // a key belongs to a ticket, not to its session
	b.writer("another").holds()
	holder.release()
	b.writer(key).holds()
}

func exclusionInARace(e *env) {
	processes := []*process{e.open(e.long), e.open(e.long), e.open(e.long)}
	for round := range 10 {
		var wg sync.WaitGroup
		var grants atomic.Int32
		for i := range 2 * len(processes) {
			t := processes[i/2].writer(strconv.Itoa(round))
			wg.Go(func() {
				res, err := t.acquire(e.ctx(), true)
				if err != nil {
					e.Errorf("Acquire: %v", err)
				} else if res.Granted {
					grants.Add(1)
				}
			})
		}
		wg.Wait()
		if n := grants.Load(); n != 1 {
			e.Fatalf("%d tickets were granted a free key at once, want 1", n)
		}
	}
}

func order(e *env) {
	processes := []*process{e.open(e.long), e.open(e.long), e.open(e.long)}
	queue := []*ticket{processes[0].writer(key).holds()}
	for _, i := range []int{2, 1, 0, 1, 2} {
		queue = append(queue, processes[i].writer(key).waits())
	}
	for len(queue) > 1 {
		queue[0].release()
		processes[0].writer(key).isRefused()
		// The last asks first, so that it does not help to be quick.
		for i := len(queue) - 1; i > 1; i-- {
			queue[i].waits()
		}
		queue[1].holds().follows(queue[0].last.Epoch)
		queue = queue[1:]
	}
}

func withdrawal(e *env) {
	a, b := e.open(e.long), e.open(e.long)
	holder := a.writer(key).holds()
	early, late, last := b.writer(key).waits(), b.writer(key).waits(), a.writer(key).waits()
	late.release()
	last.waits() // the ticket ahead has gone, but it was not the holder
	holder.release()
	early.release() // granted, and never told
	last.holds()
}

func tryLeavesNothing(e *env) {
	a, b := e.open(e.long), e.open(e.long)
	holder := a.writer(key).holds()
	b.writer(key).isRefused()
	b.writer(key).waits().isRefused()
	holder.release()
	if !a.writer(key).try() {
		e.Fatal("a ticket that would not wait was left in the queue")
	}
}

func epochs(e *env) {
	processes := []*process{e.open(e.long), e.open(e.long)}
	var epoch int64
	for i := range 20 {
		t := processes[i/2%2].writer(key).holds().follows(epoch)
		epoch = t.last.Epoch
		t.release()
	}
}

func repeatedCalls(e *env) {
	a, b := e.open(e.long), e.open(e.long)
	holder := a.writer(key).holds()
	epoch := holder.last.Epoch
	first, second := b.writer(key).waits(), a.writer(key).waits()
	first.waits()
	for _, repeat := range []func() bool{holder.ask, holder.try, holder.renew, holder.renew} {
		if !repeat() || holder.last.Epoch != epoch {
			e.Fatalf("a repeated call changed the grant of epoch %d to %+v", epoch, holder.last)
		}
	}
	holder.release()
	holder.discard()
	second.waits()
	first.holds()
	holder.discard()
	b.writer(key).discard() // never acquired
	second.waits()
	first.release()
	second.holds() // first was queued once, however often it asked
}

// notices waits as a Locker would if it never polled.
func notices(e *env) {
	a, b := e.open(e.long), e.open(e.long)
	holder, quitter := a.writer(key).holds(), a.writer(key).waits()
	waiter := b.writer(key).waits()
	if !waiter.last.Notifies {
		e.Skip("the session does not promise notices")
	}
	quitter.release()
	b.writer("another").holds().release() // gives a wrong notice time to arrive
	for _, n := range b.takeNotices() {
		if n.Epoch != 0 {
			e.Fatalf("notice %+v grants a key that is held", n)
		}
		waiter.waits()
	}
	before := waiter.last.Epoch
	holder.release()
	e.eventually("a notice", func() bool {
		for _, n := range b.takeNotices() {
			if n.Ticket != waiter.id && n.Ticket != (core.Ticket{}) {
				e.Fatalf("notice %+v names a ticket that the session never had", n)
			}
			if waiter.ask(); n.Epoch != 0 && (n.Epoch != waiter.last.Epoch || n.Epoch <= before) {
				e.Fatalf("a notice has epoch %d; Acquire gave %d before it and %d after", n.Epoch, before, waiter.last.Epoch)
			}
		}
		return waiter.last.Granted
	})
}

func renewBatch(e *env) {
	p := e.open(e.long)
	var reqs []core.RenewRequest
	var want []error
	for i := range 1500 {
		t := p.writer(strconv.Itoa(i))
		t.last.Epoch = 1
		outcome := core.ErrLost
		switch i % 70 {
		case 0, 1:
			t.holds()
			outcome = nil
		case 2:
			t.holds().release()
		case 3:
			t.holds().last.Epoch++
		}
		reqs, want = append(reqs, t.renewal()), append(want, outcome)
	}
	for i, err := range p.renewAll(reqs...) {
		if !errors.Is(err, want[i]) {
			e.Fatalf("renewal %d: got error %v, want %v", i, err, want[i])
		}
	}
	rival := e.open(e.long)
	rival.writer("1").isRefused()
	rival.writer("2").holds() // Renew brought no released ticket back
	rival.writer("4").holds() // and made none up
}

func closeSparesOthers(e *env) {
	backend := e.backend(e.long)
	one := *e
	one.backend = func(time.Duration) core.Backend { return backend }
	a, b := one.open(e.long), one.open(e.long)
	a.writer("a").holds()
	holder := b.writer("b").holds()
	a.writer("b").waits()
	e.must("Close", a.close())
	if !holder.renew() {
		e.Fatal("closing one session ended a ticket of another")
	}
	b.writer("a").isRefused()
	one.open(e.long).writer("c").holds()
}

func keysAreBytes(e *env) {
	a, b := e.open(e.long), e.open(e.long)
	var held []*ticket
	for _, k := range oddKeys() {
		held = append(held, a.writer(k).holds())
	}
	for _, t := range held {
		rival := b.writer(t.id.Key).waits()
		if !t.renew() {
			e.Fatalf("the ticket for %.40q is lost", t.id.Key)
		}
		t.release()
		rival.holds()
	}
}

func namespaces(e *env) {
	places := e.oddPlaces()
	for _, at := range places {
		e.within(at.namespace).open(e.long).writer(at.key).holds()
	}
	for _, at := range places {
		e.within(at.namespace).open(e.long).writer(at.key).isRefused()
	}
}
