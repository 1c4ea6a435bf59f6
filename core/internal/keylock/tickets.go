package keylock

import (
	"slices"
	"time"

	"github.com/tierlock/tierlock/core/internal/lease"
	"github.com/tierlock/tierlock/core/internal/rwqueue"
)

// A waitingTicket is the process's place in the store's queue for one mode. It
// belongs to the key, so it stays when the waiter that caused it gives up.
type waitingTicket struct {
	wanted   bool
	mode     rwqueue.Mode
	mayQueue bool // it has been sent with permission to wait
	queued   bool // the store has said that it waits
	recheck  bool // but perhaps only for a ticket that the process has released since
	late     bool // the last answer granted it, too late to trust
	noticed  bool // a notice came during a call, and has yet to be applied

	id           uint64        // zero until it is sent, so IDs are in the store's order
	due, backoff time.Duration // when to send it next, and the last pause
	confirmed    time.Duration // when the last answered call was sent
	staleEpoch   int64         // a notice with an epoch up to this is out of date
	noticedEpoch int64
	waitsFor     string // the holder in another process, as last heard
}

// aheadOf reports whether t is before other in the store's queue, or will be.
func (t *waitingTicket) aheadOf(other *waitingTicket) bool {
	return t.id != 0 && (other.id == 0 || t.id < other.id)
}

// A heldTicket is the ticket that the store has granted, if its id is not zero.
type heldTicket struct {
	id        uint64
	epoch     int64
	mode      rwqueue.Mode
	lost      bool
	fresh     bool // granted by the event that is being handled
	handoffs  int
	granted   time.Duration
	lease     lease.Lease
	waitedFor string // the holder in another process, if known
}

func (t *heldTicket) valid() bool { return t.id != 0 && !t.lost }

// A pendingRelease is a ticket that the process has given up, and the store may still have.
type pendingRelease[T any] struct {
	id     uint64
	waiter *Request[T] // that waits for the outcome, if any
	held   bool        // it was granted and used
	moved  bool        // its readers went on under a newer ticket
	again  bool        // an acquire may reach the store after this release does
}

// frontTicket returns the ticket for the first waiter's mode, or nil if nobody waits.
func (k *Key[T]) frontTicket() *waitingTicket {
	if r := k.queue.Front(); r != nil {
		return &k.waiting[r.Mode]
	}
	return nil
}

// busyInStore reports whether the store has told the first waiter to wait, and no
// release by this process may have let it in since.
func (k *Key[T]) busyInStore() bool {
	t := k.frontTicket()
	return t != nil && t.queued && !t.recheck && len(k.releases) == 0
}

// planTickets gives up the tickets that nobody needs, and makes those that the waiters do.
func (k *Key[T]) planTickets() {
	front := k.queue.Front()
	admitted := front != nil && k.queue.Admits(front.Mode)

	// Holders who have been told to stop keep their ticket until it expires, which
	// gives them time. But a new reader does not wait that out.
	if k.held.id != 0 && (k.covered == 0 || admitted && !k.needsRenewal()) {
		k.releaseHeld()
	}

	// A grant is of no use while a holder without a lease keeps the front waiting,
	// since there is no telling how long that lasts.
	useful := front != nil && k.outage() == nil && (admitted || k.held.valid())
	for i := range k.waiting {
		if t := &k.waiting[i]; t.wanted && (!useful || k.queue.NumWaitersIn(t.mode) == 0) {
			k.releaseWaiting(t)
		}
	}
	if !k.waitsForLease {
		k.leaseWaitStart = k.now.Time
	}
	if k.waitsForLease = useful && admitted; !useful {
		return
	}

	// A writer behind a writer has its place in the held ticket: it gets the key by
	// hand-off, or the process queues again as it releases.
	frontHasPlace := !admitted && k.held.mode == front.Mode
	if frontHasPlace && k.queue.NumWaitersIn(front.Mode) == k.queue.NumWaiters() {
		return
	}

	// A writer that has left must not keep the readers behind it out, through a
	// ticket that only later writers need.
	shared, exclusive := &k.waiting[rwqueue.Shared], &k.waiting[rwqueue.Exclusive]
	if front.Mode == rwqueue.Shared && exclusive.aheadOf(shared) {
		k.releaseWaiting(exclusive)
	}

	for mode := range rwqueue.Modes {
		needed := k.queue.NumWaitersIn(mode) > k.tryLockers[mode]
		if mode == front.Mode {
			needed = !frontHasPlace
		}
		if needed && !k.waiting[mode].wanted {
			k.waiting[mode] = waitingTicket{wanted: true, mode: mode, due: k.now.Time}
		}
	}
}

func (k *Key[T]) releaseHeld() {
	k.releases = append(k.releases, pendingRelease[T]{id: k.held.id, held: true})
	k.forgetHeld()
	k.pollNow() // so that one call can release and acquire
}

func (k *Key[T]) releaseWaiting(t *waitingTicket) {
	if t.id != 0 {
		k.releases = append(k.releases, pendingRelease[T]{id: t.id})
	}
	*t = waitingTicket{}
}

// pollNow makes the front's ticket due, and any of the process's own that it waits behind.
func (k *Key[T]) pollNow() {
	front := k.frontTicket()
	for i := range k.waiting {
		if t := &k.waiting[i]; front != nil && (t == front || t.aheadOf(front)) {
			t.due, t.recheck = k.now.Time, true
		}
	}
}

func (k *Key[T]) releaseIndex(id uint64) int {
	return slices.IndexFunc(k.releases, func(p pendingRelease[T]) bool { return p.id == id })
}

// awaitRelease has r told the outcome of releasing a ticket, if that is to be released.
func (k *Key[T]) awaitRelease(id uint64, r *Request[T]) bool {
	i := k.releaseIndex(id)
	if i >= 0 {
		k.releases[i].waiter = r
	}
	return i >= 0
}
