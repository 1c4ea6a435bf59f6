//go:build !race

package keylock

import (
	"errors"
	"slices"
	"time"

	"github.com/tierlock/tierlock/core/internal/errs"
	"github.com/tierlock/tierlock/core/internal/lease"
)

// This file follows what the machines do with permits, and has what must be true of it.

type permitCaller struct {
	role
	proc    int
	status  status
	ticket  uint64 // that it entered on, unless it is degraded
	entered time.Duration

	revoked, told bool
	toldAt        time.Duration
	sparedUntil   time.Duration // after it was told, its permit must not go to a rival so soon

	awaitsRelease bool
	awaitsCall    bool // none has been sent since then
	crowded       bool // while it waited, as many as its limit were in its way

	// It was inside when the other process began its latest turn, and the latest in which
	// that took a permit. So it is ahead of that process's callers.
	beforeTurn, beforeTake bool
}

// counts reports whether c is inside, and relies on the limit.
func (c *permitCaller) counts() bool { return c.status == holds && c.ticket != 0 && !c.told }

func (c *permitCaller) await(releasing bool) {
	if releasing {
		c.awaitsRelease, c.awaitsCall = true, true
	}
}

func (w *permitWorld) count(match func(*permitCaller) bool) (n int) {
	for i := range w.spent.callers {
		n += countIf(match(&w.callers[i]), 1)
	}
	return n
}

func (w *permitWorld) numIn(p int, s status) int {
	return w.count(func(c *permitCaller) bool { return c.proc == p && c.status == s })
}

// relies reports whether c counts, in a process that has had its chance to tell it otherwise.
func (w *permitWorld) relies(c *permitCaller) bool { return c.counts() && !w.procs[c.proc].frozen }

func (w *permitWorld) front(p int) int {
	return slices.IndexFunc(w.callers[:], func(c permitCaller) bool { return c.proc == p && c.status == waits })
}

func (w *permitWorld) observeArrival(i, p int, as role) {
	// What the store last said to a caller who will wait is taken to hold for a newcomer too.
	behind := w.count(func(c *permitCaller) bool { return c.proc == p && c.status == waits && c.crowded && !c.try }) > 0
	w.callers[i] = permitCaller{role: as, proc: p, status: waits, crowded: behind}
	w.observeCrowds()
}

func (w *permitWorld) observeCrowds() {
	for i := range w.spent.callers {
		c := &w.callers[i]
		if c.status != waits {
			continue
		}
		others := w.numIn(c.proc, holds) + w.numIn(c.proc, waits) - 1
		for _, t := range w.stored {
			others += countIf(t.Ticket != w.procs[c.proc].last.Ticket, int(t.Held+t.Wanted))
		}
		c.crowded = c.crowded || others >= c.limit
	}
}

func (w *permitWorld) observe(p int, e *Effect[int]) {
	if e.Kind == ReleaseLater {
		require(w.count(func(c *permitCaller) bool { return c.status == holds && c.ticket == e.Ticket && !c.revoked }) == 0,
			"a ticket is removed under its holder")
		w.removeLater(p, e.Ticket)
		return
	}
	i := e.Request.Caller
	c := &w.callers[i]
	if w.story != nil {
		w.tell("%s %s (%v%s)", w.callerName(i), [...]string{Granted: "enters", Refused: "is refused", Lost: "is told to stop", Released: "hears from the store"}[e.Kind],
			errors.Join(e.Err, e.Request.Err), e.Loss)
	}
	switch e.Kind {
	case Granted:
		w.observeGrant(i, e.Request)
	case Refused:
		w.observeRefusal(c, e)
	case Lost:
		w.observeLoss(c, e.Loss)
	default:
		require(c.awaitsRelease, "a Released was not promised, or came twice")
		require(!c.awaitsCall || e.Err != nil, "Unlock succeeds before the store has heard of it")
		c.awaitsRelease, c.awaitsCall = false, false
	}
}

