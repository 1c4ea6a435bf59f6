package keylock

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tierlock/tierlock/core/internal/errs"
	"github.com/tierlock/tierlock/core/internal/lease"
	"github.com/tierlock/tierlock/core/internal/rwqueue"
)

const (
	// A waiting ticket is sent again at growing intervals, which also keeps it alive.
	firstPoll         = time.Millisecond
	firstNotifiedPoll = 100 * time.Millisecond
	maxPoll           = time.Second
	// A ticket waits at least this long for each that is ahead of it, so that a long
	// queue makes hardly more calls than a short one. Without notices, a ticket that
	// overslept its turn would leave the key idle, so it waits much less.
	pollPerPlace         = time.Millisecond / 2
	notifiedPollPerPlace = 100 * time.Millisecond

	// keyOutage is how long a key counts as unavailable after a call for it failed
	// while the store answered others, as when one node of a cluster is down.
	keyOutage = 250 * time.Millisecond
)

// A Call releases a ticket, acquires one, or does both in that order.
type Call[T any] struct {
	Release  uint64 // zero if none
	Acquire  uint64 // zero if none
	Mode     rwqueue.Mode
	MayQueue bool
	Permits  Permits     // a semaphore's calls have only this, and For
	For      *Request[T] // the first waiter, if it acquires; for a semaphore, a holder if there is one
}

// An Answer is the outcome of a [Call].
type Answer struct {
	// Err matches errs.ErrUnavailable if trying later may help. After any error
	// the call may have been carried out, or may yet be.
	Err  error
	Sent time.Duration // no later than when the answered try was sent
	// Interrupted says that the driver ended a call that only acquires. Err is not
	// the store's fault then, and the ticket is sent again if it is still wanted.
	Interrupted bool
	Lost        bool // the released ticket, or a semaphore's, was gone already

	// These are as in core.AcquireResult, where Holder is Trace.
	Granted   bool
	Epoch     int64
	Notifies  bool
	AskWithin time.Duration
	Ahead     int
	Holder    string
}

// callState is how the key's calls are going. There is one at a time, so the store
// hears of the key's tickets in the order that they were made.
type callState struct {
	inFlight    bool
	releasing   bool   // it has the oldest pending release
	acquiring   uint64 // and this ticket, unless zero
	silent      bool   // no call has been answered since silentSince
	silentSince time.Duration
	failure     error
	failedUntil time.Duration
}

// OutageAt returns an error that matches errs.ErrUnavailable if the store is known
// to be down, for all keys or for this one.
func (k *Key[T]) OutageAt(now Now) error {
	if now.Time < k.calls.failedUntil {
		return k.calls.failure
	}
	return now.Outage
}

func (k *Key[T]) outage() error { return k.OutageAt(k.now) }

// dueTicket returns a waiting ticket that should be sent now, or nil. The front's comes
// first, so that new tickets reach the store in the order of their waiters.
func (k *Key[T]) dueTicket() *waitingTicket {
	for _, t := range [...]*waitingTicket{k.frontTicket(), &k.waiting[rwqueue.Shared], &k.waiting[rwqueue.Exclusive]} {
		if t != nil && t.wanted && t.due <= k.now.Time {
			return t
		}
	}
	return nil
}

// StartCall returns the call that [Key.Next] said is due. [Key.Answered] must follow.
func (k *Key[T]) StartCall() (c Call[T]) {
	calls := &k.calls
	if calls.inFlight = true; !calls.silent {
		calls.silent, calls.silentSince = true, k.now.Time
	}
	if k.semaphore != nil {
		return k.startPermitCall()
	}
	if calls.releasing = len(k.releases) > 0; calls.releasing {
		c.Release = k.releases[0].id
		if len(k.releases) > 1 || !k.config.Yields {
			return c
		}
	}
	if t := k.dueTicket(); t != nil {
		if t.id == 0 {
			t.id = k.config.NewTicket()
		}
		t.mayQueue = t.mayQueue || k.queue.NumWaitersIn(t.mode) > k.tryLockers[t.mode]
		c.Acquire, c.Mode, c.MayQueue, c.For = t.id, t.mode, t.mayQueue, k.queue.Front()
		calls.acquiring = t.id
	}
	return c
}

