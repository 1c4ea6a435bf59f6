package keylock

import (
	"time"

	"github.com/tierlock/tierlock/core/internal/errs"
	"github.com/tierlock/tierlock/core/internal/rwqueue"
)

// Nothing in this file changes a Key.

// Queue returns the key's holders and waiters, for reading only. Nested requests are
// in the queues of their outer holders.
func (k *Key[T]) Queue() *rwqueue.Queue[Request[T]] { return &k.queue }

// EachWaiter calls visit for every waiter, nested or not.
func (k *Key[T]) EachWaiter(visit func(*Request[T])) { eachWaiter(&k.queue, visit) }

func eachWaiter[T any](q *rwqueue.Queue[Request[T]], visit func(*Request[T])) {
	for r := range q.Waiters() {
		visit(r)
	}
	for r := range q.Holders() {
		if r.inner != nil {
			eachWaiter(r.inner, visit)
		}
	}
}

// Calling reports whether a call is in flight.
func (k *Key[T]) Calling() bool { return k.calls.inFlight }

// QueuedInStore reports whether the store has told the first waiter to wait.
func (k *Key[T]) QueuedInStore() bool {
	t := k.frontTicket()
	return t != nil && t.queued
}

// AwaitsOnlyStore reports whether r is waiting only to hear from the store, with nobody
// known to be in its way.
func (k *Key[T]) AwaitsOnlyStore(r *Request[T]) bool {
	return k.queue.Front() == r && r.fits(&k.queue) && !k.QueuedInStore()
}

// BusySince returns when the oldest holder here got the key or, if there is none,
// when the process began to wait for another. It reports false if neither is so.
func (k *Key[T]) BusySince() (time.Duration, bool) {
	if r := k.queue.OldestHolder(); r != nil {
		return r.Decided, true
	}
	return k.leaseWaitStart, k.QueuedInStore()
}

// StoreFault says why the store, and not a holder, is to blame for r's wait so far,
// or returns nil. r need not be in the queue, if somebody there waits on its behalf.
func (k *Key[T]) StoreFault(r *Request[T], now Now) error {
	switch {
	case r.Outer != nil:
		return nil
	case !r.AllowDegraded && k.OutageAt(now) != nil:
		return k.OutageAt(now)
	}
	since := r.Arrived
	if front := k.queue.Front(); front != nil {
		since = max(since, front.Arrived)
	}
	if c := &k.calls; c.silent && c.silentSince <= since && now.Time-c.silentSince >= errs.MinSilence &&
		!k.QueuedInStore() && r.fits(&k.queue) {
		return errs.ErrSilent
	}
	return nil
}
