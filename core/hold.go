package core

import (
	"context"
	"errors"
	"time"

	"github.com/tierlock/tierlock/core/internal/errs"
	"github.com/tierlock/tierlock/core/internal/keylock"
	"github.com/tierlock/tierlock/core/internal/lease"
	"github.com/tierlock/tierlock/core/internal/rwqueue"
	"github.com/tierlock/tierlock/core/internal/telemetry"
)

// A hold is one guard's use of one key, from arrival to unlock. The mutex of the
// key's shard guards it, except for what is final once it is granted or refused.
type hold struct {
	keylock.Request[*hold]
	guard *Guard
	key   string
	entry *entry // nil if it was refused before it reached the key

	// wake is made when its goroutine has to sleep. It gets a signal when the hold
	// is decided, and another when a release that it waits for has ended.
	wake      chan struct{}
	timer     *time.Timer // armed only when the deadline is near
	released  error       // the outcome of that release
	releasing bool        // that signal is still to be received
	blocked   bool        // somebody was in its way
	counted   bool        // against the limits on waiters
}

func (h *hold) space() space {
	if h.Limit > 0 {
		return semaphoreSpace
	}
	return lockSpace
}

func (h *hold) signal() {
	if h.wake != nil {
		h.wake <- struct{}{}
	}
}

// expectSignalsLocked makes room for both signals, so that sending never blocks. After
// a hand-off, the last holder's channel serves the next to arrive.
func (h *hold) expectSignalsLocked() {
	if h.wake == nil {
		h.wake, h.entry.spareWake = h.entry.spareWake, nil
	}
	if h.wake == nil {
		h.wake = make(chan struct{}, 2)
	}
}

// acquire returns when h is granted or refused. After an error h may still hold the
// key or be releasing a ticket, so [Guard.giveBack] must follow.
func (h *hold) acquire(ctx context.Context) error {
	if ctx.Err() != nil {
		h.Arrived = h.guard.locker.clock()
		h.Decided = h.Arrived
		return errs.FromContext(ctx)
	}
	call, await := h.arrive(ctx)
	if call {
		await = h.callStore(ctx)
	}
	if await {
		h.await(ctx)
	}
	if h.releasing && errors.Is(h.Err, ErrBusy) {
		h.awaitWithdrawal(ctx)
	}
	if h.Err == nil && ctx.Err() != nil {
		return errs.FromContext(ctx) // the grant won the race, but the caller could not use the key
	}
	return h.Err
}

// arrive gives h to its key's machine. It reports whether h must now make the entry's
// call to the store, or else whether it must await its signal.
func (h *hold) arrive(ctx context.Context) (call, await bool) {
	l := h.guard.locker
	s := l.table.lock(h.key)
	defer s.mu.Unlock()
	now := l.now(h.key)
	var outer *hold
	if h.space() == lockSpace {
		outer = l.heldBy(h.guard.enclosing, h.key)
	}
	switch {
	case outer == nil && l.closing.Load():
		h.Err = ErrClosed
	case outer != nil && outer.guard.is(lost): // perhaps through another of its keys
		h.Err = ErrLost
	case outer != nil:
		h.Outer = &outer.Request
	}
	if h.Err != nil {
		h.Arrived, h.Decided = now.Time, now.Time
		return false, false
	}

	e := s.entryLocked(l, h.space(), h.key)
	h.entry, e.usage.limit = e, int(h.Limit)
	e.machine.Arrive(&h.Request, now)
	if h.Waiting() {
		h.armLocked(now.Time)
		if e.machine.AwaitsOnlyStore(&h.Request) {
			e.uncounted = h
		} else {
			e.countWaiterLocked(h, now)
		}
	}
	if e.nextCallLocked(now) {
		if e.uncounted == h && e.space == lockSpace && !e.call.releases() {
			e.caller = h
			e.interrupt.Reset(ctx)
			return true, false
		}
		e.startCallLocked()
	}
	return false, h.mustAwaitLocked()
}