// Answered takes in the outcome of the call in flight.
func (k *Key[T]) Answered(a *Answer, now Now) {
	k.begin(now)
	calls := &k.calls
	releasing, t := calls.releasing, k.waitingTicket(calls.acquiring)
	calls.inFlight, calls.releasing, calls.acquiring = false, false, 0
	calls.silent = calls.silent && a.Err != nil

	if k.semaphore != nil {
		k.permitsAnswered(a)
	}
	if releasing {
		if a.Err == nil && a.Lost {
			k.released(errs.ErrLost)
		} else {
			k.released(a.Err)
		}
		k.pollNow() // the front may have been waiting for that very ticket
	}
	switch {
	case t == nil: // there was none, or it has been given up since
	case a.Interrupted:
		k.applyNotice(t)
	case a.Err != nil:
		k.fail(a.Err)
	default:
		k.acquired(t, a)
		k.applyNotice(t)
	}
	k.advance()
}

func (k *Key[T]) waitingTicket(id uint64) *waitingTicket {
	for i := range k.waiting {
		if t := &k.waiting[i]; t.id == id && id != 0 {
			return t
		}
	}
	return nil
}

// released takes in the outcome of the oldest pending release.
func (k *Key[T]) released(err error) {
	p := k.releases[0]
	k.releases = slices.Delete(k.releases, 0, 1)
	if p.moved && errors.Is(err, errs.ErrLost) {
		// The older ticket had vanished, so a writer may have come in between.
		k.loseUpTo(p.id, lease.Gone)
	}
	if p.again || errors.Is(err, errs.ErrUnavailable) {
		k.emit(Effect[T]{Kind: ReleaseLater, Ticket: p.id})
	}
	if p.waiter != nil {
		k.emit(Effect[T]{Kind: Released, Request: p.waiter, Err: err})
	}
}

// deferReleases leaves a store that is down alone, unless Unlock is waiting to hear.
func (k *Key[T]) deferReleases() {
	for !k.calls.inFlight && len(k.releases) > 0 && k.outage() != nil {
		if p := &k.releases[0]; p.held && p.waiter != nil {
			return
		}
		k.released(k.outage())
	}
}

// acquired takes in the store's answer about t.
func (k *Key[T]) acquired(t *waitingTicket, a *Answer) {
	now := k.now.Time
	t.confirmed = a.Sent
	// A ticket that is granted at once waited for nobody. An answer to wait may be older than a notice.
	if a.Holder != "" && (a.Granted && t.queued || !a.Granted && t.noticedEpoch <= a.Epoch) {
		t.waitsFor = a.Holder
	}
	switch {
	case a.Granted:
		if k.accept(t, a.Epoch) {
			return
		}
		if t.late {
			k.fail(errs.TooSlow(time.Duration(k.config.Lease)))
		}
		t.late, t.due = true, now
	case !t.mayQueue:
		// The store has not kept it. The answer is only for those who were there
		// before the call, since the key may have come free after it.
		k.refuseIf(errs.ErrBusy, func(r *Request[T]) bool { return r.Try && r.Mode == t.mode && r.Arrived <= a.Sent })
		if t.noticed { // an earlier try has reached the store, perhaps after this one
			k.releaseWaiting(t)
		}
		*t = waitingTicket{}
	default:
		t.queued, t.recheck, t.late, t.staleEpoch = true, false, false, a.Epoch
		t.due = now + k.pollPause(t, a)
	}
}

