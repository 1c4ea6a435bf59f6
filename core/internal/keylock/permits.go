package keylock

import (
	"time"

	"github.com/tierlock/tierlock/core/internal/errs"
	"github.com/tierlock/tierlock/core/internal/lease"
	"github.com/tierlock/tierlock/core/internal/rwqueue"
)

// This file decides who gets a semaphore's permits, and permitcalls.go talks to the store
// about them. A permit is a shared request with a limit. Its queue, lease, outages and
// losses are a lock's. What differs is the ticket: the process has one, which holds some
// permits and wants more, and the store only counts those that are ahead of it.
//
// That ticket is k.waiting[rwqueue.Shared] for as long as it exists, and also k.held
// while it covers a holder. The permits that it holds are k.covered.

// A semaphore is what a key needs, beyond a lock's state, if its requests have limits.
type semaphore[T any] struct {
	turn
	sent   Permits       // the latest request
	called time.Duration // when the latest call began
	remade time.Duration // and the latest that held nothing, which makes the ticket anew if it is gone
	due    time.Duration // when the store must hear of a change or be asked again, or lease.Never
	inside int           // permits in use or promised, in all processes, at the latest grant from the store
	taken  uint64        // the latest turn in which a permit was taken; only the store acts on it
	lapsed uint64        // a lost ticket, to be released once its holders have stopped
	again  bool          // a notice came while the ticket was being removed, so a late call may have made it anew

	returning []*Request[T] // who wait for the store to take a permit or a place back, oldest first
	answering int           // how many of them the call in flight is for
	stopping  []stoppingHolder[T]
}

// A turn is one pass of the ticket through the store's queue.
type turn struct {
	wanted  int  // permits that were asked for, and are neither taken nor withdrawn
	started bool // one has been taken
	pollAt  time.Duration

	count  count // the latest; its version is zero until the store has answered
	limit  int32 // that the store made it for
	slow   bool  // its call took long
	notice count // that waits for the call in flight
}

// A count is how many permits the store found ahead of one version of the ticket.
type count struct {
	version uint64
	ahead   int
}

// A stoppingHolder has been told to stop, and keeps its permit for the rest of the lease
// that it had then, though others may go on renewing the ticket.
type stoppingHolder[T any] struct {
	request *Request[T]
	until   time.Duration
}

func (k *Key[T]) permitTicket() *waitingTicket { return &k.waiting[rwqueue.Shared] }

// hasRoom reports whether the store's count lets r in.
func (k *Key[T]) hasRoom(r *Request[T]) bool {
	s := k.semaphore
	return s.wanted > 0 && s.count.version != 0 && s.count.ahead+k.covered < int(r.Limit)
}

// isFull reports whether the store's count keeps r out, so that asking again at once would
// not help. A caller who will not wait needs a count from after its arrival.
func (k *Key[T]) isFull(r *Request[T]) bool {
	s := k.semaphore
	return s.wanted > 0 && s.count.version != 0 && !k.hasRoom(r) &&
		r.Limit == s.limit && (!r.Try || r.Arrived <= k.permitTicket().confirmed)
}

// mayTakePermit reports whether r may take one of the permits that the ticket wants.
func (k *Key[T]) mayTakePermit(r *Request[T]) bool {
	// A request that holds nothing puts a ticket that has vanished back at the end
	// of the queue, where the count is no longer true.
	if !k.hasRoom(r) || k.calls.inFlight && k.semaphore.sent.Held == 0 {
		return false
	}
	granted := k.permitLease()
	return granted.Usable(k.now.Time)
}

func (k *Key[T]) permitLease() lease.Lease {
	if k.held.id != 0 {
		return k.held.lease
	}
	return k.config.Lease.Start(k.permitTicket().confirmed)
}

// takePermit grants r a permit that the ticket wants. Hand-offs are counted from the first
// of a turn: from each, a process that wants thousands could keep the others out for minutes.
func (k *Key[T]) takePermit(r *Request[T]) {
	s, t, held := k.semaphore, k.permitTicket(), &k.held
	if held.id == 0 {
		*held = heldTicket{id: t.id, mode: r.Mode, lease: k.permitLease(), handoffs: k.config.Handoffs}
	}
	if !s.started {
		s.started, held.granted, held.handoffs = true, k.now.Time, 0
	}
	held.fresh, held.waitedFor = true, t.waitsFor
	k.grantOnHeld(r)
	held.fresh = false
	s.wanted--
	s.taken = s.sent.Turn
	s.inside = s.count.ahead + k.covered
}

// unlockPermit hands r's permit to the first waiter, or else gives it back. It reports
// whether r must wait for the store, since nobody here has taken its place.
func (k *Key[T]) unlockPermit(r *Request[T]) (releasing bool) {
	s, wasCovered, holders := k.semaphore, r.ticket != 0, k.queue.NumHolders()
	k.advanceNested(r)
	switch next := k.queue.Front(); {
	case !wasCovered:
	case next != nil && next.fits(&k.queue) && int(next.Limit) >= s.inside && k.mayStartOnHeld(next):
		k.grantOnHeld(next)
	default:
		s.due = k.now.Time
	}
	k.grantFront()
	if releasing = wasCovered && k.queue.NumHolders() < holders; releasing {
		s.returning = append(s.returning, r)
	}
	return releasing
}

