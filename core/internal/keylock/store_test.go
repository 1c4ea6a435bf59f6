//go:build !race

package keylock

import (
	"slices"
	"time"

	"github.com/tierlock/tierlock/core/internal/rwqueue"
)

// This file is the store: one key's queue of tickets, as core.Session describes it.

// rivalID is the ticket of the other process, which never lets it expire.
const rivalID = 0

type storedTicket struct {
	id      uint64
	mode    rwqueue.Mode
	epoch   int64 // zero while it waits
	expires time.Duration
	stray   bool // a call made it after its caller had given up
	excused bool // the process cannot or must not release it
}

type notice struct {
	id    uint64
	epoch int64
}

func (w *world) storeIndex(id uint64) int {
	return slices.IndexFunc(w.stored, func(t storedTicket) bool { return t.id == id })
}

func (w *world) storedTicket(id uint64) *storedTicket {
	if i := w.storeIndex(id); i >= 0 {
		return &w.stored[i]
	}
	return nil
}

// storeCall carries out a call, and returns the answer.
func (w *world) storeCall(c Call[int], stray bool) (a Answer) {
	if c.Release != 0 {
		a.Lost = !w.storeRelease(c.Release)
	}
	if c.Acquire == 0 {
		return a
	}
	if w.storeIndex(c.Acquire) < 0 {
		w.stored = append(w.stored, storedTicket{id: c.Acquire, mode: c.Mode, stray: stray})
	}
	w.storeGrant(c.Acquire)
	t := w.storedTicket(c.Acquire)
	t.expires = w.time + leaseLength
	if a.Granted, a.Epoch = t.epoch != 0, t.epoch; !a.Granted {
		a.Epoch, a.Notifies = w.epoch, w.store.notices != noNotices
		if !c.MayQueue {
			w.storeDrop(c.Acquire, dropped)
		}
	}
	return a
}

// storeRelease reports whether the ticket was there.
func (w *world) storeRelease(id uint64) bool {
	i := w.storeIndex(id)
	if i >= 0 {
		w.stored = slices.Delete(w.stored, i, i+1)
		w.storeGrant(rivalID)
	}
	return i >= 0
}

// storeRenew reports whether the grant was there.
func (w *world) storeRenew(id uint64, epoch int64) bool {
	t := w.storedTicket(id)
	if t == nil || t.epoch != epoch {
		return false
	}
	t.expires = w.time + leaseLength
	return true
}

// storeGrant grants each ticket whose turn has come. The one that is asking needs no notice.
func (w *world) storeGrant(asking uint64) {
	for i := range w.stored {
		t := &w.stored[i]
		if slices.ContainsFunc(w.stored[:i], func(ahead storedTicket) bool { return conflict(ahead.mode, t.mode) }) {
			return
		}
		if t.epoch != 0 {
			continue
		}
		w.epoch++
		switch t.epoch = w.epoch; {
		case t.id == rivalID:
			w.rivalEpoch = t.epoch
		case t.id == asking:
		case w.store.notices == noticesWithEpochs:
			w.notices = append(w.notices, notice{t.id, t.epoch})
		case w.store.notices == bareNotices:
			w.notices = append(w.notices, notice{t.id, 0})
		}
	}
}

// storeDrop removes a ticket that nobody has released.
func (w *world) storeDrop(id uint64, why fate) {
	if t := w.openTicket(id); t != nil {
		t.fate = max(t.fate, why)
	}
	w.storeRelease(id)
}

func (w *world) storeExpire() {
	for i := len(w.stored) - 1; i >= 0; i-- {
		if t := w.stored[i]; t.id != rivalID && t.expires <= w.time {
			w.storeDrop(t.id, dropped)
		}
	}
}

// storeForget empties the queue, as a restart does. Epochs go on rising.
func (w *world) storeForget() {
	for len(w.stored) > 0 {
		w.storeDrop(w.stored[len(w.stored)-1].id, forgotten)
	}
}
