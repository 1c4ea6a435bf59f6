package keylock

import (
	"errors"
	"time"

	"github.com/tierlock/tierlock/core/internal/errs"
	"github.com/tierlock/tierlock/core/internal/lease"
	"github.com/tierlock/tierlock/core/internal/rwqueue"
)

// A Request is one caller's use of the key, from its arrival to its unlock.
type Request[T any] struct {
	// The driver sets these before Arrive.
	Caller        T
	Outer         *Request[T] // the holder that it re-enters, if any
	Mode          rwqueue.Mode
	Try           bool // it waits for the store's answer, but for no unlock
	AllowDegraded bool // in an outage it may hold the key without a lease
	// Limit, unless zero, makes it a permit: it is shared, but with fewer than this many.
	// Either all of a key's requests have one or none has, and a permit is never nested.
	Limit int32

	// These are final once it is granted or refused.
	Degraded         bool
	Leased           bool  // it waited for the store, and not only in this process
	Depth            int32 // waiters that were ahead of it
	Token            int64
	Err              error
	Arrived, Decided time.Duration
	LeaseWaitStart   time.Duration // if Leased

	state  state
	lost   bool   // it has been told to stop
	ticket uint64 // that it was granted under, while a held ticket covers it
	node   rwqueue.Node[Request[T]]
	inner  *rwqueue.Queue[Request[T]] // of those that re-enter it; made on demand
}

type state uint8

const (
	absent   state = iota // not yet arrived, refused, or wholly unlocked
	waiting               // among its queue's waiters
	holding               // among its queue's holders
	draining              // unlocked, and among the holders until its nested requests end
)

// Waiting reports whether r has arrived, and is neither granted nor refused.
func (r *Request[T]) Waiting() bool { return r.state == waiting }

// Holding reports whether r is granted, and has not been unlocked.
func (r *Request[T]) Holding() bool { return r.state == holding }

// fits reports whether the holders in q leave room for r.
func (r *Request[T]) fits(q *rwqueue.Queue[Request[T]]) bool {
	return q.Admits(r.Mode) && (r.Limit == 0 || q.NumHolders() < int(r.Limit))
}

var errNeedsLease = errs.Outage(errors.New("the key is held without a lease, and only a call with LocalOnOutage may re-enter it"))

// Arrive queues r, or refuses it at once.
func (k *Key[T]) Arrive(r *Request[T], now Now) {
	k.begin(now)
	if r.Outer != nil && r.Outer.inner == nil {
		r.Outer.inner = new(rwqueue.Queue[Request[T]])
	}
	if r.Limit > 0 && k.semaphore == nil {
		k.semaphore = &semaphore[T]{due: lease.Never}
	}
	q := k.QueueOf(r)
	r.Arrived, r.Depth = now.Time, int32(q.NumWaiters())
	if err := k.refusalOnArrival(r); err != nil {
		k.decideRefusal(r, err)
	} else {
		r.state = waiting
		q.Enqueue(&r.node, r, r.Mode)
		k.count(r, +1)
		if r.Outer != nil {
			k.advanceNested(r.Outer)
		}
	}
	k.advance()
}

// refusalOnArrival says why r need not even join the queue, if that is so. A nested
// request has all that the store can give, so no outage stands in its way.
func (k *Key[T]) refusalOnArrival(r *Request[T]) error {
	switch outer := r.Outer; {
	case outer == nil && !r.AllowDegraded && k.outage() != nil:
		return k.outage()
	case outer == nil && r.Try && k.busyInStore():
		return errs.ErrBusy
	case outer != nil && outer.lost:
		return errs.ErrLost
	case outer != nil && outer.Mode == rwqueue.Shared && r.Mode == rwqueue.Exclusive:
		return errs.ErrUpgrade
	case outer != nil && outer.Degraded && !r.AllowDegraded:
		return errNeedsLease
	case r.Try && k.QueueOf(r).Blocks(r.Mode):
		return errs.ErrBusy
	case r.Try && r.Limit > 0 && k.queue.NumHolders()+k.queue.NumWaiters() >= int(r.Limit):
		return errs.ErrBusy
	}
	return nil
}

// Withdraw refuses a waiting request with err. It reports whether that gave up a
// ticket whose release is worth waiting for, in which case a [Released] will follow.
func (k *Key[T]) Withdraw(r *Request[T], err error, now Now) (releasing bool) {
	k.begin(now)
	if r.state != waiting { // its outer holder's lease has just run out
		k.advance()
		return false
	}
	ticket := k.waiting[r.Mode].id
	k.refuse(r, err)
	if k.semaphore != nil {
		releasing = k.awaitWithdrawal(r)
		k.advance()
		return releasing
	}
	k.advanceNested(r.Outer)
	k.advance()
	return k.outage() == nil && k.awaitRelease(ticket, r)
}

// RefuseAll refuses every waiter with err, apart from those that re-enter.
func (k *Key[T]) RefuseAll(err error, now Now) {
	k.begin(now)
	k.refuseIf(err, func(*Request[T]) bool { return true })
	k.advance()
}

// Unlock ends a granted request. It reports whether that gave up the ticket that
// covered it, in which case a [Released] will follow.
func (k *Key[T]) Unlock(r *Request[T], now Now) (releasing bool) {
	k.begin(now)
	r.state = draining
	if k.semaphore != nil {
		releasing = k.unlockPermit(r)
		k.advance()
		return releasing
	}
	wasCovered, held := r.root().ticket != 0, k.held.id
	k.advanceNested(r)
	k.grantFront() // a hand-off keeps the ticket
	if wasCovered && k.covered == 0 && held != 0 {
		k.releaseHeld()
		// In an outage, to have left the key to degraded holders is success enough.
		releasing = (k.outage() == nil || k.queue.NumHolders() == 0) && k.awaitRelease(held, r)
	}
	k.advance()
	return releasing
}

