package core

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"time"

	"github.com/tierlock/tierlock/core/internal/admission"
	"github.com/tierlock/tierlock/core/internal/keylock"
	"github.com/tierlock/tierlock/core/internal/lease"
	"github.com/tierlock/tierlock/core/internal/once"
)

// This file decides who may wait for a key. Callers of locks, permits and batches all
// enter by admitLocked, and leave by leaveLocked. Package admission has the policy.

var errShed = fmt.Errorf("%w: callers are giving up on this key, and this one would not be served in time", ErrOverloaded)

// A waiter is a caller as admission sees it.
type waiter struct {
	ctx     context.Context
	arrived time.Duration
	wait    time.Duration // how long it waits, unless ctx ends first
}

// describe looks into w's context, which is not worth doing until callers give up.
func (l *Locker) describe(w waiter) admission.Caller {
	c := admission.Caller{Arrived: w.arrived, Limit: w.wait, MayLeave: w.ctx.Done() != nil}
	if deadline, ok := w.ctx.Deadline(); ok {
		c.Limit = min(c.Limit, max(w.arrived, deadline.Sub(l.started))-w.arrived)
	}
	return c
}

func (h *hold) waiter() waiter {
	g := h.guard
	return waiter{g.parent, h.Arrived, lease.After(g.holds[0].Arrived, g.wait) - h.Arrived}
}

func (h *hold) caller() admission.Caller { return h.guard.locker.describe(h.waiter()) }

func (e *entry) service() admission.Service {
	return admission.Service{
		Section: e.usage.meanHold, Limit: e.usage.limit, Free: e.permitsInSightLocked(), Held: e.machine.Queue().NumHolders() > 0,
	}
}

// admitLocked counts w among the key's waiters, or says why it may not wait.
func (e *entry) admitLocked(w waiter, now time.Duration) error {
	q := &e.admission
	q.Arrive(e.waiters, now)
	// One who has been waiting to hear from the store is first in the queue, and no newcomer.
	if q.Shedding(now) && w.arrived == now && q.Refuses(e.locker.describe(w), e.waiters, e.service()) {
		return errShed
	}
	err := e.locker.waiters.Admit(e.waiters + 1 - e.permitsInSightLocked())
	if err == nil {
		e.waiters++
	}
	return err
}

// leaveLocked ends the waits of n callers, of whom w came first. With no error they are served.
func (e *entry) leaveLocked(n int, w waiter, err error, now time.Duration) {
	e.locker.waiters.Leave(n)
	e.waiters -= n
	switch {
	case err == nil:
		e.admission.Serve(n, now-w.arrived, now)
	case errors.Is(err, ErrUnavailable), errors.Is(err, ErrLost): // the queue is not to blame
	case errors.Is(err, ErrTimeout), errors.Is(err, context.Canceled):
		e.gaveUpLocked(w, now)
	}
}

// wastedLocked tells the policy of a caller who left while it was being served.
func (e *entry) wastedLocked(w waiter, now time.Duration) {
	e.admission.Waste(now)
	e.gaveUpLocked(w, now)
}

// sectionEndedLocked learns from the unlock of h, which is not nested.
func (e *entry) sectionEndedLocked(h *hold, now time.Duration) {
	held, waited := now-h.Decided, h.counted && now-h.Arrived >= admission.MinWait
	// A stream ends when its client leaves, and the queue is not to blame for that.
	interrupted := waited && h.Decided-h.Arrived > held && h.guard.interrupted(held < e.usage.meanHold*3/4)
	if !interrupted { // or else its length says nothing of the next
		e.usage.held(held)
	}
	if interrupted || waited && forNobody(h.guard.parent) {
		e.wastedLocked(h.waiter(), now)
	}
}

// interrupted reports whether g's section has been told to stop by its caller's context. Many
// callers cancel theirs once they have the key, or just before they unlock. So a cancellation
// counts only if the guard's context is in use, and the section was short.
func (g *Guard) interrupted(short bool) bool {
	if err := g.parent.Err(); !errors.Is(err, context.Canceled) {
		return err != nil
	}
	if !short || errors.Is(context.Cause(g.parent), once.ErrReturned) { // it was whole, and g was kept for its commit
		return false
	}
	s := g.lockSignals()
	defer s.mu.Unlock()
	return s.ctx != nil
}

// gaveUpLocked tells the policy of a caller who did not stay for its answer.
func (e *entry) gaveUpLocked(w waiter, now time.Duration) {
	l, key, q := e.locker, e.key, &e.admission
	known := q.Shedding(now)
	if !l.shedding || !q.GiveUp(l.describe(w), now) {
		return
	}
	if e.sweepHolds, e.sweepBatch = true, true; !known {
		l.tasks.Go(func() {
			l.telemetry.Log(slog.LevelWarn, "tierlock: a key is overloaded, so callers who would not be served in time are refused",
				l.telemetry.KeyAttr(key), slog.Duration("gave_up_after", now-w.arrived))
		})
	}
}

// countWaiterLocked admits h, who has turned out to have somebody in its way. If there is
// no room, the last in its queue is refused, which is h unless others came while it was
// waiting to hear from the store.
func (e *entry) countWaiterLocked(h *hold, now keylock.Now) {
	h.blocked = true
	e.contendedLocked(now.Time)
	queue := e.machine.QueueOf(&h.Request)
	var err error
	switch {
	case h.Outer != nil: // refusing it would only hold up the waiters outside
		err = e.locker.waiters.admit(queue.NumWaiters(), math.MaxInt64)
	case h.guard.forBatch && e.waiters > 0: // its callers are counted
		return
	default:
		err = e.admitLocked(h.waiter(), now.Time)
	}
	if h.counted = true; err == nil {
		return
	}
	for r := range queue.WaitersBackward() {
		if r.Caller.counted {
			r.Caller.counted = false // h has its place, if that is not h
			e.machine.Withdraw(r, err, now)
			return
		}
	}
}

// uncountWaiterLocked follows the grant or refusal of h.
func (e *entry) uncountWaiterLocked(h *hold) {
	switch {
	case !h.counted:
	case h.Outer != nil:
		e.locker.waiters.Leave(1)
	default:
		e.leaveLocked(1, h.waiter(), h.Err, h.Decided)
	}
}

// sweepLocked refuses the waiters for locks and permits who have no chance.
func (e *entry) sweepLocked(now keylock.Now) {
	e.sweepHolds = false
	queue := e.machine.Queue()
	sweep := e.admission.Sweep(queue.NumWaiters(), e.service(), now.Time)
	var refused []*hold
	for r := range queue.Waiters() {
		if h := r.Caller; sweep.Refuses(h.caller()) && !h.guard.forBatch {
			refused = append(refused, h)
		}
	}
	// From the back, so that none of them is granted the key as those before it leave.
	for _, h := range slices.Backward(refused) {
		h.withdrawLocked(errShed, now)
	}
}

// refusalLocked returns h's error as its caller gets it.
func (e *entry) refusalLocked(h *hold) error {
	if errors.Is(h.Err, ErrBusy) && !h.blocked {
		e.contendedLocked(h.Decided)
	}
	return e.withEstimateLocked(h.Err, h.Decided)
}
