//go:build !race

package keylock

import (
	"slices"

	"github.com/tierlock/tierlock/core/internal/rwqueue"
)

// This file has what must be true of every state.

// A violation is a broken promise. It travels as a panic, to be caught by the search.
type violation string

func require(ok bool, otherwise violation) {
	if !ok {
		panic(otherwise)
	}
}

// checkPromises follows every event. had is the machine's waiting tickets before it.
func (w *world) checkPromises(had [rwqueue.Modes]uint64) {
	w.checkLocalQueue()
	w.checkStoredTickets()
	for mode := range rwqueue.Modes {
		w.checkPlaceKept(mode, had[mode])
	}
	if !w.frozen {
		w.checkHoldersCovered()
	}
	if w.tickOwed {
		return
	}
	if front := w.front(nobody); front != nobody && w.outage {
		require(w.blocked(front), "a caller waits for a store that is known to be down")
	}
	if w.call.phase == noCall {
		w.checkTicketsNeeded()
		w.checkPlaces()
		w.checkReadersFirst()
	}
}

// checkLocalQueue compares the machine's callers with the model's.
func (w *world) checkLocalQueue() {
	holders, waiters := 0, 0
	for i := range w.spent.callers {
		c, r := &w.callers[i], &w.requests[i]
		require(r.Waiting() == (c.status == waits) && r.Holding() == (c.status == holds), "a request changed with no effect to say so")
		switch {
		case c.outer != nobody:
			require(w.front(c.outer) != i || w.blocked(i), "a caller waits to re-enter with nobody in its way")
			require(c.status != holds || c.told || !w.callers[c.outer].told, "a holder was told to stop, but not a caller inside it")
		case c.status == waits:
			waiters++
		case w.occupies(i):
			holders++
		}
		if c.status == waits && c.try {
			require(!w.blocked(i) && w.call.phase != noCall, "a TryLock waits for more than the store's answer")
		}
	}
	require(w.key.queue.NumHolders() == holders && w.key.queue.NumWaiters() == waiters, "the queue has callers who have left, or lacks some")
}

// checkHoldersCovered requires a granted ticket for each holder who has a lease and has
// not been told to stop. While the store has that, it grants the rival nothing in conflict.
func (w *world) checkHoldersCovered() {
	for i := range w.spent.callers {
		c := &w.callers[i]
		if c.cover == 0 || !w.active(i) {
			continue
		}
		t, stored := w.openTicket(c.cover), w.storedTicket(c.cover)
		require(t != nil, "a holder runs on a ticket that was given up")
		require(stored != nil && stored.epoch != 0 || t.fate == forgotten, "the rival can be granted the key before the holder is told")
		expiry := t.confirmed + trustedLease
		require(w.time < expiry && w.key.Next().TickAt <= expiry, "a holder would not be told when its lease runs out")
	}
}

// checkToldOfLoss follows the store's word that a ticket is gone.
func (w *world) checkToldOfLoss(id uint64) {
	for i, c := range w.callers[:w.spent.callers] {
		ranOnIt := c.first == id || c.cover == id
		require(!ranOnIt || !w.active(i), "the store has lost a ticket, and its holder is not told")
	}
}

// checkStoredTickets requires that somebody will release each ticket in the store.
func (w *world) checkStoredTickets() {
	for _, t := range w.stored {
		require(t.id == rivalID || t.excused || w.openTicket(t.id) != nil || slices.Contains(w.later, t.id) ||
			slices.ContainsFunc(w.notices, func(n notice) bool { return n.id == t.id }),
			"a ticket is left in the store to expire")
	}
}

// checkTicketsNeeded requires, between calls, a holder or a waiter for each open ticket.
func (w *world) checkTicketsNeeded() {
	for _, t := range w.open {
		needed := false
		for i, c := range w.callers[:w.spent.callers] {
			needed = needed || c.cover == t.id && w.occupies(i)
		}
		if w.key.waitingTicket(t.id) != nil {
			needed = w.waitsIn(t.mode)
			require(w.key.Next().TickAt <= t.confirmed+leaseLength/3, "a waiting ticket would not be sent again in time")
		}
		require(needed, "the process keeps a ticket that no holder or waiter has a right to")
	}
}