func (r *Request[T]) root() *Request[T] {
	for r.Outer != nil {
		r = r.Outer
	}
	return r
}

// QueueOf returns where r waits or holds. The driver may only read it.
func (k *Key[T]) QueueOf(r *Request[T]) *rwqueue.Queue[Request[T]] {
	if r.Outer != nil {
		return r.Outer.inner
	}
	return &k.queue
}

func (k *Key[T]) count(r *Request[T], n int) {
	if r.Outer == nil && r.Try {
		k.tryLockers[r.Mode] += n
	}
	if r.Outer == nil && !r.AllowDegraded {
		k.needLease += n
	}
}

// grantFront serves the front of the queue until somebody has to wait.
func (k *Key[T]) grantFront() {
	for r := k.queue.Front(); r != nil && r.fits(&k.queue); r = k.queue.Front() {
		switch outage := k.outage(); {
		case r.Limit == 0 && k.mayStartOnHeld(r):
			k.grantOnHeld(r)
		case r.Limit > 0 && k.mayTakePermit(r):
			k.takePermit(r)
		case outage == nil:
			return
		case r.AllowDegraded:
			r.Degraded = true
			k.grant(r, "")
			// The others would wait out the outage behind degraded holders.
			k.refuseIfLeaseNeeded(outage)
		default:
			k.refuse(r, outage)
		}
	}
}

// mayStartOnHeld reports whether r may start on the ticket that the process holds.
//
// A reader never starts on an exclusive ticket, though that would be safe: it would
// keep later readers out for as long as it ran.
func (k *Key[T]) mayStartOnHeld(r *Request[T]) bool {
	held, now := &k.held, k.now.Time
	if !held.valid() || held.mode != r.Mode {
		return false
	}
	return held.fresh || held.handoffs < k.config.Handoffs && now-held.granted < k.config.Turn && held.lease.Usable(now)
}

func (k *Key[T]) grantOnHeld(r *Request[T]) {
	held, remoteHolder := &k.held, ""
	if held.fresh {
		r.Leased, r.LeaseWaitStart, remoteHolder = true, max(r.Arrived, k.leaseWaitStart), held.waitedFor
	} else {
		held.handoffs++
	}
	if r.Mode == rwqueue.Exclusive {
		r.Token = held.epoch<<handoffBits | int64(held.handoffs)
	}
	r.ticket = held.id
	k.covered++
	k.grant(r, remoteHolder)
}

// advanceNested serves those who wait inside outer, which may be nil. If outer is
// unlocked and nobody is left inside, it leaves its own queue, and so on outwards.
func (k *Key[T]) advanceNested(outer *Request[T]) {
	for ; outer != nil; outer = outer.Outer {
		if inner := outer.inner; inner != nil {
			for r := inner.Front(); r != nil && inner.Admits(r.Mode); r = inner.Front() {
				if r.Degraded = outer.Degraded; r.Mode == rwqueue.Exclusive {
					r.Token = outer.Token
				}
				k.grant(r, "")
			}
			if inner.NumHolders() > 0 {
				return
			}
		}
		if outer.state != draining {
			return
		}
		outer.state = absent
		k.QueueOf(outer).Release(&outer.node)
		k.uncover(outer)
	}
}

// grant turns a waiter into a holder.
func (k *Key[T]) grant(r *Request[T], remoteHolder string) {
	k.dequeue(r)
	k.QueueOf(r).Grant(&r.node)
	r.state, r.Decided = holding, k.now.Time
	k.emit(Effect[T]{Kind: Granted, Request: r, RemoteHolder: remoteHolder})
}

// refuse sends a waiter away.
func (k *Key[T]) refuse(r *Request[T], err error) {
	if r.Outer == nil && k.waitsForLease {
		r.Leased, r.LeaseWaitStart = true, max(r.Arrived, k.leaseWaitStart)
	}
	k.decideRefusal(r, err)
	k.dequeue(r)
}

func (k *Key[T]) decideRefusal(r *Request[T], err error) {
	e := Effect[T]{Kind: Refused, Request: r}
	if q := k.QueueOf(r); !r.fits(q) || q.Front() != r {
		e.LocalHolder = q.OldestHolder()
	}
	if t := k.frontTicket(); t != nil && r.Outer == nil && k.waitsForLease {
		e.RemoteHolder = t.waitsFor
	}
	r.state, r.Decided, r.Err = absent, k.now.Time, err
	k.emit(e)
}

func (k *Key[T]) dequeue(r *Request[T]) {
	k.QueueOf(r).Dequeue(&r.node)
	k.count(r, -1)
}

func (k *Key[T]) refuseIf(err error, applies func(*Request[T]) bool) {
	for r := range k.queue.Waiters() {
		if applies(r) {
			k.refuse(r, err)
		}
	}
}

func (k *Key[T]) refuseIfLeaseNeeded(outage error) {
	if k.needLease > 0 {
		k.refuseIf(outage, func(r *Request[T]) bool { return !r.AllowDegraded })
	}
}

// refuseTryLockers refuses the callers of TryLock who, it now turns out, would have
// to wait for an unlock. It reports whether there were any.
func (k *Key[T]) refuseTryLockers() bool {
	before := k.tryLockers
	blocked := k.busyInStore()
	if !blocked && k.queue.NumHolders() == 0 {
		return false // the store has yet to answer
	}
	k.refuseIf(errs.ErrBusy, func(r *Request[T]) bool {
		stuck := blocked || !k.queue.Admits(r.Mode)
		blocked = blocked || stuck && !r.Try
		return stuck && r.Try
	})
	return k.tryLockers != before
}
