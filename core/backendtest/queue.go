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
	holder := a.writer(key).mustHold()
	b.writer(key).mustBeRefused()
	a.writer(key).mustBeRefused() // a key belongs to a ticket, not to its session
	b.writer("another").mustHold()
	holder.release()
	b.writer(key).mustHold()
}

func exclusionInARace(e *env) {
	processes := []*process{e.open(e.long), e.open(e.long), e.open(e.long)}
	for round := range 10 {
		var wg sync.WaitGroup
		var grants atomic.Int32
		for i := range 2 * len(processes) {
			t := processes[i/2].writer(strconv.Itoa(round))
			wg.Go(func() {
				res, err := t.callAcquire(e.ctx(), true)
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
	queue := []*ticket{processes[0].writer(key).mustHold()}
	for _, i := range []int{2, 1, 0, 1, 2} {
		queue = append(queue, processes[i].writer(key).mustWait())
	}
	for len(queue) > 1 {
		queue[0].release()
		processes[0].writer(key).mustBeRefused()
		// The last asks first, so that it does not help to be quick.
		for i := len(queue) - 1; i > 1; i-- {
			queue[i].mustWait()
		}
		queue[1].mustHold().mustFollow(queue[0].last.Epoch)
		queue = queue[1:]
	}
}

func withdrawal(e *env) {
	a, b := e.open(e.long), e.open(e.long)
	holder := a.writer(key).mustHold()
	early, late, last := b.writer(key).mustWait(), b.writer(key).mustWait(), a.writer(key).mustWait()
	late.release()
	last.mustWait() // the ticket ahead has gone, but it was not the holder
	holder.release()
	early.release() // granted, and never told
	last.mustHold()
}

func tryLeavesNothing(e *env) {
	a, b := e.open(e.long), e.open(e.long)
	holder := a.writer(key).mustHold()
	b.writer(key).mustBeRefused()
	b.writer(key).mustWait().mustBeRefused()
	holder.release()
	if !a.writer(key).tryAcquire() {
		e.Fatal("a ticket that would not wait was left in the queue")
	}
}

func epochs(e *env) {
	processes := []*process{e.open(e.long), e.open(e.long)}
	var epoch int64
	for i := range 20 {
		t := processes[i/2%2].writer(key).mustHold().mustFollow(epoch)
		epoch = t.last.Epoch
		t.release()
	}
}

func repeatedCalls(e *env) {
	a, b := e.open(e.long), e.open(e.long)
	holder := a.writer(key).mustHold()
	epoch := holder.last.Epoch
	first, second := b.writer(key).mustWait(), a.writer(key).mustWait()
	first.mustWait()
	for _, repeat := range []func() bool{holder.acquire, holder.tryAcquire, holder.renew, holder.renew} {
		if !repeat() || holder.last.Epoch != epoch {
			e.Fatalf("a repeated call changed the grant of epoch %d to %+v", epoch, holder.last)
		}
	}
	holder.release()
	holder.releaseIfPresent()
	second.mustWait()
	first.mustHold()
	holder.releaseIfPresent()
	b.writer(key).releaseIfPresent() // never acquired
	second.mustWait()
	first.release()
	second.mustHold() // first was queued once, however often it asked
}

// notices waits as a Locker would if it never polled.
func notices(e *env) {
	a, b := e.open(e.long), e.open(e.long)
	holder, quitter := a.writer(key).mustHold(), a.writer(key).mustWait()
	waiter := b.writer(key).mustWait()
	if !waiter.last.Notifies {
		e.Skip("the session does not promise notices")
	}
	quitter.release()
	b.writer("another").mustHold().release() // gives a wrong notice time to arrive
	for _, n := range b.takeNotices() {
		if n.Epoch != 0 {
			e.Fatalf("notice %+v grants a key that is held", n)
		}
		waiter.mustWait()
	}
	before := waiter.last.Epoch
	holder.release()
	e.eventually("a notice", func() bool {
		for _, n := range b.takeNotices() {
			if n.Ticket != waiter.id && n.Ticket != (core.Ticket{}) {
				e.Fatalf("notice %+v names a ticket that the session never had", n)
			}
			if waiter.acquire(); n.Epoch != 0 && (n.Epoch != waiter.last.Epoch || n.Epoch <= before) {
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
			t.mustHold()
			outcome = nil
		case 2:
			t.mustHold().release()
		case 3:
			t.mustHold().last.Epoch++
		}
		reqs, want = append(reqs, t.renewal()), append(want, outcome)
	}
	for i, err := range p.renewAll(reqs...) {
		if !errors.Is(err, want[i]) {
			e.Fatalf("renewal %d: got error %v, want %v", i, err, want[i])
		}
	}
	rival := e.open(e.long)
	rival.writer("1").mustBeRefused()
	rival.writer("2").mustHold() // Renew brought no released ticket back
	rival.writer("4").mustHold() // and made none up
}

func closeSparesOthers(e *env) {
	backend := e.backend(e.long)
	one := *e
	one.backend = func(time.Duration) core.Backend { return backend }
	a, b := one.open(e.long), one.open(e.long)
	a.writer("a").mustHold()
	holder := b.writer("b").mustHold()
	a.writer("b").mustWait()
	e.must("Close", a.close())
	if !holder.renew() {
		e.Fatal("closing one session ended a ticket of another")
	}
	b.writer("a").mustBeRefused()
	one.open(e.long).writer("c").mustHold()
}

func keysAreBytes(e *env) {
	a, b := e.open(e.long), e.open(e.long)
	var held []*ticket
	for _, k := range oddKeys() {
		held = append(held, a.writer(k).mustHold())
	}
	for _, t := range held {
		rival := b.writer(t.id.Key).mustWait()
		if !t.renew() {
			e.Fatalf("the ticket for %.40q is lost", t.id.Key)
		}
		t.release()
		rival.mustHold()
	}
}

func namespaces(e *env) {
	keys := e.oddScopedKeys()
	for _, at := range keys {
		e.withNamespace(at.namespace).open(e.long).writer(at.key).mustHold()
	}
	for _, at := range keys {
		e.withNamespace(at.namespace).open(e.long).writer(at.key).mustBeRefused()
	}
}
