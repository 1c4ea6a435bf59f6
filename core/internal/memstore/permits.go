package memstore

import (
	"slices"
	"time"
)

// A semaphore is what the store knows of a key whose permits are held or wanted.
type semaphore struct {
	tickets []permitTicket // in order of their turns
	trace   string         // of the latest holder
}

type permitTicket struct {
	owner
	PermitRequest
	expires time.Duration
	ahead   int // at the last count
}

// room is how many of the permits that t wants it can take, with so many ahead of it.
func (t *permitTicket) room(ahead int) int { return min(max(t.Limit-t.Held-ahead, 0), t.Wanted) }

// A PermitRequest has the fields of core.PermitRequest, but for the ticket.
type PermitRequest struct {
	Version, Turn       uint64
	Held, Wanted, Limit int
	Trace               string
}

// A PermitResult has the fields of core.PermitResult.
type PermitResult struct {
	Lost      bool
	Ahead     int
	AskWithin time.Duration
	Trace     string
}

// SetPermits stores a semaphore's ticket, and counts the permits ahead of it.
func (s *Session) SetPermits(key string, id uint64, req PermitRequest) PermitResult {
	shard, self := s.shard(key), owner{s, id}
	shard.mu.Lock()
	sem, now := shard.semaphores[key], s.now()
	sem.tickets = slices.DeleteFunc(sem.tickets, func(t permitTicket) bool { return t.expires <= now })
	res := PermitResult{Trace: sem.trace}
	res.Lost = !sem.set(permitTicket{owner: self, PermitRequest: req, expires: now + s.lease})
	admitted := sem.recount(self)
	if i := sem.find(self); i >= 0 {
		res.Ahead = sem.tickets[i].ahead
		if expires, ok := sem.firstExpiry(i); ok {
			res.AskWithin = expires - now
		}
	}
	// A ticket that has room may take permits without reporting them.
	if req.Trace != "" && !res.Lost && (req.Held > 0 || req.Wanted == 0 || res.Ahead < req.Limit) {
		sem.trace = req.Trace
	}
	if len(sem.tickets) == 0 {
		delete(shard.semaphores, key)
	} else {
		if shard.semaphores == nil {
			shard.semaphores = make(map[string]semaphore)
		}
		shard.semaphores[key] = sem
	}
	shard.mu.Unlock()

	for _, t := range admitted {
		t.session.notify(Notice{Key: key, Ticket: t.id, Trace: sem.trace, Permits: true, Version: t.Version, Ahead: t.ahead})
	}
	return res
}

func (sem *semaphore) find(o owner) int {
	return slices.IndexFunc(sem.tickets, func(t permitTicket) bool { return t.owner == o })
}

// set stores a ticket. It reports false if one that holds permits, or is to be removed, is not there.
func (sem *semaphore) set(t permitTicket) bool {
	switch i := sem.find(t.owner); {
	case i < 0 && (t.Held > 0 || t.Wanted == 0):
		return false
	case i < 0:
		sem.tickets = append(sem.tickets, t)
	case t.Held+t.Wanted == 0:
		sem.tickets = slices.Delete(sem.tickets, i, i+1)
	case t.Version < sem.tickets[i].Version:
	case t.Turn > sem.tickets[i].Turn:
		sem.tickets = append(slices.Delete(sem.tickets, i, i+1), t)
	default:
		sem.tickets[i] = t
	}
	return true
}

// recount brings each ticket's count up to date, and returns the tickets, other than
// the one that is asking, that have more room than before.
func (sem *semaphore) recount(asking owner) (admitted []permitTicket) {
	counted := 0 // all that is held, and all that is wanted by the tickets so far
	for _, t := range sem.tickets {
		counted += t.Held
	}
	for i := range sem.tickets {
		t := &sem.tickets[i]
		ahead := counted - t.Held
		gained := t.room(ahead) > t.room(t.ahead)
		if t.ahead = ahead; gained && t.owner != asking {
			admitted = append(admitted, *t)
		}
		counted += t.Wanted
	}
	return admitted
}

// firstExpiry returns when the first of the tickets that count against ticket i expires.
func (sem *semaphore) firstExpiry(i int) (expires time.Duration, ok bool) {
	for j, t := range sem.tickets {
		if (j < i || j > i && t.Held > 0) && (!ok || t.expires < expires) {
			expires, ok = t.expires, true
		}
	}
	return expires, ok
}