// callStore makes the call that acquires h's ticket, and reports whether h must then
// await its signal. The call ends early if ctx does, or if h is refused meanwhile.
func (h *hold) callStore(ctx context.Context) (await bool) {
	e, l := h.entry, h.guard.locker
	answer := l.locks.send(&e.call, &e.interrupt)
	e.shard.mu.Lock()
	defer e.shard.mu.Unlock()
	now := e.now()
	e.caller = nil
	e.interrupt.Reset(l.ctx)
	if ctx.Err() != nil {
		h.withdrawLocked(errs.FromContext(ctx), now)
	}
	e.answeredLocked(&answer, now)
	return h.mustAwaitLocked()
}

// mustAwaitLocked reports whether h has a signal to receive, now or later.
func (h *hold) mustAwaitLocked() bool {
	if h.Waiting() {
		h.expectSignalsLocked()
	}
	return h.wake != nil
}

// await blocks until a waiting hold is decided, and withdraws it if ctx ends first.
func (h *hold) await(ctx context.Context) {
	done := ctx.Done()
	if done == nil {
		<-h.wake
		return
	}
	select {
	case <-h.wake:
	case <-done:
		h.withdraw(errs.FromContext(ctx))
		<-h.wake
	}
}

// withdraw refuses h with err, unless a grant or refusal has won the race to the mutex.
func (h *hold) withdraw(err error) {
	e := h.entry
	e.shard.mu.Lock()
	defer e.shard.mu.Unlock()
	if now := e.now(); h.withdrawLocked(err, now) {
		e.stepLocked(now)
	}
}

func (h *hold) withdrawLocked(err error, now keylock.Now) (withdrawn bool) {
	if !h.Waiting() {
		return false
	}
	h.expectSignalsLocked()
	h.releasing = h.entry.machine.Withdraw(&h.Request, h.entry.waitErrorLocked(&h.Request, err, now), now)
	return true
}

// waitErrorLocked tells a wait that ran out on a busy key from one that ran out on a
// store that is down or silent.
func (e *entry) waitErrorLocked(r *keylock.Request[*hold], err error, now keylock.Now) error {
	if errors.Is(err, ErrTimeout) {
		if fault := e.machine.StoreFault(r, now); fault != nil {
			return errs.TimeoutBecause(fault)
		}
	}
	return err
}

// armLocked starts h's timer if its deadline may come before the renewer's next tick.
func (h *hold) armLocked(now time.Duration) {
	g := h.guard
	if deadline := lease.After(g.holds[0].Arrived, g.wait); h.timer == nil && g.locker.keys.Lease.Imminent(deadline, now) {
		h.timer = time.AfterFunc(deadline-now, func() { h.withdraw(ErrTimeout) })
	}
}

func (h *hold) describe() telemetry.Lock {
	return telemetry.Lock{Key: h.key, Name: h.guard.name, Shared: h.reads(), Limit: int(h.Limit), Token: h.Token}
}

// reads reports whether h is a shared lock. To the machine, a permit is shared too.
func (h *hold) reads() bool { return h.Mode == rwqueue.Shared && h.Limit == 0 }

// reportWait tells telemetry how the wait for the guard's key of that index ended.
func (h *hold) reportWait(index int, err error) {
	w := telemetry.Wait{
		Lock: h.describe(), Index: index, Depth: int(h.Depth), Arrived: h.Arrived, Local: h.Decided - h.Arrived,
		Blocked: h.blocked, Leased: h.Leased, ForBatch: h.guard.forBatch, Err: err,
		Handoff: err == nil && !h.Leased && h.Outer == nil && !h.Degraded,
	}
	if h.Leased {
		w.Local, w.Lease = h.LeaseWaitStart-h.Arrived, h.Decided-h.LeaseWaitStart
	}
	if err != nil {
		w.Token = 0
	}
	h.guard.locker.telemetry.Waited(&h.guard.trace, &w)
}
