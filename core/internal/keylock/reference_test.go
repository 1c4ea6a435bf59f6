//go:build !race

package keylock

import (
	"errors"
	"slices"
	"time"

	"github.com/tierlock/tierlock/core/internal/errs"
	"github.com/tierlock/tierlock/core/internal/lease"
	"github.com/tierlock/tierlock/core/internal/rwqueue"
)

// This file is the reference model: a first-come, first-served read/write lock, and a
// list of the tickets that the process has asked for. It follows what the machine does,
// and requires a reason for each grant, refusal, loss and call.

type reference struct {
	callers       [maxCallers]caller // in order of arrival
	open          []openTicket
	lastOpened    uint64
	lastToken     int64
	failedLately  bool // a call has failed, or was too slow, since time last passed
	renewedLately bool
}

// conflict is the model's own rule, so that a fault in rwqueue.Compatible shows.
func conflict(a, b rwqueue.Mode) bool { return a == rwqueue.Exclusive || b == rwqueue.Exclusive }

// A role is what a caller asks for.
type role struct {
	name          string
	mode          rwqueue.Mode
	limit         int // of a permit, which has no mode
	try           bool
	localOnOutage bool
}

// nobody is the index of no caller.
const nobody = -1

type status uint8

const (
	gone status = iota // yet to arrive, or refused
	waits
	holds
	unlocked
)

type caller struct {
	role
	outer         int
	status        status
	degraded      bool
	revoked       bool
	told          bool // to stop
	awaitsRelease bool
	blocked       bool   // while it waited, the store had a ticket that the process could not remove
	first, cover  uint64 // the tickets that it started under and now runs under, if it is outermost
}

// An openTicket has been sent to the store, and its release has not been answered.
type openTicket struct {
	id        uint64
	mode      rwqueue.Mode
	confirmed time.Duration // when the last call that prolonged it was sent, as far as the process knows
	handoffs  int
	releasing bool
	fate      fate
}

// A fate is what the store has done with a ticket behind the process's back.
type fate uint8

const (
	kept      fate = iota
	dropped        // within its contract, as at expiry
	forgotten      // against its contract
)

func (w *world) openTicket(id uint64) *openTicket {
	if i := slices.IndexFunc(w.open, func(t openTicket) bool { return t.id == id }); i >= 0 {
		return &w.open[i]
	}
	return nil
}

func (w *world) root(i int) int {
	for w.callers[i].outer != nobody {
		i = w.callers[i].outer
	}
	return i
}

// occupies reports whether i holds the key, or has unlocked it with callers still inside.
func (w *world) occupies(i int) bool {
	if w.callers[i].status != unlocked {
		return w.callers[i].status == holds
	}
	for j := i + 1; j < w.spent.callers; j++ {
		if w.callers[j].outer == i && (w.callers[j].status == waits || w.occupies(j)) {
			return true
		}
	}
	return false
}

// active reports whether i, or a caller inside it, holds the key and has not been told to stop.
func (w *world) active(i int) bool {
	for j := i + 1; j < w.spent.callers; j++ {
		if w.callers[j].outer == i && w.active(j) {
			return true
		}
	}
	return w.callers[i].status == holds && !w.callers[i].told
}

// front returns the first caller who waits inside outer, which may be nobody.
func (w *world) front(outer int) int {
	for i := range w.spent.callers {
		if c := &w.callers[i]; c.status == waits && c.outer == outer {
			return i
		}
	}
	return nobody
}

// blocked reports whether a holder in this process is in i's way.
func (w *world) blocked(i int) bool {
	for j := range w.spent.callers {
		if w.callers[j].outer == w.callers[i].outer && w.occupies(j) && conflict(w.callers[j].mode, w.callers[i].mode) {
			return true
		}
	}
	return false
}

// down reports whether the process has reason to think that the store is down.
func (w *world) down() bool { return w.outage || w.failedLately }

func (w *world) observeArrival(i int, as role, outer int) {
	// What the store last said about a ticket that waits is taken to hold for a newcomer too.
	blocked := slices.ContainsFunc(w.callers[:i], func(c caller) bool {
		return c.status == waits && c.blocked && (!c.try || w.call.MayQueue)
	})
	w.callers[i] = caller{role: as, outer: outer, status: waits, blocked: blocked}
}

// observeStore follows every event.
func (w *world) observeStore() {
	if slices.ContainsFunc(w.stored, func(t storedTicket) bool { return t.stray || w.openTicket(t.id) == nil }) {
		for i := range w.spent.callers {
			w.callers[i].blocked = true
		}
	}
}

