package core

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/tierlock/tierlock/core/internal/errs"
	"github.com/tierlock/tierlock/core/internal/keylock"
)

// waiterLimits counts everybody who waits in the process: for a lock, in a batch, or
// for the result of a Once attempt.
type waiterLimits struct {
	perKey, total int
	count         atomic.Int64
}

// Admit counts one more waiter, who makes so many for its key, or refuses it.
func (w *waiterLimits) Admit(forKey int) error {
	err := w.excess(forKey, w.count.Add(1))
	if err != nil {
		w.Leave(1)
	}
	return err
}

func (w *waiterLimits) Leave(n int) { w.count.Add(int64(-n)) }

func (w *waiterLimits) excess(forKey int, inAll int64) error {
	switch {
	case forKey > w.perKey:
		return fmt.Errorf("%w: the limit for one key is %d", ErrOverloaded, w.perKey)
	case inAll > int64(w.total):
		return fmt.Errorf("%w: the limit for all keys is %d", ErrOverloaded, w.total)
	}
	return nil
}

// countWaiterLocked counts h, who has turned out to have somebody in its way. If that
// is one too many, the last in its queue is refused, which is h unless others came
// while it was waiting to hear from the store.
func (e *entry) countWaiterLocked(h *hold, now keylock.Now) {
	h.blocked = true
	e.contendedLocked()
	limits, queue := &e.locker.waiters, e.machine.QueueOf(&h.Request)
	var err error
	switch {
	case h.Outer != nil: // refusing it would only hold up the waiters outside
		limits.count.Add(1)
		err = limits.excess(queue.NumWaiters(), 0)
	case h.guard.forBatch && e.waiters > 0: // its callers are counted
		return
	default:
		e.waiters++
		err = limits.excess(e.waiters, limits.count.Add(1))
	}
	if h.counted = true; err == nil {
		return
	}
	for r := range queue.WaitersBackward() {
		if r.Caller.counted {
			e.machine.Withdraw(r, err, now)
			return
		}
	}
}

func (e *entry) uncountWaiterLocked(h *hold) {
	if !h.counted {
		return
	}
	if e.locker.waiters.Leave(1); h.Outer == nil {
		e.waiters--
	}
}

// refusalLocked returns h's error as its caller gets it.
func (e *entry) refusalLocked(h *hold) error {
	if errors.Is(h.Err, ErrBusy) && !h.blocked {
		e.contendedLocked()
	}
	return e.withEstimateLocked(h.Err, h.Decided)
}

// minRetryAfter is the estimate for a key of which nothing is known.
const minRetryAfter = 10 * time.Millisecond

// withEstimateLocked adds how long the present holder and queue should take, to an
// error that is due to them.
func (e *entry) withEstimateLocked(err error, now time.Duration) error {
	contention := errors.Is(err, ErrBusy) || errors.Is(err, ErrTimeout) || errors.Is(err, ErrOverloaded)
	if !contention || errors.Is(err, ErrUnavailable) {
		return err
	}
	each, present := e.usage.meanHold, e.usage.meanHold
	if since, busy := e.machine.BusySince(); busy {
		present = max(present, now-since) // a long hold tends to go on
	}
	if each == 0 {
		each = present
	}
	return errs.WithRetryAfter(err, max(minRetryAfter, present+each*time.Duration(e.machine.Queue().NumWaiters()/max(1, e.usage.limit))))
}

// usage is what is worth remembering about a key between uses. Only keys that
// somebody had to wait for go to the pool, so the rest never pay for it.
type usage struct {
	grants, contended int64
	meanHold          time.Duration // a moving average
	limit             int           // of a semaphore's latest caller
}

// semaphorePrefix keeps a semaphore apart from the lock with its key, in the pool. A lock
// whose key starts with it could only have its figures mixed up.
const semaphorePrefix = "\x00semaphore\x00"

func (e *entry) poolKey() string {
	if e.space == semaphoreSpace {
		return semaphorePrefix + e.key
	}
	return e.key
}

func (u *usage) held(d time.Duration) {
	if u.meanHold == 0 {
		u.meanHold = d
	} else {
		u.meanHold += (d - u.meanHold) / 8
	}
}

// contendedLocked counts a caller who found the key taken. The first one brings in
// what the pool remembers.
func (e *entry) contendedLocked() {
	if e.usage.contended++; e.usage.contended > 1 {
		return
	}
	past, hit := e.locker.pool.Get(e.poolKey())
	e.locker.telemetry.LookedUp(hit)
	e.usage.grants += past.grants
	e.usage.contended += past.contended
	if past.meanHold != 0 {
		e.usage.meanHold = past.meanHold
	}
}

func (e *entry) saveUsageLocked() {
	if e.usage.contended > 0 {
		e.locker.pool.Put(e.poolKey(), e.usage, 1, e.locker.poolIdle)
	}
}
