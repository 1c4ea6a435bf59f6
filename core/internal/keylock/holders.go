package keylock

import (
	"time"

	"github.com/tierlock/tierlock/core/internal/errs"
	"github.com/tierlock/tierlock/core/internal/lease"
)

// A Renewal prolongs the held ticket.
type Renewal[T any] struct {
	Ticket  uint64
	Epoch   int64
	Permits Permits     // to send instead, for a semaphore
	For     *Request[T] // the oldest holder
}

// StartRenewal returns the renewal that is due at the latest event, if one is. It may
// run beside other calls, and needs no answer.
func (k *Key[T]) StartRenewal() (r Renewal[T], due bool) {
	if !k.held.valid() || !k.needsRenewal() || !k.held.lease.StartRenewal(k.now.Time) {
		return r, false
	}
	r = Renewal[T]{Ticket: k.held.id, Epoch: k.held.epoch, For: k.queue.OldestHolder()}
	if k.semaphore != nil {
		r.Permits = k.permitRenewal()
	}
	return r, true
}

// Renewed takes in the answer to a renewal that was sent at the given time: either
// the ticket was prolonged, or it is gone. A lease that has run out stays lost.
func (k *Key[T]) Renewed(ticket uint64, sent time.Duration, gone bool, now Now) {
	k.begin(now)
	switch {
	case !k.held.valid() || k.held.id != ticket:
	case k.semaphore != nil && sent <= k.semaphore.remade: // it was for earlier holders
	case gone:
		k.loseLease(lease.Gone)
	default:
		k.held.lease.Renewed(sent)
	}
	k.advance()
}

// Revoke tells one holder to stop, and everyone nested in it. The lease is no longer
// renewed for them. They keep their places in this process until they unlock.
func (k *Key[T]) Revoke(r *Request[T], why lease.Loss, now Now) {
	k.begin(now)
	if s := k.semaphore; s != nil && r.ticket != 0 && !r.lost {
		s.stopping = append(s.stopping, stoppingHolder[T]{r, k.held.lease.Expiry()})
	}
	k.lose(r, why)
	k.advance()
}

// Abandon tells every holder to stop, and leaves the held ticket to expire.
func (k *Key[T]) Abandon(now Now) {
	k.begin(now)
	for r := range k.queue.Holders() {
		k.lose(r, lease.Closed)
	}
	if s := k.semaphore; s != nil {
		if s.lapsed = 0; k.covered > 0 {
			k.dropPermitTicket(errs.Outage(errs.ErrClosed))
		}
	}
	k.forgetHeld()
	k.advance()
}

// needsRenewal reports whether anybody still counts on the held ticket.
func (k *Key[T]) needsRenewal() bool {
	for r := range k.queue.Holders() {
		if r.ticket != 0 && r.active() {
			return true
		}
	}
	return false
}

// active reports whether r, or a request nested in it, holds the key and has not
// been told to stop.
func (r *Request[T]) active() bool {
	if r.state == holding {
		return !r.lost
	}
	for nested := range r.inner.Holders() { // it is draining, so it has some
		if nested.active() {
			return true
		}
	}
	return false
}

// moveReaders gives up the held ticket, as a newer shared one is about to replace
// it. Readers who have been told to stop stay behind, or they would keep each new
// ticket from being released.
func (k *Key[T]) moveReaders() {
	k.releases = append(k.releases, pendingRelease[T]{id: k.held.id, held: true, moved: true})
	for r := range k.queue.Holders() {
		if !r.active() {
			k.uncover(r)
		}
	}
}

func (k *Key[T]) uncover(r *Request[T]) {
	if r.ticket != 0 {
		r.ticket = 0
		k.covered--
	}
}

func (k *Key[T]) forgetHeld() {
	k.held = heldTicket{}
	if k.covered > 0 {
		for r := range k.queue.Holders() {
			k.uncover(r)
		}
	}
}

// loseLease tells everyone whom the held ticket covers that it is gone.
func (k *Key[T]) loseLease(why lease.Loss) {
	k.held.lost = true
	k.loseUpTo(k.held.id, why)
	if k.semaphore != nil {
		k.losePermits(why)
	}
}

// loseUpTo tells the holders who started under this ticket or an older one.
func (k *Key[T]) loseUpTo(ticket uint64, why lease.Loss) {
	for r := range k.queue.Holders() {
		if r.ticket != 0 && r.ticket <= ticket {
			k.lose(r, why)
		}
	}
}

func (k *Key[T]) lose(r *Request[T], why lease.Loss) {
	if r.lost {
		return
	}
	if r.lost = true; r.state == holding {
		k.emit(Effect[T]{Kind: Lost, Request: r, Loss: why})
	}
	if r.inner == nil {
		return
	}
	for waiter := range r.inner.Waiters() {
		k.refuse(waiter, errs.ErrLost)
	}
	for nested := range r.inner.Holders() {
		k.lose(nested, why)
	}
}
