package core

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tierlock/tierlock/core/internal/keylock"
)

// The renewer is the one timer behind all of a Locker's leases. It ticks while any
// key is in use.
type renewer struct {
	interval time.Duration
	tick     func() (again bool)
	armed    atomic.Bool

	mu      sync.Mutex
	timer   *time.Timer
	stopped bool
}

// start makes sure that a tick is coming.
func (r *renewer) start() {
	if r.armed.Load() || r.armed.Swap(true) {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.stopped {
		r.timer = time.AfterFunc(r.interval, func() {
			r.armed.Store(false) // first, so that a key which this tick misses starts the next
			if r.tick() {
				r.start()
			}
		})
	}
}

func (r *renewer) stop() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stopped = true; r.timer != nil {
		r.timer.Stop()
	}
}

// A renewalBatch is the renewals that are due in one space on one of the store's shards.
type renewalBatch struct {
	tickets []Ticket
	locks   []RenewRequest // one for each ticket, unless permits has
	permits []PermitRequest
}

type renewalGroup struct {
	space space
	shard string
}

func (b renewalBatch) with(e *entry, r *keylock.Renewal[*hold]) renewalBatch {
	ticket, trace := Ticket{e.key, r.Ticket}, r.For.Caller.guard.trace.ForStore()
	if b.tickets = append(b.tickets, ticket); e.space == semaphoreSpace {
		b.permits = append(b.permits, permitRequest(e.key, r.Permits, trace))
	} else {
		b.locks = append(b.locks, RenewRequest{ticket, r.Epoch, trace})
	}
	return b
}

// tick renews the leases that are due, in batches, and arms the timers of the leases and
// waits that end soon. It reports whether any key is in use.
func (l *Locker) tick() bool {
	renewals := make(map[renewalGroup]renewalBatch)
	// The time is read first: a call that is made after a renewal was planned may overtake
	// it, and then only that call prolongs a semaphore's ticket.
	sent := l.clock()
	inUse := l.table.each(func(e *entry) {
		now := e.now()
		e.machine.Tick(now)
		if r, due := e.machine.StartRenewal(); due {
			group := renewalGroup{e.space, l.locks.Shard(e.key)}
			renewals[group] = renewals[group].with(e, &r)
		}
		e.machine.EachWaiter(func(r *keylock.Request[*hold]) { r.Caller.armLocked(now.Time) })
		e.stepLocked(now)
	})
	for group, batch := range renewals {
		l.tasks.Go(func() { l.renew(group.space, &batch, sent) })
	}
	l.table.shrink()
	return l.onces.Tick() || inUse > 0
}

func (l *Locker) renew(in space, b *renewalBatch, sent time.Duration) {
	for i, err := range l.locks.renewTickets(b) {
		ticket, gone := b.tickets[i], errors.Is(err, ErrLost)
		l.table.with(in, ticket.Key, func(e *entry) {
			if err != nil && !gone {
				for r := range e.machine.Queue().Holders() {
					r.Caller.guard.trace.NoteFailedRenewal(err)
				}
				return
			}
			now := e.now()
			e.machine.Renewed(ticket.ID, sent, gone, now)
			e.stepLocked(now)
		})
	}
}
