package core

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// silence is how long a store call must have gone unanswered for a wait that ran
// out to be blamed on the store.
const silence = 20 * time.Millisecond

// take queues h for its key, and returns when it is granted or refused. After an
// error h may still hold the key, and the caller must give it back.
func (l *Locker) take(ctx context.Context, h *hold) error {
	if ctx.Err() != nil {
		return contextError(ctx)
	}
	s, hash := l.table.lock(h.key)
	now := l.now() // under the mutex, so that no grant rests on an old reading
	e := s.entryLocked(hash, h.key)
	h.entry, h.arrived, h.decided = e, now, now
	if h.outer = h.guard.reenters(h.key); h.outer != nil {
		e.reenterLocked(h, now)
	} else if e.takeAtOnceLocked(h, now) {
		s.mu.Unlock()
		return nil
	} else {
		now = e.arriveLocked(ctx, h, now)
	}
	if h.state == waiting && ctx.Err() == nil && now < h.deadline() {
		e.parkLocked(h, now)
		e.dispatchLocked(now)
		s.mu.Unlock()
		if h.sleep(ctx) {
			return h.outcome(ctx)
		}
		s.mu.Lock()
		now = l.now()
	}

	// The wait is over, but a grant or refusal may have won the race to the mutex.
	// Only a hold that still waits withdraws. One that was refused long ago must
	// not touch its entry, which may serve another key by now.
	var withdrawn <-chan error
	switch {
	case h.state == waiting:
		withdrawn = e.withdrawLocked(ctx, h, now)
	case h.wake == nil:
		e.dispatchLocked(now)
	}
	s.mu.Unlock()
	if withdrawn != nil {
		linger(withdrawn)
	}
	return h.outcome(ctx)
}

// arriveLocked queues h at the root. If h can have the key as soon as the store
// agrees, the caller asks the store itself, which saves two goroutine switches.
// It returns the time afterwards.
func (e *entry) arriveLocked(ctx context.Context, h *hold, now time.Duration) time.Duration {
	h.depth = int32(e.root.queue.len)
	if h.err = e.turnAwayLocked(h, now); h.err != nil {
		return now
	}
	h.state = waiting
	e.root.enqueue(h)
	e.advanceLocked(now)
	if e.root.queue.front == h && e.root.admits(h) && !e.calling && len(e.drops) == 0 && !e.asked.sent {
		now = e.askInlineLocked(ctx, h, now)
	}
	return now
}

// turnAwayLocked says why h need not even join the queue, if that is so.
func (e *entry) turnAwayLocked(h *hold, now time.Duration) error {
	if e.locker.closing.Load() {
		return ErrClosed
	}
	if outage := e.outageLocked(now); outage != nil && !h.guard.local {
		return outage
	}
	if h.guard.try && (e.asked.queued || e.root.blocks(h)) {
		e.contendedLocked()
		if h.guard.spans != nil {
			e.blameLocked(h)
		}
		return e.retryLocked(ErrBusy, now)
	}
	return nil
}

// parkLocked counts h as a waiter. If that is one too many, the last in the queue
// is refused, which is h unless others came while it was asking the store.
func (e *entry) parkLocked(h *hold, now time.Duration) {
	e.contendedLocked()
	h.parked = true
	h.wake = make(chan bool, 1)
	e.armLocked(h, now)
	if !h.counts() {
		return
	}
	total, here := int(e.locker.waiters.Add(1)), h.gate().queue.len
	if h.outer == nil {
		e.parked++
		here = e.parked
	} else {
		total = 0
	}
	if full := e.locker.overload(here, total); full != nil {
		last := h.gate().queue.back
		for !last.counts() {
			last = last.prev
		}
		e.refuseLocked(last, e.retryLocked(full, now), now)
		e.advanceLocked(now)
	}
}

// counts reports whether h counts against the limits on waiters. A batch does not,
// since its callers do.
func (h *hold) counts() bool { return !h.guard.batch || h.outer != nil }

// overload returns an error if there are too many waiters, for one key or in all.
func (l *Locker) overload(here, total int) error {
	switch {
	case here > l.keyWaiters:
		return fmt.Errorf("%w: the limit for one key is %d", ErrOverloaded, l.keyWaiters)
	case total > l.totalWaiters:
		return fmt.Errorf("%w: the limit for all keys is %d", ErrOverloaded, l.totalWaiters)
	}
	return nil
}

// armLocked starts h's timer if its deadline may come before the keeper's next
// round. Most waits end long before that, and never pay for one.
func (e *entry) armLocked(h *hold, now time.Duration) {
	left := h.deadline() - now
	if h.timer != nil || left > 2*e.locker.round() {
		return
	}
	h.timer = time.AfterFunc(left, func() {
		e.shard.mu.Lock()
		defer e.shard.mu.Unlock()
		if h.state == waiting {
			e.signalLocked(h, false)
		}
	})
}

// signalLocked gets h's goroutine moving, wherever it is blocked.
func (e *entry) signalLocked(h *hold, decided bool) {
	if e.asker == h {
		e.patience.Interrupt()
	}
	if h.wake != nil {
		select {
		case h.wake <- decided:
		default: // its time is up, so it is on its way to the mutex
		}
	}
}

// sleep blocks a parked hold, and reports whether it has been decided.
func (h *hold) sleep(ctx context.Context) bool {
	done := ctx.Done()
	if done == nil {
		return <-h.wake
	}
	select {
	case decided := <-h.wake:
		return decided
	case <-done:
		return false
	}
}

// outcome is the result of a decided hold. A caller whose context has ended gets
// an error even if the grant won the race, as it could not use the key.
func (h *hold) outcome(ctx context.Context) error {
	if h.err == nil && ctx.Err() != nil {
		return contextError(ctx)
	}
	return h.err
}

// withdrawLocked takes out a waiter whose context or time has ended. If that gives
// up the process's ticket, it returns a channel for the store's answer.
func (e *entry) withdrawLocked(ctx context.Context, h *hold, now time.Duration) <-chan error {
	err := ErrTimeout
	if ctx.Err() != nil {
		err = contextError(ctx)
	}
	if errors.Is(err, ErrTimeout) {
		err = e.timeoutLocked(h, now)
	}
	ticket := e.asked.id
	e.refuseLocked(h, err, now)
	if h.outer != nil {
		e.advanceNestedLocked(h.outer, now)
	}
	e.advanceLocked(now)
	withdrawn := e.watchDropLocked(ticket, now)
	e.dispatchLocked(now)
	return withdrawn
}

// timeoutLocked tells a busy key from a store that is down or silent.
func (e *entry) timeoutLocked(h *hold, now time.Duration) error {
	var cause error
	switch {
	case h.outer != nil:
	case !h.guard.local && e.outageLocked(now) != nil:
		cause = e.outageLocked(now)
	case e.silent && e.silentSince <= h.arrived && now-e.silentSince >= silence && !e.asked.queued && e.root.admits(h):
		cause = errSilent
	}
	if cause == nil {
		return e.retryLocked(ErrTimeout, now)
	}
	return &refusal{fmt.Errorf("%w: %w", ErrTimeout, cause), probeEvery}
}