func (w *permitWorld) observeGrant(i int, r *Request[int]) {
	c := &w.callers[i]
	proc := &w.procs[c.proc]
	require(w.front(c.proc) == i, "a grant is out of the order of arrival")
	require(w.numIn(c.proc, holds) < c.limit, "a process has more live guards than the limit")
	require(r.Token == 0, "a permit has a token")
	if c.status = holds; r.Degraded {
		permitDegraded.reach()
		require(c.localOnOutage && w.disturbed, "a caller is granted without a lease for no reason")
		return
	}
	c.ticket, c.entered = proc.last.Ticket, w.time
	if r.Leased {
		if proc.newTurn {
			proc.newTurn, proc.handoffs, proc.began = false, 0, w.time
		}
		for j := range w.callers {
			if other := &w.callers[j]; other.proc != c.proc {
				other.beforeTake = other.beforeTurn
			}
		}
	} else {
		permitByHandoff.reach()
		proc.handoffs++
		require(proc.handoffs <= handoffs && w.time-proc.began < turnLength, "the process keeps a permit beyond its turn")
	}
	ahead := w.count(func(other *permitCaller) bool { return w.relies(other) && (other.proc == c.proc || other.beforeTake) }) - 1
	require(ahead < c.limit || w.forgot, "a caller enters with as many as its limit ahead of it")
}

func (w *permitWorld) observeRefusal(c *permitCaller, e *Effect[int]) {
	require(c.status == waits, "a caller who does not wait is refused")
	switch err := e.Request.Err; {
	case errors.Is(err, errs.ErrBusy):
		require(c.try && c.crowded, "a caller is refused as busy with a permit free")
		if e.Releasing {
			permitBusyInStore.reach()
		}
	case errors.Is(err, errs.ErrUnavailable):
		require(!c.localOnOutage && w.disturbed, "a caller is refused for an outage that is not there")
	default:
		require(errors.Is(err, errGaveUp) || errors.Is(err, errRejected) || errors.Is(err, errs.ErrClosed), "a caller is refused for no reason")
	}
	c.status = gone
	c.await(e.Releasing)
}

func (w *permitWorld) observeLoss(c *permitCaller, why lease.Loss) {
	require(!c.told, "a loss is reported twice")
	c.told, c.toldAt = true, w.time
	t := w.storedTicket(c.ticket)
	switch why {
	case lease.HoldFor:
		require(c.revoked, "a holder is told of a loss that did not happen")
		if c.ticket != 0 {
			c.sparedUntil = w.time + 1 // at least until time passes
		}
	case lease.Closed:
		require(w.procs[c.proc].abandoned, "a holder is told of a loss that did not happen")
		if c.ticket != 0 {
			c.sparedUntil = w.time + 1
		}
	case lease.Gone:
		require(t == nil || w.forgot, "a holder is told of a loss that did not happen")
	case lease.Expired:
		require(w.spent.steps >= 3, "a holder is told of a loss that did not happen")
	}
}

// observeRequest holds the process to its side of core.PermitRequest.
func (w *permitWorld) observeRequest(m *message) {
	proc := &w.procs[m.proc]
	last := proc.last
	switch {
	case m.Ticket != last.Ticket:
		require(m.Ticket > last.Ticket && m.Held == 0 && m.Wanted > 0 && m.Turn > 0, "a ticket is used after its end, or begins with permits")
	case m.Permits == last:
		require(m.kind == permitRenewal, "a call repeats a version")
	default:
		require(!last.Removes() && m.Version > last.Version && m.Turn >= last.Turn, "a ticket is used after its end, or its version falls")
		require(m.Turn > last.Turn || m.Held+m.Wanted <= last.Held+last.Wanted, "a ticket asks for more without going to the end of the queue")
	}
	newTurn := m.Ticket != last.Ticket || m.Turn > last.Turn
	require(!newTurn || !proc.outage, "a store that is down is asked for a permit")
	proc.last, proc.newTurn = m.Permits, proc.newTurn || newTurn
	for i := range w.spent.callers {
		switch c := &w.callers[i]; {
		case c.proc == m.proc:
			c.awaitsCall = c.awaitsCall && m.kind != permitCall
		case newTurn:
			c.beforeTurn = c.counts()
		}
	}
}