// awaitWithdrawal follows the refusal of r. It reports whether the ticket now wants a
// permit too many, in which case r gets a [Released] once the store has heard.
func (k *Key[T]) awaitWithdrawal(r *Request[T]) bool {
	s := k.semaphore
	if k.outage() != nil || s.wanted <= k.queue.NumWaiters() {
		return false
	}
	s.returning = append(s.returning, r)
	return true
}

// advancePermits is advance for a semaphore.
func (k *Key[T]) advancePermits() {
	s := k.semaphore
	for ; len(s.stopping) > 0 && s.stopping[0].until <= k.now.Time; s.stopping = s.stopping[1:] {
		if r := s.stopping[0].request; r.ticket != 0 {
			k.uncover(r)
			s.due = k.now.Time
		}
	}
	for k.grantFront(); k.refusePermitTries(); {
		k.grantFront()
	}
	if k.covered == 0 {
		k.held, s.stopping = heldTicket{}, nil
	}
	if s.lapsed != 0 && k.queue.NumHolders() == k.covered {
		k.emit(Effect[T]{Kind: ReleaseLater, Ticket: s.lapsed})
		s.lapsed = 0
	}
	k.planPermits()
}

// refusePermitTries refuses a caller at the front who would have to wait for an unlock
// and will not, or all such callers behind one who will. It reports whether there were any.
func (k *Key[T]) refusePermitTries() bool {
	front := k.queue.Front()
	if k.tryLockers[rwqueue.Shared] == 0 || front.fits(&k.queue) && !k.isFull(front) {
		return false
	}
	for r := range k.queue.Waiters() {
		if !r.Try {
			continue
		}
		k.refuse(r, errs.ErrBusy)
		if k.effects[len(k.effects)-1].Releasing = k.awaitWithdrawal(r); r == front {
			break
		}
	}
	return true
}

// permitsNeeded is how many permits the ticket should want.
func (k *Key[T]) permitsNeeded() int {
	front := k.queue.Front()
	if front == nil || k.outage() != nil {
		return 0
	}
	room := int(front.Limit)
	if holders := k.queue.NumHolders(); holders > k.covered {
		// There is no telling how long a holder without a permit stays, so the ticket
		// wants only those that could be used at once.
		room = max(0, room-holders)
	}
	return min(room, k.queue.NumWaiters())
}

// planPermits is planTickets for a semaphore. It works out when the next call is due.
func (k *Key[T]) planPermits() {
	s, t, now := k.semaphore, k.permitTicket(), k.now.Time
	needed := k.permitsNeeded()
	if needed < s.wanted {
		s.wanted, s.due = needed, now
	}

	// A waiter whom this process's holders keep out has its place in their ticket: it gets
	// a permit by hand-off, or the process queues again as it gives one back.
	admitted := needed > 0 && k.queue.Front().fits(&k.queue)
	if !k.waitsForLease {
		k.leaseWaitStart = now
	}
	k.waitsForLease, t.queued = admitted, admitted && k.isFull(k.queue.Front())

	unused := t.id != 0 && k.covered+s.wanted == 0
	switch {
	case k.outage() != nil && len(s.returning) == 0:
		// A store that is down is left alone, unless Unlock is waiting to hear.
		if unused && !k.calls.inFlight {
			k.emit(Effect[T]{Kind: ReleaseLater, Ticket: t.id})
			k.forgetPermitTicket()
		}
		t.due = lease.Never
	case unused || len(s.returning) > 0 || admitted && !t.queued:
		t.due = now
	case s.wanted > 0:
		t.due = min(s.due, s.pollAt)
	default:
		t.due = s.due
	}
	t.wanted = t.due != lease.Never
}

// dropPermitTicket gives up a ticket that is lost or left to expire. Those who wait for
// the store to hear from it get err.
func (k *Key[T]) dropPermitTicket(err error) {
	k.returned(len(k.semaphore.returning), err)
	k.forgetHeld()
	k.forgetPermitTicket()
}

func (k *Key[T]) forgetPermitTicket() {
	*k.permitTicket() = waitingTicket{}
	k.semaphore.turn, k.semaphore.due = turn{}, lease.Never
}

// losePermits follows the loss of the ticket, whose holders have been told. The store may
// still have it, which gives them time to stop. Waiters queue again with a new one.
func (k *Key[T]) losePermits(why lease.Loss) {
	k.semaphore.lapsed = k.permitTicket().id
	if why == lease.Gone {
		k.dropPermitTicket(errs.ErrLost)
	} else {
		k.dropPermitTicket(errs.ErrSilent) // they unlocked in time
	}
}