func (w *world) observe(e *Effect[int]) {
	w.tellEffect(e)
	switch e.Kind {
	case Granted:
		w.observeGrant(e.Request.Caller, e.Request)
	case Refused:
		w.observeRefusal(e.Request.Caller, e.Request.Err)
	case Lost:
		w.observeLoss(e.Request.Caller, e.Loss)
	case Released:
		c := &w.callers[e.Request.Caller]
		require(c.awaitsRelease, "a Released was not promised, or came twice")
		c.awaitsRelease = false
		releaseReported.reach()
	case ReleaseLater:
		releaseDeferred.reach()
		w.releaseLater(e.Ticket)
	}
}

func (w *world) observeGrant(i int, r *Request[int]) {
	c := &w.callers[i]
	require(w.front(c.outer) == i, "a grant is out of the order of arrival")
	require(!w.blocked(i), "incompatible callers hold the key together")
	require(!r.Degraded || c.localOnOutage, "a caller who needs a lease is granted without one")
	c.status, c.degraded = holds, r.Degraded
	var token int64
	switch {
	case c.outer != nobody:
		grantedInside.reach()
		outer := &w.callers[c.outer]
		require(!outer.told, "a caller re-enters a holder that was told to stop")
		require(c.degraded == outer.degraded, "re-entry changes whether there is a lease")
		require(outer.mode == rwqueue.Exclusive || c.mode == outer.mode, "re-entry upgrades the lock")
		if c.mode == rwqueue.Exclusive {
			token = r.Outer.Token
		}
	case c.degraded:
		grantedDegraded.reach()
		require(w.down(), "a caller is granted without a lease while the store is up")
	default:
		token = w.observeLeasedGrant(c, r)
	}
	require(r.Token == token, "a holder has a token that is not its own")
}

// observeLeasedGrant returns the token that the holder should have.
func (w *world) observeLeasedGrant(c *caller, r *Request[int]) int64 {
	t := w.openTicket(w.key.held.id)
	require(t != nil && !t.releasing && t.mode == c.mode, "a holder starts with no ticket in its mode")
	require(t.confirmed+trustedLease-w.time >= leaseLength/3, "a holder starts on the last third of a lease")
	c.first, c.cover = t.id, t.id
	if r.Leased {
		grantedByStore.reach()
	} else {
		grantedByHandoff.reach()
		t.handoffs++
		require(t.handoffs <= handoffs && w.time-w.key.held.granted < turnLength, "the process keeps the key beyond its turn")
	}
	if c.mode != rwqueue.Exclusive {
		return 0
	}
	require(r.Token > w.lastToken, "a token does not exceed the last one in this process")
	require(r.Token>>handoffBits > w.rivalEpoch || t.fate == forgotten, "a token does not exceed the rival's")
	w.lastToken = r.Token
	return r.Token
}

func (w *world) observeRefusal(i int, err error) {
	c := &w.callers[i]
	require(c.status == waits, "a caller who does not wait is refused")
	require(!w.requests[i].Holding() && w.requests[i].Token == 0, "a refused caller holds something")
	inside := c.outer != nobody
	switch {
	case errors.Is(err, errGaveUp), errors.Is(err, errRejected), errors.Is(err, errs.ErrClosed):
		refusedAsAsked.reach() // only the events that give a reason have these errors
	case errors.Is(err, errs.ErrBusy):
		require(c.try, "a caller who would wait is refused as busy")
		w.observeBusy(i)
	case errors.Is(err, errs.ErrUnavailable):
		refusedInOutage.reach()
		require(!c.localOnOutage, "a caller with LocalOnOutage is refused for an outage")
		require(inside && w.callers[c.outer].degraded || !inside && w.down(), "a caller is refused for an outage that is not there")
	case errors.Is(err, errs.ErrLost):
		refusedInsideLost.reach()
		require(inside && (w.leaseLost(c.outer) || w.hasLost(c.outer, lease.HoldFor) || w.abandoned), "re-entry is refused for a loss that is not there")
	default:
		refusedUpgrade.reach()
		require(errors.Is(err, errs.ErrUpgrade) && inside && w.callers[c.outer].mode != c.mode && c.mode == rwqueue.Exclusive,
			"a caller is refused for no reason")
	}
	c.status = gone
}

func (w *world) observeBusy(i int) {
	c := &w.callers[i]
	behindWaiter := slices.ContainsFunc(w.callers[:i], func(ahead caller) bool {
		return ahead.status == waits && ahead.outer == c.outer && !ahead.try && conflict(ahead.mode, c.mode)
	})
	if w.blocked(i) || behindWaiter {
		busyHere.reach()
		return
	}
	busyInStore.reach()
	require(c.outer == nobody && c.blocked, "a TryLock is refused with nobody in its way")
}

func (w *world) observeLoss(i int, why lease.Loss) {
	c := &w.callers[i]
	// Unlock itself may be the event that finds the lease run out.
	require((c.status == holds || c.status == unlocked) && !c.told, "a loss is reported twice, or to a caller who holds nothing")
	require(w.hasLost(i, why), "a holder is told of a loss that did not happen")
	losses[why].reach()
	c.told = true
}

