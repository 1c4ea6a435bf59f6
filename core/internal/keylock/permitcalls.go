package keylock

import (
	"errors"
	"slices"
	"time"

	"github.com/tierlock/tierlock/core/internal/errs"
	"github.com/tierlock/tierlock/core/internal/lease"
)

// Permits is a request about a semaphore's ticket, as in core.PermitRequest.
type Permits struct {
	Ticket               uint64 // zero if there is no such request
	Version, Turn, Taken uint64
	Held, Wanted, Limit  int32
}

// Removes reports whether p gives the ticket up.
func (p *Permits) Removes() bool { return p.Held+p.Wanted == 0 }

// startPermitCall tells the store all that has changed, and asks for more permits if the
// turn has none left. That takes the ticket to the end of the queue, so no process starves.
func (k *Key[T]) startPermitCall() Call[T] {
	s, t, front := k.semaphore, k.permitTicket(), k.queue.Front()
	if t.id == 0 {
		t.id = k.config.NewTicket()
		s.sent, s.taken = Permits{Ticket: t.id}, 0
	}
	if s.wanted == 0 && k.waitsForLease {
		s.turn, t.backoff, t.waitsFor = turn{wanted: k.permitsNeeded()}, 0, ""
		s.sent.Turn++
	}
	if s.sent.Limit = 0; s.wanted > 0 {
		s.sent.Limit = front.Limit
	}
	k.newVersion()
	s.due, s.answering, s.called = lease.Never, len(s.returning), k.now.Time
	if s.sent.Removes() {
		k.forgetPermitTicket()
	}
	if k.covered > 0 {
		return Call[T]{Permits: s.sent, For: k.queue.OldestHolder()}
	}
	s.remade = k.now.Time
	return Call[T]{Permits: s.sent, For: front}
}

func (k *Key[T]) newVersion() {
	sent := &k.semaphore.sent
	sent.Version++
	sent.Taken = k.semaphore.taken
	sent.Held, sent.Wanted = int32(k.covered), int32(k.semaphore.wanted)
}

// permitRenewal returns a request that prolongs the ticket. Beside a call it repeats that
// call, since a higher version could overtake it and leave its count meaningless.
func (k *Key[T]) permitRenewal() Permits {
	if !k.calls.inFlight {
		k.newVersion()
	}
	return k.semaphore.sent
}

// permitsAnswered takes in the outcome of the call in flight.
func (k *Key[T]) permitsAnswered(a *Answer) {
	s, t, err := k.semaphore, k.permitTicket(), a.Err
	if err == nil && a.Lost {
		err = errs.ErrLost
	}
	k.returned(s.answering, err)
	switch {
	case s.sent.Removes():
		if s.again || errors.Is(err, errs.ErrUnavailable) {
			k.emit(Effect[T]{Kind: ReleaseLater, Ticket: s.sent.Ticket})
		}
		s.again = false
	case s.sent.Ticket != t.id: // it has been dropped since
	case a.Err != nil:
		if s.sent.Wanted > 0 {
			k.fail(err)
		}
		s.turn, s.due = turn{}, min(s.due, k.now.Time+keyOutage)
	case a.Lost:
		k.loseLease(lease.Gone)
	default:
		if t.confirmed = a.Sent; k.held.id != 0 {
			k.held.lease.Renewed(a.Sent)
		}
		if s.wanted > 0 {
			k.counted(a)
		}
	}
}

// counted takes in the store's count of the permits that are ahead.
func (k *Key[T]) counted(a *Answer) {
	s, t, now := k.semaphore, k.permitTicket(), k.now.Time
	s.count, s.limit = count{s.sent.Version, a.Ahead}, s.sent.Limit
	s.slow = now-s.called >= k.config.Lease.RenewalInterval()
	k.applyCount()
	room := k.hasRoom(k.queue.Front())
	if a.Holder != "" && !room {
		t.waitsFor = a.Holder
	}

	granted, wasLate := k.permitLease(), t.late
	if t.late = room && !granted.Usable(now); t.late && wasLate {
		k.fail(errs.TooSlow(time.Duration(k.config.Lease)))
	}

	// Only polls that find nothing lengthen the pause, and not calls that had news to bring.
	if room {
		t.backoff = 0
	}
	switch {
	case room || s.pollAt <= s.called:
		inTurns := *a
		inTurns.Ahead = max(0, a.Ahead/int(s.limit)-1)
		s.pollAt = now + k.pollPause(t, &inTurns)
	case a.AskWithin > 0:
		s.pollAt = min(s.pollAt, now+a.AskWithin)
	}
}

// returned gives the outcome to the first n of those who wait for the store to take a
// permit or a place back.
func (k *Key[T]) returned(n int, err error) {
	s := k.semaphore
	for _, r := range s.returning[:n] {
		k.emit(Effect[T]{Kind: Released, Request: r, Err: err})
	}
	s.returning, s.answering = slices.Delete(s.returning, 0, n), 0
}

// Counted takes in a notice that a semaphore's ticket has fewer permits ahead of it: so
// many, when the store had that version of it, unless the version is zero. It reports
// whether k knows the ticket. If it does not, the driver must remove the ticket.
func (k *Key[T]) Counted(id, version uint64, ahead int, holder string, now Now) (known bool) {
	k.begin(now)
	s, t := k.semaphore, k.permitTicket()
	// A second removal must wait for the first, which would otherwise find the ticket lost.
	removing := k.calls.inFlight && id == s.sent.Ticket && s.sent.Removes()
	s.again = s.again || removing
	known = id == t.id || id == s.lapsed || removing
	if id == t.id && s.wanted > 0 {
		switch {
		case version == 0:
			s.due = now.Time
		case version > s.notice.version || version == s.notice.version && ahead < s.notice.ahead:
			s.notice = count{version, ahead}
		}
		if holder != "" {
			t.waitsFor = holder
		}
		if !k.calls.inFlight {
			k.applyCount()
		}
	}
	k.advance()
	return known
}

// applyCount acts on a notice. Any count that the store makes in a turn stays safe to use
// for the whole of it, but one from before the latest answer may be of an earlier turn.
func (k *Key[T]) applyCount() {
	switch s := k.semaphore; {
	case s.notice.version < s.count.version:
	case s.notice.version == s.count.version && s.slow:
		s.due = k.now.Time // the ticket may have expired between two tries, and the notice be of the first
	default:
		s.count.ahead = min(s.count.ahead, s.notice.ahead)
	}
	k.semaphore.notice = count{}
}
