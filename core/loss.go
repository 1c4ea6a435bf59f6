package core

import (
	"log/slog"
	"time"
)

// A loss says why a holder was told to stop.
type loss string

const (
	lossExpired loss = "expired"  // no renewal was answered in time
	lossGone    loss = "gone"     // the store no longer has the ticket
	lossHoldFor loss = "hold_for" // HoldFor ran out
	lossClosed  loss = "closed"   // Close could wait no longer
)

// checkLeaseLocked notices a lease that has run out, in case the keeper is late,
// as after the process was frozen.
func (e *entry) checkLeaseLocked(now time.Duration) {
	if e.held.id != 0 && !e.held.lost && now >= e.untilLocked() {
		e.lapseLocked(lossExpired, now)
	}
}

// lapseLocked tells everyone whom the lease covers that it is gone. They keep
// their places until they unlock, and the ticket is not released before that.
func (e *entry) lapseLocked(why loss, now time.Duration) {
	e.held.lost = true
	e.loseSinceLocked(never, why, now)
}

// loseSinceLocked tells the holders who have counted on a lease since before t.
func (e *entry) loseSinceLocked(t time.Duration, why loss, now time.Duration) {
	for h := range e.root.holders.all() {
		if !h.degraded && h.decided < t {
			e.loseLocked(h, why, now)
		}
	}
}

// loseLocked tells h's guard, and everyone nested in it.
func (e *entry) loseLocked(h *hold, why loss, now time.Duration) {
	if h.state == holding && h.guard.lose(why) {
		l := e.locker
		l.tasks.Go(func() { l.reportLoss(h, why) }) // a logger may be slow
	}
	if h.inner == nil {
		return
	}
	for waiter := range h.inner.queue.all() {
		e.refuseLocked(waiter, ErrLost, now)
	}
	for nested := range h.inner.holders.all() {
		e.loseLocked(nested, why, now)
	}
}

func (l *Locker) reportLoss(h *hold, why loss) {
	l.metrics.lostLease(h.guard.name, why)
	l.log(slog.LevelWarn, "tierlock: lease lost while the key was held",
		l.keyAttr(h.key), slog.String("name", h.guard.name), slog.String("reason", string(why)))
}