// checkPromises follows every event.
func (w *permitWorld) checkPromises() {
	w.observeCrowds()
	highest := 0
	for _, roles := range [...][]role{w.roles, w.rivalRoles} {
		for _, r := range roles {
			highest = max(highest, r.limit)
		}
	}
	require(w.count(w.relies) <= highest || w.forgot, "more callers than the limit are inside")
	if w.numIn(0, holds) > 0 && w.numIn(1, holds) > 0 {
		permitsShared.reach()
	}
	for p := range w.procs {
		proc := &w.procs[p]
		require(proc.key.queue.NumHolders() == w.numIn(p, holds) && proc.key.queue.NumWaiters() == w.numIn(p, waits),
			"the queue has callers who have left, or lacks some")
		if proc.frozen {
			continue
		}
		w.checkHoldersCovered(p)
		if !proc.tickOwed && !w.calling(p) {
			w.checkBetweenCalls(p)
		}
	}
	if !w.disturbed && len(w.messages) == 0 && w.store.notices != noNotices {
		w.checkNoPermitIdle()
	}
}

// checkHoldersCovered requires the store to count each holder, unless that has been told to
// stop and had time to.
func (w *permitWorld) checkHoldersCovered(p int) {
	spared := func(c *permitCaller) bool { return c.status == holds && c.sparedUntil/timeStep == w.time/timeStep }
	covered := w.count(func(c *permitCaller) bool { return c.proc == p && (c.counts() || spared(c)) })
	if covered == 0 {
		return
	}
	last := w.procs[p].last
	t := w.storedTicket(last.Ticket)
	require(covered <= int(last.Held+last.Wanted), "a permit is given back under its holder")
	require(w.forgot || t != nil && covered <= int(t.Held+t.Wanted), "a rival can get a permit before its holder is told")
}

func (w *permitWorld) checkBetweenCalls(p int) {
	proc := &w.procs[p]
	require(w.count(func(c *permitCaller) bool { return c.proc == p && (c.status == waits && c.try || c.awaitsRelease) }) == 0,
		"a caller waits for an answer that has not been asked for")
	front := w.front(p)
	if down := proc.key.OutageAt(w.now(p)) != nil; down || front < 0 {
		require(front < 0 || w.numIn(p, holds) >= w.callers[front].limit, "a caller waits for a store that is known to be down")
	} else if w.numIn(p, holds) < w.callers[front].limit {
		require(proc.last.Wanted > 0 && proc.key.Next().TickAt <= w.time+leaseLength/3, "a waiter has no place in the store's queue")
	}

	// A ticket that nothing renews any more pins nothing for long.
	if w.count(func(c *permitCaller) bool { return c.proc == p && c.counts() }) == 0 || w.allows&(failedCalls|outages) != 0 && w.disturbed {
		return
	}
	entitled := w.count(func(c *permitCaller) bool {
		return c.proc == p && c.status == holds && (!c.told || w.time-c.toldAt < leaseLength)
	})
	if entitled < w.numIn(p, holds) {
		permitUnpinned.reach()
	}
	require(int(proc.last.Held+proc.last.Wanted) <= entitled+w.numIn(p, waits), "a ticket keeps a permit that no caller has a right to")
}

// checkNoPermitIdle comes when nothing has gone wrong, and nothing is on its way.
func (w *permitWorld) checkNoPermitIdle() {
	for p := range w.procs {
		if front := w.front(p); front >= 0 {
			// Behind a lower limit, the other process's waiters keep their places.
			inWay := w.numIn(0, holds) + w.numIn(1, holds)
			if other := w.front(1 - p); other >= 0 && w.callers[other].limit < w.callers[front].limit {
				inWay += w.numIn(1-p, waits)
			}
			require(inWay >= w.callers[front].limit, "a caller waits for a poll while a permit is free")
		}
	}
}

// checkToldOfLoss follows the store's word that a ticket is gone.
func (w *permitWorld) checkToldOfLoss(m *message) {
	ranOnIt := func(c *permitCaller) bool { return c.counts() && c.ticket == m.Ticket && c.entered <= m.sent }
	require(w.count(ranOnIt) == 0, "the store has lost a ticket, and its holder is not told")
}

// checkIdle comes before the key is retired.
func (w *permitWorld) checkIdle(p int) {
	require(w.count(func(c *permitCaller) bool { return c.proc == p && c.awaitsRelease }) == 0, "the key is idle while a caller waits for a Released")
	for _, t := range w.stored {
		pending := slices.ContainsFunc(w.messages, func(m message) bool { return m.kind == permitRemoval && m.Ticket == t.Ticket })
		require(t.proc != p || t.excused || pending || w.procs[p].abandoned, "a ticket is left in the store to expire")
	}
}