// waitsIn reports whether a caller in this mode is prepared to wait for the rival.
func (w *world) waitsIn(mode rwqueue.Mode) bool {
	return slices.ContainsFunc(w.callers[:w.spent.callers], func(c caller) bool {
		return c.status == waits && c.outer == nobody && c.mode == mode && !c.try
	})
}

// mayStayOut reports whether the process may do without places in the store's queue:
// the store is down, or the first waiter is behind holders of whom none has a lease.
func (w *world) mayStayOut() bool {
	if w.down() {
		return true
	}
	for i, c := range w.callers[:w.spent.callers] {
		if c.cover != 0 && w.occupies(i) && (w.active(i) || c.cover == w.key.held.id && !w.leaseLost(i)) {
			return false
		}
	}
	return w.blocked(w.front(nobody))
}

// checkPlaces requires, between calls, a ticket in the store for each mode that has a
// waiter. For a writer at the front who is behind a writer, the held ticket will do.
func (w *world) checkPlaces() {
	for mode := range rwqueue.Modes {
		switch t := w.openTicket(w.key.waiting[mode].id); {
		case !w.waitsIn(mode):
		case t != nil:
			require(w.storeIndex(t.id) >= 0 || t.fate != kept, "a waiter's ticket is not in the store")
		case w.mayStayOut():
			noPlaceWithoutLease.reach()
		default:
			placeInHeldTicket.reach()
			require(mode == rwqueue.Exclusive && w.callers[w.front(nobody)].mode == mode && w.key.held.id != 0 && w.key.held.mode == mode,
				"a mode has a waiter but no place in the store's queue")
		}
	}
}

// checkReadersFirst requires, between calls, that a reader at the front has not queued
// behind the ticket of writers who came after it.
func (w *world) checkReadersFirst() {
	if front := w.front(nobody); front != nobody && w.callers[front].mode == rwqueue.Shared {
		exclusive := w.key.waiting[rwqueue.Exclusive].id
		require(exclusive == 0 || exclusive > w.key.waiting[rwqueue.Shared].id, "a reader queues behind a later writer")
	}
}

// checkPlaceKept requires a reason for giving up a place that a waiter could still use.
func (w *world) checkPlaceKept(mode rwqueue.Mode, had uint64) {
	if had == 0 || had == w.key.waiting[mode].id || had == w.key.held.id || !w.waitsIn(mode) || w.mayStayOut() {
		return
	}
	t, stored, front := w.openTicket(had), w.storedTicket(had), w.front(nobody)
	switch {
	case t == nil || t.fate != kept: // it was no place any more
	case stored != nil && stored.epoch != 0 && (w.callers[front].mode != mode || w.blocked(front)):
		// Its turn came before its waiters' did. To keep it would shut the rival out.
		placeCameEarly.reach()
	default:
		// Readers who came first must not wait behind it.
		placeAheadOfReaders.reach()
		shared := w.key.waiting[rwqueue.Shared].id
		require(mode == rwqueue.Exclusive && w.callers[front].mode == rwqueue.Shared && (shared == 0 || shared > had),
			"a waiter loses its place in the store's queue")
	}
}

// checkIdle comes before the key is retired.
func (w *world) checkIdle() {
	require(len(w.open) == 0 && w.call.phase == noCall, "the key is idle with a ticket that is not released")
	for i := range w.spent.callers {
		require(!w.present(i), "the key is idle while a caller holds it, or waits for it or for a Released")
	}
}

// present reports whether the machine has anything more to do with i.
func (w *world) present(i int) bool {
	return w.callers[i].status == waits || w.callers[i].awaitsRelease || w.occupies(i)
}

// finished reports whether nothing is left of the callers who have come so far.
func (w *world) finished() bool { return w.key.Next().Idle && len(w.stored) == 0 }

// checkMustWait comes when nothing but the passing of time can help. Unless something
// has gone wrong, that is only so in a store which does not say when the rival has left.
func (w *world) checkMustWait() {
	if front := w.front(nobody); front != nobody && w.spent.faults == 0 {
		require(w.store.notices == noNotices && w.callers[front].blocked, "a caller waits for a poll with nobody in its way")
	}
}
