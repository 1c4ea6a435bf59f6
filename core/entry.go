package core

import (
	"time"

	"github.com/tierlock/tierlock/core/internal/admission"
	"github.com/tierlock/tierlock/core/internal/keylock"
	"github.com/tierlock/tierlock/core/internal/lease"
	"github.com/tierlock/tierlock/core/internal/retry"
	"github.com/tierlock/tierlock/core/internal/rwqueue"
	"github.com/tierlock/tierlock/core/internal/telemetry"
)

// An entry drives one key's state machine, and owns what that lacks: the mutex, which
// is its shard's, the timers, and the I/O. Every event goes the same way: lock, give
// the machine the event, take the next step, unlock, and make the call that is due.
type entry struct {
	locker    *Locker
	shard     *shard
	machine   keylock.Key[*hold]
	timer     *time.Timer // made on demand
	interrupt retry.Interrupt
	spareWake chan struct{} // that no hold is using
	keyState
}

// keyState is the part of an entry that is zero when it is retired.
type keyState struct {
	key       string
	space     space
	call      ticketCall    // in flight; its goroutine reads it with no mutex
	caller    *hold         // whose goroutine is making that call to acquire, if any
	tickAt    time.Duration // when the timer fires, or zero
	waiters   int           // who count against the limit for one key
	uncounted *hold         // who is not counted yet, as the key may be free
	readers   int           // optimistic reads in progress
	writes    int64         // exclusive grants, for those reads to compare
	batchSize int           // the callers that the latest batch took
	usage     usage
	admission admission.Queue
	past      telemetry.PastHolders

	// The waiters in the machine, and those of the next batch, are due for a sweep.
	sweepHolds, sweepBatch bool
}

func newEntry(l *Locker, s *shard) *entry {
	e := &entry{locker: l, shard: s}
	e.machine.Reset(&l.keys)
	return e
}

func (e *entry) now() keylock.Now { return e.locker.now(e.key) }

// stepLocked follows every event. It passes on what the machine has decided, and
// leaves the call to the store that is due, if any, to a goroutine.
func (e *entry) stepLocked(now keylock.Now) {
	if e.nextCallLocked(now) {
		e.startCallLocked()
	}
}

// nextCallLocked is stepLocked, but only reports whether e.call is due. A caller who
// would wait for that call anyway makes it, which saves two goroutine switches.
func (e *entry) nextCallLocked(now keylock.Now) (call bool) {
	e.machine.Effects(e.applyLocked)
	if h := e.uncounted; h != nil && !e.machine.AwaitsOnlyStore(&h.Request) {
		if e.uncounted = nil; h.Waiting() {
			e.countWaiterLocked(h, now)
			e.machine.Effects(e.applyLocked)
		}
	}
	if e.sweepHolds {
		e.sweepLocked(now)
		e.machine.Effects(e.applyLocked)
	}
	next := e.machine.Next()
	if next.Idle && e.waiters == 0 && e.readers == 0 {
		e.retireLocked(now.Time)
		return false
	}
	e.armLocked(next.TickAt, now.Time)
	switch {
	case next.Call:
		e.planCallLocked(e.machine.StartCall(), now.Time)
	case next.Interrupt:
		e.interrupt.Fire()
	}
	return next.Call
}

func (e *entry) startCallLocked() {
	e.interrupt.Reset(e.locker.ctx)
	e.locker.tasks.Go(e.makeCall)
}

// makeCall makes e.call, and gives the answer to the machine.
func (e *entry) makeCall() {
	answer := e.locker.locks.send(&e.call, &e.interrupt)
	e.shard.mu.Lock()
	defer e.shard.mu.Unlock()
	e.answeredLocked(&answer, e.now())
}

func (e *entry) answeredLocked(answer *keylock.Answer, now keylock.Now) {
	e.machine.Answered(answer, now)
	e.stepLocked(now)
	e.locker.progressed()
}

// planCallLocked puts the machine's call in e.call, in the terms of a [Session].
func (e *entry) planCallLocked(c keylock.Call[*hold], now time.Duration) {
	e.call = ticketCall{}
	call := &e.call
	call.sent, call.Shared = now, c.Mode == rwqueue.Shared
	if e.space == semaphoreSpace {
		trace := e.past.ForStore()
		if c.For != nil {
			trace = c.For.Caller.guard.trace.ForStore()
		}
		call.permits = []PermitRequest{permitRequest(e.key, c.Permits, trace)}
	}
	if c.Release != 0 {
		call.Release = ReleaseRequest{Ticket{e.key, c.Release}, e.past.ForStore()}
	}
	if c.Acquire != 0 {
		call.Acquire = AcquireRequest{Ticket{e.key, c.Acquire}, c.MayQueue, c.For.Caller.guard.trace.ForStore()}
	}
}