// pollPause returns how long to wait before sending t again.
func (k *Key[T]) pollPause(t *waitingTicket, a *Answer) time.Duration {
	perPlace := pollPerPlace
	if a.Notifies {
		t.backoff, perPlace = max(firstNotifiedPoll, min(2*t.backoff, maxPoll)), notifiedPollPerPlace
	} else {
		t.backoff = max(firstPoll, min(t.backoff+t.backoff/4, maxPoll))
	}
	length, took := k.config.Lease, k.now.Time-a.Sent
	near := min(t.backoff, min(maxPoll, length.RenewalInterval())-took)
	far := min(time.Duration(a.Ahead)*perPlace, length.LongestPoll()-took)
	pause := max(0, near, far)
	pause -= k.config.Jitter(pause / 8)
	if a.AskWithin > 0 {
		return min(pause, a.AskWithin)
	}
	return pause
}

// Noticed takes in a notice that a ticket may have been granted, with the grant's
// epoch unless that is zero. It reports whether k knows the ticket. If it does not,
// the driver must release the ticket.
func (k *Key[T]) Noticed(id uint64, epoch int64, holder string, now Now) (known bool) {
	k.begin(now)
	t, release := k.waitingTicket(id), k.releaseIndex(id)
	known = t != nil || release >= 0 || id == k.held.id
	if release == 0 && k.calls.releasing {
		k.releases[0].again = true
	}
	if t != nil {
		t.noticed, t.noticedEpoch = true, max(t.noticedEpoch, epoch)
		if holder != "" {
			t.waitsFor = holder
		}
		k.applyNotice(t)
	}
	k.advance()
	return known
}

// MissedNotices says that notices may have been lost, so each ticket is sent again.
func (k *Key[T]) MissedNotices(now Now) {
	k.begin(now)
	switch s := k.semaphore; {
	case s == nil:
		for i := range k.waiting {
			t := &k.waiting[i]
			t.noticed = t.id != 0
			k.applyNotice(t)
		}
	case s.wanted > 0:
		s.due = now.Time
	}
	k.advance()
}

// applyNotice acts on the notices about t. They wait for a call about it that is in
// flight, whose answer may show them to be out of date.
func (k *Key[T]) applyNotice(t *waitingTicket) {
	if !t.noticed || t.id == k.calls.acquiring {
		return
	}
	epoch := t.noticedEpoch
	t.noticed, t.noticedEpoch, t.due = false, 0, k.now.Time
	if t.queued && epoch > t.staleEpoch {
		k.accept(t, epoch)
	}
}

// accept takes in the grant of t. It reports false if too little of the lease is
// left to trust, so that the store must confirm it first.
func (k *Key[T]) accept(t *waitingTicket, epoch int64) bool {
	if epoch <= 0 || epoch >= 1<<(63-handoffBits) {
		k.fail(fmt.Errorf("tierlock: the store granted epoch %d, which makes no token: %w", epoch, errors.ErrUnsupported))
		return true
	}
	granted := k.config.Lease.Start(t.confirmed)
	if !granted.Usable(k.now.Time) {
		return false
	}
	if k.held.valid() && !rwqueue.Compatible(k.held.mode, t.mode) {
		// The store could grant this only if it has forgotten the held ticket.
		k.loseLease(lease.Gone)
	}
	if t != k.frontTicket() || !k.queue.Admits(t.mode) {
		// Its waiters may not overtake the front, so they queue again.
		k.releaseWaiting(t)
		return true
	}
	if k.held.id != 0 {
		k.moveReaders()
	}
	k.held = heldTicket{
		id: t.id, epoch: epoch, mode: t.mode, fresh: true, granted: k.now.Time, lease: granted, waitedFor: t.waitsFor,
	}
	*t, k.waitsForLease = waitingTicket{}, false
	return true
}

// fail answers the waiters after the store failed to.
func (k *Key[T]) fail(err error) {
	if !errors.Is(err, errs.ErrUnavailable) {
		k.refuseIf(err, func(*Request[T]) bool { return true })
		return
	}
	if k.now.Outage == nil {
		k.calls.failure, k.calls.failedUntil = err, k.now.Time+keyOutage
	}
	k.refuseIfLeaseNeeded(err)
}
