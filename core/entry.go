package core

import (
	"errors"
	"time"
)

// An entry is all that the process knows about one key. Its shard's mutex guards
// it. Each event (an arrival, an unlock, an answer, a timer) changes a little and
// then calls advanceLocked, which alone grants the key and decides what the store
// must be told.
type entry struct {
	shard  *shard
	locker *Locker
	drops  []drop      // tickets to release, oldest first
	poll   *time.Timer // for asking again; made on demand
	keyState
}

// keyState is the part of an entry that is zero when it is retired.
type keyState struct {
	key  string
	hash uint64
	root gate

	held  lease   // the ticket that the process has been granted, if any
	asked request // the ticket that it is asking for, if any
	line          // how its calls to the store are going

	parked   int   // waiters in root that count against the limits
	watchers int   // optimistic reads in progress
	writes   int64 // exclusive grants, for those reads to compare
	usage    usage
	blame    *blame // nil until a traced hold ends
}

// A lease is a granted ticket. It covers every holder at the root that is
// neither degraded nor lost.
type lease struct {
	id           uint64 // zero if there is none
	epoch        int64
	shared, lost bool
	fresh        bool // granted by the event that is being handled
	handoffs     int
	granted      time.Duration
	confirmed    time.Duration // when the last call that prolonged it was sent
	renewAt      time.Duration
}

func (e *entry) untilLocked() time.Duration { return e.held.confirmed + e.locker.trusted() }

// proceedLocked acts on an event, and leaves any store call to a goroutine.
func (e *entry) proceedLocked(now time.Duration) {
	e.advanceLocked(now)
	e.dispatchLocked(now)
}

// advanceLocked grants the key to whoever may have it, and plans the store calls
// that the rest need. The caller must go on to dispatchLocked.
func (e *entry) advanceLocked(now time.Duration) {
	e.checkLeaseLocked(now)
	e.admitLocked(now)
	if e.root.triers > 0 && e.refuseTriersLocked(now) {
		e.admitLocked(now)
	}
	e.held.fresh = false
	e.planLocked(now)
}

// admitLocked serves the front of the queue until somebody has to wait.
func (e *entry) admitLocked(now time.Duration) {
	for h := e.root.queue.front; h != nil && e.root.admits(h); h = e.root.queue.front {
		if e.coversLocked(h, now) {
			e.grantLeaseLocked(h, now)
			continue
		}
		switch outage := e.outageLocked(now); {
		case outage == nil:
			return
		case h.guard.local:
			h.degraded = true
			e.grantLocked(h, now)
			e.refuseStrictLocked(outage, now)
		default:
			e.refuseLocked(h, outage, now)
		}
	}
}

// coversLocked reports whether h may start on the present lease.
//
// A reader never starts on an exclusive lease, though that would be safe: it
// would keep later readers out for as long as it ran.
func (e *entry) coversLocked(h *hold, now time.Duration) bool {
	held, l := &e.held, e.locker
	if held.id == 0 || held.lost || held.shared != h.guard.shared {
		return false
	}
	return held.fresh ||
		held.handoffs < l.handoffs && now-held.granted < l.handoffTime && e.untilLocked()-now >= l.renewal()
}

func (e *entry) grantLeaseLocked(h *hold, now time.Duration) {
	if e.held.fresh {
		h.leased, h.onLease = true, max(h.arrived, e.askedSince)
	} else {
		e.held.handoffs++
	}
	if !h.guard.shared {
		h.token = e.held.epoch<<handoffBits | int64(e.held.handoffs)
	}
	e.grantLocked(h, now)
}

// grantLocked turns a waiter into a holder, at any gate.
func (e *entry) grantLocked(h *hold, now time.Duration) {
	e.decideLocked(h, now)
	h.state = holding
	h.gate().holders.push(h)
	if !h.guard.shared {
		e.writes++
	}
	if h.outer == nil {
		e.usage.grants++
	}
	e.signalLocked(h, true)
}

