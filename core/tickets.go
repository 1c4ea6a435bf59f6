package core

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"
)

// A waiting ticket is asked about at growing intervals, which also keeps it alive.
const (
	firstPoll         = time.Millisecond
	firstNotifiedPoll = 100 * time.Millisecond
	maxPoll           = time.Second
)

// A request is a ticket that the process wants granted. It belongs to the key, not
// to a waiter, so it keeps its place when the waiter that caused it gives up.
type request struct {
	id     uint64 // zero if there is none
	shared bool
	sent   bool // the store may have it
	queue  bool // it was sent with leave to wait
	queued bool // the store has said that it waits
	late   bool // the last answer granted it, too late to trust

	due, backoff time.Duration // when to ask again, and the last pause
	confirmed    time.Duration // when the last answered call was sent
	floor        int64         // a notice with an epoch up to this is stale
	noticed      bool          // a notice came, and has yet to be acted on
	epoch        int64         // the highest in those notices
}

// A drop is a ticket that the process must release.
type drop struct {
	id     uint64
	trace  string
	answer chan error    // for a caller who waits, if one does
	moved  time.Duration // when its readers moved to a newer ticket, if they did
	again  bool          // it may have reached the store after its release did
}

func (e *entry) dropHeldLocked() {
	e.drops = append(e.drops, drop{id: e.held.id, trace: e.blame.lastTrace()})
	e.held = lease{}
}

func (e *entry) dropAskedLocked() {
	if e.asked.sent {
		e.drops = append(e.drops, drop{id: e.asked.id})
	}
	e.asked = request{}
}

func (e *entry) dropIndexLocked(id uint64) int {
	return slices.IndexFunc(e.drops, func(d drop) bool { return d.id == id })
}

// watchDropLocked returns a channel for the store's answer to the release of a
// ticket, or nil if that ticket is not to be released. It is also nil if the store
// is known to be down at the time unless; pass never to have it tried regardless.
func (e *entry) watchDropLocked(id uint64, unless time.Duration) <-chan error {
	i := e.dropIndexLocked(id)
	if i < 0 || unless != never && e.outageLocked(unless) != nil {
		return nil
	}
	e.drops[i].answer = make(chan error, 1)
	return e.drops[i].answer
}

// releasedLocked takes in the outcome of releasing the oldest drop.
func (e *entry) releasedLocked(err error, now time.Duration) {
	d := e.drops[0]
	e.drops = slices.Delete(e.drops, 0, 1)
	if d.answer != nil {
		d.answer <- err
	}
	if d.again || errors.Is(err, ErrUnavailable) {
		e.locker.locks.releaseLater(Ticket{e.key, d.id})
	}
	if d.moved != 0 && errors.Is(err, ErrLost) {
		// The older ticket had vanished, so a writer may have come in between.
		e.loseSinceLocked(d.moved, lossGone, now)
	}
}

// answeredLocked takes in the store's answer about the asked ticket. The call that
// got it was sent at the given time.
func (e *entry) answeredLocked(res AcquireResult, sent, now time.Duration) {
	asked, l := &e.asked, e.locker
	asked.confirmed = sent
	if res.Trace != "" && (!res.Granted || asked.queued) { // or else it waited for nobody
		e.remoteTrace = res.Trace
	}
	switch {
	case res.Granted:
		if e.acceptLocked(res.Epoch, now) {
			return
		}
		if asked.late {
			e.failLocked(l.tooSlow(), now)
		}
		asked.late, asked.due = true, now
	case !asked.queue:
		// This answers only those who were there before the question.
		e.contendedLocked()
		busy := e.retryLocked(ErrBusy, now)
		e.refuseAllLocked(now, func(h *hold) error {
			if h.guard.try && h.arrived <= sent {
				return busy
			}
			return nil
		})
		*asked = request{}
	default:
		asked.queued, asked.late, asked.floor = true, false, res.Epoch
		asked.due = now + asked.pause(res, min(maxPoll, l.renewal())-(now-sent))
	}
}

// pause returns how long to wait before asking again, up to limit.
func (r *request) pause(res AcquireResult, limit time.Duration) time.Duration {
	if res.Notifies {
		r.backoff = max(firstNotifiedPoll, min(2*r.backoff, maxPoll))
	} else {
		r.backoff = max(firstPoll, min(r.backoff+r.backoff/4, maxPoll))
	}
	pause := max(0, min(r.backoff, limit))
	pause -= rand.N(pause/4 + 1)
	if res.AskWithin > 0 {
		return min(pause, res.AskWithin)
	}
	return pause
}

// heedLocked acts on the notices that have come about the asked ticket. They wait
// for any call in flight, whose answer may show them to be stale.
func (e *entry) heedLocked(now time.Duration) {
	asked := &e.asked
	if !asked.noticed || e.calling {
		return
	}
	epoch := asked.epoch
	asked.noticed, asked.epoch, asked.due = false, 0, now
	if asked.queued && epoch > asked.floor {
		e.acceptLocked(epoch, now)
	}
}

// acceptLocked turns the asked ticket into the held one. It reports false if too
// little of the lease is left to trust, and the store must confirm it first.
func (e *entry) acceptLocked(epoch int64, now time.Duration) bool {
	asked, l := &e.asked, e.locker
	if epoch <= 0 || epoch >= 1<<(63-handoffBits) {
		e.failLocked(fmt.Errorf("tierlock: the store granted epoch %d, which makes no token: %w", epoch, errors.ErrUnsupported), now)
		return true
	}
	if asked.confirmed+l.trusted()-now < l.renewal() {
		return false
	}
	e.checkLeaseLocked(now)
	if e.held.id != 0 {
		if !asked.shared {
			// A writer was granted past this process's readers, so the store has
			// forgotten them. It still has to wait here until they unlock.
			e.lapseLocked(lossGone, now)
			e.dropAskedLocked()
			return true
		}
		e.drops = append(e.drops, drop{id: e.held.id, moved: now})
	}
	if asked.queued && e.remoteTrace != "" {
		e.recordRemoteLocked(now)
	}
	e.held = lease{
		id: asked.id, epoch: epoch, shared: asked.shared, fresh: true,
		granted: now, confirmed: asked.confirmed, renewAt: asked.confirmed + l.renewal(),
	}
	*asked = request{}
	return true
}

// notify is the Notify of the lock store's session.
func (l *Locker) notify(n Notice) {
	heed := func(e *entry, now time.Duration) {
		e.asked.noticed, e.asked.epoch = true, max(e.asked.epoch, n.Epoch)
		e.heedLocked(now)
		e.proceedLocked(now)
	}
	if n.Ticket == (Ticket{}) {
		n.Epoch = 0
		l.table.each(func(e *entry, now time.Duration) {
			if e.asked.sent {
				heed(e, now)
			}
		})
		return
	}
	known := false
	l.table.with(n.Ticket.Key, func(e *entry, now time.Duration) {
		id, dropped := n.Ticket.ID, e.dropIndexLocked(n.Ticket.ID)
		known = id == e.asked.id || id == e.held.id || dropped >= 0
		if dropped == 0 && e.calling {
			e.drops[0].again = true
		}
		if id == e.asked.id && id != 0 {
			if n.Trace != "" {
				e.remoteTrace = n.Trace
			}
			heed(e, now)
		}
	})
	// Once Close has cut holders off, an unknown ticket may be one of theirs.
	if !known && !l.abandoned.Load() {
		l.locks.releaseLater(n.Ticket)
	}
}