func (e *entry) applyLocked(effect *keylock.Effect[*hold]) {
	switch effect.Kind {
	case keylock.Granted, keylock.Refused:
		e.decidedLocked(effect.Request.Caller, effect)
	case keylock.Lost:
		effect.Request.Caller.lose(effect.Loss)
	case keylock.Released:
		h := effect.Request.Caller
		h.released = effect.Err
		h.signal()
	case keylock.ReleaseLater:
		e.locker.locks.releaseLater(e.space, Ticket{e.key, effect.Ticket})
	}
}

// decidedLocked wakes a caller who has been granted the key or refused.
func (e *entry) decidedLocked(h *hold, effect *keylock.Effect[*hold]) {
	if h.timer != nil {
		h.timer.Stop()
	}
	e.uncountWaiterLocked(h)
	if h.Err != nil {
		h.Err = e.refusalLocked(h)
	} else if h.Outer == nil {
		e.usage.grants++
	}
	if h.Err == nil && h.Mode == rwqueue.Exclusive {
		e.writes++
	}
	if trace := &h.guard.trace; trace.On() {
		d := telemetry.Decision{
			Granted: h.Err == nil, Blocked: h.blocked, RemoteHolder: effect.RemoteHolder,
			Arrived: h.Arrived, LeaseWait: h.LeaseWaitStart, Now: h.Decided,
		}
		if effect.LocalHolder != nil {
			d.LocalHolder = &effect.LocalHolder.Caller.guard.trace
		}
		e.past.Link(trace, d)
	}
	if effect.Releasing {
		h.expectSignalsLocked()
		h.releasing = true
	}
	if e.caller == h {
		e.interrupt.Fire()
	}
	h.signal()
}

// armLocked sets the timer for a tick that cannot wait for the renewer's next.
func (e *entry) armLocked(at, now time.Duration) {
	if !e.locker.keys.Lease.Imminent(at, now) || e.tickAt > now && e.tickAt <= at {
		return
	}
	if e.tickAt = at; e.timer != nil {
		e.timer.Reset(at - now)
		return
	}
	e.timer = time.AfterFunc(at-now, func() {
		e.shard.mu.Lock()
		defer e.shard.mu.Unlock()
		if e.key != "" { // or else it was retired as the timer fired
			e.tickLocked()
		}
	})
}

func (e *entry) tickLocked() {
	now := e.now()
	e.machine.Tick(now)
	e.stepLocked(now)
}

// retireLocked removes an entry that no request is in any more. It may serve another
// key next, so a hold must not use it once its own request has left the machine.
func (e *entry) retireLocked(now time.Duration) {
	in, key := e.space, e.key
	e.saveUsageLocked(now)
	if e.tickAt != 0 {
		e.timer.Stop()
	}
	e.machine.Reset(&e.locker.keys)
	e.keyState = keyState{}
	e.shard.removeLocked(in, key, e)
	e.locker.progressed()
}

// notify is the Notify of the lock store's session.
func (l *Locker) notify(n Notice) {
	if n.Ticket == (Ticket{}) {
		l.table.each(func(e *entry) {
			now := e.now()
			e.machine.MissedNotices(now)
			e.stepLocked(now)
		})
		return
	}
	in, known := lockSpace, false
	if n.Permits {
		in = semaphoreSpace
	}
	l.table.with(in, n.Ticket.Key, func(e *entry) {
		now := e.now()
		switch {
		case n.Lost:
			e.machine.Renewed(n.Ticket.ID, lease.Never, true, now) // as the latest renewal would find
		case n.Permits:
			known = e.machine.Counted(n.Ticket.ID, n.Version, n.Ahead, n.Trace, now)
		default:
			known = e.machine.Noticed(n.Ticket.ID, n.Epoch, n.Trace, now)
		}
		e.stepLocked(now)
	})
	// Once Close has cut holders off, an unknown ticket may be one of theirs.
	if !known && !n.Lost && !l.abandoned.Load() {
		l.locks.releaseLater(in, n.Ticket)
	}
}