// hasLost reports whether why is a true reason to stop i.
func (w *world) hasLost(i int, why lease.Loss) bool {
	c := &w.callers[i]
	switch {
	case why == lease.Closed:
		return w.abandoned
	case why == lease.HoldFor && c.revoked:
		return true
	case c.outer != nobody:
		return w.hasLost(c.outer, why)
	case why == lease.Expired:
		t := w.openTicket(c.cover)
		return t != nil && w.time >= t.confirmed+trustedLease
	}
	return why == lease.Gone &&
		slices.ContainsFunc(w.open, func(t openTicket) bool { return c.first <= t.id && t.id <= c.cover && t.fate != kept })
}

// leaseLost reports whether the lease under i has run out or is gone from the store.
func (w *world) leaseLost(i int) bool { return w.hasLost(i, lease.Expired) || w.hasLost(i, lease.Gone) }

// observeTickets follows the effects of every event. Readers go on under the newest
// shared ticket unless they have been told to stop.
func (w *world) observeTickets() {
	held := w.key.held.id
	for i := range w.spent.callers {
		if c := &w.callers[i]; c.cover != 0 && held != 0 && c.cover != held && w.active(i) {
			readerMoved.reach()
			c.cover = held
		}
	}
}

func (w *world) observeCall(c Call[int]) {
	w.tellCall()
	require(c.Release != 0 || c.Acquire != 0, "a call is empty")
	if c.Release != 0 && c.Acquire != 0 {
		yielded.reach()
		require(w.store.yields, "the store is asked to yield, which it cannot")
	}
	if c.Release != 0 {
		t := w.openTicket(c.Release)
		require(t != nil && !t.releasing, "a ticket is released twice, or after Close left it to expire")
		t.releasing = true
		for i, h := range w.callers[:w.spent.callers] {
			require(h.cover != t.id || !w.occupies(i) || h.mode == rwqueue.Shared && !w.active(i), "a ticket is released under its holder")
		}
	}
	if c.Acquire == 0 {
		return
	}
	if c.Acquire > w.lastOpened {
		w.open, w.lastOpened = append(w.open, openTicket{id: c.Acquire, mode: c.Mode}), c.Acquire
	}
	t := w.openTicket(c.Acquire)
	require(t != nil && !t.releasing && t.mode == c.Mode, "a ticket is used after its release, or changes its mode")
	require(!w.outage, "a store that is down is asked for the key")
	require(c.For != nil, "the store is asked for a key that nobody wants")
}

// observeAnswer comes before the machine hears the answer.
func (w *world) observeAnswer(c Call[int], a *Answer) {
	slow := a.Granted && w.time-a.Sent > trustedLease-leaseLength/3
	if slow {
		grantTooLate.reach()
	}
	w.failedLately = w.failedLately || slow || errors.Is(a.Err, errs.ErrUnavailable)
	if t := w.openTicket(c.Acquire); t != nil && a.Err == nil {
		t.confirmed = a.Sent
	}
}

// closeTickets comes after it.
func (w *world) closeTickets(c Call[int], a *Answer) {
	if a.Lost && w.openTicket(c.Release) != nil {
		w.checkToldOfLoss(c.Release)
	}
	switch {
	case a.Err == nil:
		w.closeTicket(c.Release)
	case errors.Is(a.Err, errRejected):
		w.leaveToExpire(c.Release)
	}
	if a.Err == nil && !a.Granted && !c.MayQueue && w.key.releaseIndex(c.Acquire) < 0 {
		w.closeTicket(c.Acquire) // the store did not keep it
	}
}

func (w *world) closeTicket(id uint64) {
	w.open = slices.DeleteFunc(w.open, func(t openTicket) bool { return t.id == id })
}

func (w *world) releaseLater(id uint64) {
	require(id != w.key.held.id && w.key.waitingTicket(id) == nil, "a ticket that is in use is left to be released later")
	if w.closeTicket(id); !slices.Contains(w.later, id) {
		w.later = append(w.later, id)
	}
}

func (w *world) leaveToExpire(id uint64) {
	w.closeTicket(id)
	if t := w.storedTicket(id); t != nil && id != rivalID {
		t.excused = true
	}
}

// observeRenewal follows every tick.
func (w *world) observeRenewal(id uint64, due bool) {
	var needed uint64
	for i, c := range w.callers[:w.spent.callers] {
		if t := w.openTicket(c.cover); t != nil && w.active(i) && w.time-t.confirmed >= leaseLength/3 {
			needed = t.id
		}
	}
	if due {
		require(id == needed, "a ticket is renewed though no holder needs that")
		w.renewedLately = true
	}
	require(needed == 0 || w.renewedLately, "a holder's ticket is not renewed")
}
