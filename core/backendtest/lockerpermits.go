package backendtest

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tierlock/tierlock/core"
)

var lockerPermitCases = []testCase{
	{name: "LockerLimit", run: lockerLimit},
	{name: "LockerLimitUnderLoad", run: lockerLimitUnderLoad},
	{name: "LockerMixedLimits", run: lockerMixedLimits},
	{name: "LockerPermitsApartFromLocks", run: lockerPermitsApartFromLocks},
	{name: "LockerPermitLoss", run: lockerPermitLoss, awaitsExpiry: true},
	{name: "LockerPermitsOfADeadProcess", run: lockerPermitsOfADeadProcess, awaitsExpiry: true},
}

// acquire takes a permit of the key until the case ends, unless it is unlocked sooner.
func (e *env) acquire(l *core.Locker, limit int, opts ...core.LockOption) *core.Guard {
	e.Helper()
	g, err := l.Acquire(e.ctx(), key, limit, opts...)
	e.must("Acquire", err)
	e.Cleanup(func() { _ = g.Unlock() })
	return g
}

// mustGetNoPermit checks that a call for a permit of the key fails as it should.
func (e *env) mustGetNoPermit(l *core.Locker, limit int, wait time.Duration, want error) {
	e.Helper()
	g, err := l.Acquire(e.ctx(), key, limit, core.Wait(wait))
	if err == nil {
		_ = g.Unlock()
	}
	e.wantError("Acquire", err, want)
}

func (e *env) needPermits() {
	e.Helper()
	need[core.PermitSession](e.open(e.long))
}

func lockerLimit(e *env) {
	a, b, c := e.locker(e.long), e.locker(e.long), e.locker(e.long)
	e.needPermits()
	first := e.acquire(a, 3, core.Wait(0))
	e.acquire(b, 3, core.Wait(0))
	e.acquire(a, 3, core.Wait(0))
	for _, l := range []*core.Locker{a, b, c} {
		e.mustGetNoPermit(l, 3, 0, core.ErrBusy)
	}
	e.mustGetNoPermit(c, 3, 100*time.Millisecond, core.ErrTimeout)

	time.AfterFunc(50*time.Millisecond, func() { _ = first.Unlock() })
	e.acquire(b, 3, core.Wait(maxDelay)) // those who gave up hold nothing
	e.mustGetNoPermit(a, 3, 0, core.ErrBusy)
}

func lockerLimitUnderLoad(e *env) {
	const limit = 4
	e.needPermits()
	var inside atomic.Int64
	var wg sync.WaitGroup
	for _, callers := range []int{1, 3, 12} {
		l := e.locker(e.long)
		for range callers {
			wg.Go(func() {
				for range 4 {
					g, err := l.Acquire(context.Background(), key, limit, core.Wait(6*maxDelay))
					if err != nil {
						e.Errorf("Acquire: %v", err)
						return
					}
					if n := inside.Add(1); n > limit {
						e.Errorf("%d guards are live under a limit of %d", n, limit)
					}
					time.Sleep(2 * time.Millisecond) // leaves room for an overlap
					inside.Add(-1)
					if err := g.Unlock(); err != nil {
						e.Errorf("Unlock: %v", err)
					}
				}
			})
		}
	}
	wg.Wait()
	l := e.locker(e.long)
	for range limit { // none has leaked
		e.acquire(l, limit, core.Wait(maxDelay))
	}
}

func lockerMixedLimits(e *env) {
	low, high := e.locker(e.long), e.locker(e.long)
	e.needPermits()
	guards := []*core.Guard{e.acquire(low, 2), e.acquire(high, 3, core.Wait(0))}
	e.mustGetNoPermit(low, 2, 0, core.ErrBusy)
	e.acquire(high, 3, core.Wait(maxDelay))
	e.mustGetNoPermit(high, 3, 0, core.ErrBusy)
	e.must("Unlock", guards[0].Unlock())
	e.mustGetNoPermit(low, 2, 0, core.ErrBusy)
	e.must("Unlock", guards[1].Unlock())
	e.acquire(low, 2, core.Wait(maxDelay))
}

func lockerPermitsApartFromLocks(e *env) {
	a, b := e.locker(e.long), e.locker(e.long)
	if lacks[core.PermitSession](e) {
		e.mustGetNoPermit(a, 1, 0, errors.ErrUnsupported)
		return
	}
	permit, lock := e.acquire(a, 1), e.lock(b, core.Wait(0))
	e.must("Unlock", permit.Unlock())
	e.mustFail(e.ctx(), a, core.ErrBusy, core.Wait(0))
	e.acquire(b, 1, core.Wait(maxDelay))
	e.must("Unlock", lock.Unlock())
	e.mustGetNoPermit(a, 1, 0, core.ErrBusy)
}

func lockerPermitLoss(e *env) {
	e.needPermits()
	l, start := e.locker(e.short), time.Now()
	holder, err := l.Acquire(e.ctx(), key, 1, core.HoldFor(e.short/2))
	if age := time.Since(start); errors.Is(err, core.ErrUnavailable) && age > e.short {
		e.Skipf("held up for %v of a lease of %v", age, e.short) // as in lockerLoss
	}
	e.must("Acquire", err)
	e.Cleanup(func() { _ = holder.Unlock() })
	e.acquire(e.locker(e.long), 1, core.Wait(e.expiryLimit()))
	select {
	case <-holder.Lost():
	case <-time.After(maxDelay):
		e.Fatal("a holder was not told that a rival has its permit")
	}
	e.wantError("Unlock", holder.Unlock(), core.ErrLost)
	e.mustGetNoPermit(e.locker(e.long), 1, 0, core.ErrBusy)
}

// lockerPermitsOfADeadProcess checks that they all come back, and no others.
func lockerPermitsOfADeadProcess(e *env) {
	e.needPermits()
	live, waiter := e.locker(e.long), e.locker(e.long)
	e.acquire(live, 3)
	dead, start := e.open(e.short), time.Now()
	dead.permits(key).set(0, 2)
	e.must("Close", dead.close())
	e.acquire(waiter, 3, core.Wait(e.expiryLimit()))
	e.mustHaveLasted("a dead process's permits", start)
	e.acquire(waiter, 3, core.Wait(maxDelay))
	e.mustGetNoPermit(waiter, 3, 0, core.ErrBusy)
}