// refuseLocked sends a waiter away, at any gate.
func (e *entry) refuseLocked(h *hold, err error, now time.Duration) {
	if h.outer == nil && e.asked.id != 0 {
		h.leased, h.onLease = true, max(h.arrived, e.askedSince)
	}
	e.decideLocked(h, now)
	h.state, h.err = absent, err
	e.signalLocked(h, true)
}

func (e *entry) decideLocked(h *hold, now time.Duration) {
	h.decided = now
	if h.guard.spans != nil {
		e.blameLocked(h)
	}
	h.gate().dequeue(h)
	if h.timer != nil {
		h.timer.Stop()
	}
	if h.parked && h.counts() {
		e.locker.waiters.Add(-1)
		if h.outer == nil {
			e.parked--
		}
	}
}

// refuseAllLocked refuses each waiter at the root for which why gives an error.
func (e *entry) refuseAllLocked(now time.Duration, why func(*hold) error) {
	for h := range e.root.queue.all() {
		if err := why(h); err != nil {
			e.refuseLocked(h, err, now)
		}
	}
}

// refuseStrictLocked refuses the waiters who cannot do without a lease, rather than
// leave them to wait out an outage behind degraded holders.
func (e *entry) refuseStrictLocked(outage error, now time.Duration) {
	if e.root.strict == 0 {
		return
	}
	e.refuseAllLocked(now, func(h *hold) error {
		if h.guard.local {
			return nil
		}
		return outage
	})
}

// refuseTriersLocked refuses the callers of TryLock who, it now turns out, would
// have to wait for an unlock. It reports whether there were any.
func (e *entry) refuseTriersLocked(now time.Duration) bool {
	blocked, before := e.asked.queued, e.root.triers
	if !blocked && e.root.holders.len == 0 {
		return false // the store has yet to answer
	}
	for h := range e.root.queue.all() {
		switch {
		case !h.guard.try:
			blocked = blocked || !e.root.admits(h)
		case blocked || !e.root.admits(h):
			e.refuseLocked(h, e.retryLocked(ErrBusy, now), now)
		}
	}
	return e.root.triers < before
}

// planLocked gives up the tickets that nobody needs, and makes the one that the
// front of the queue does.
func (e *entry) planLocked(now time.Duration) {
	if e.held.id != 0 && e.root.holders.len == 0 {
		e.dropHeldLocked()
		e.asked.due = now // so that one call can do both
	}
	next := e.nextInLineLocked(now)
	if e.asked.id != 0 && (next == nil || next.guard.shared != e.asked.shared) {
		e.dropAskedLocked()
	}
	if next != nil && e.asked.id == 0 {
		e.asked = request{id: e.locker.tickets.Add(1), shared: next.guard.shared, due: now}
		e.askedSince, e.remoteTrace = now, ""
	}
}

// nextInLineLocked returns the waiter for whom the process should be in the
// store's queue, or nil. It should not be while a grant would be of no use.
func (e *entry) nextInLineLocked(now time.Duration) *hold {
	h := e.root.queue.front
	if h == nil || e.outageLocked(now) != nil {
		return nil
	}
	// A writer takes its place behind the process's own readers at once, so that
	// readers who come to other processes later do not overtake it.
	if e.root.admits(h) || e.held.id != 0 && e.held.shared && !e.held.lost {
		return h
	}
	return nil
}

// outageLocked returns an error that matches ErrUnavailable if the store is known
// to be down, for all keys or for this one.
func (e *entry) outageLocked(now time.Duration) error {
	if now < e.failedUntil {
		return e.failure
	}
	return e.locker.locks.outage()
}

// failLocked answers the waiters after the store failed to.
func (e *entry) failLocked(err error, now time.Duration) {
	if !errors.Is(err, ErrUnavailable) {
		e.refuseAllLocked(now, func(*hold) error { return err })
		return
	}
	if e.locker.locks.outage() == nil {
		e.failure, e.failedUntil = err, now+keyOutage
	}
	e.refuseStrictLocked(err, now)
}
