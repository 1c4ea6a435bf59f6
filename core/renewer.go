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

// tick renews the leases that are due, in one batch for each shard, and arms the timers of the leases
// and waits that end soon. It reports whether any key is in use.
func (l *Locker) tick() bool {
	renewals := make(map[string][]RenewRequest)
	inUse := l.table.each(func(e *entry) {
		now := e.now()
		e.machine.Tick(now)
		if r, due := e.machine.StartRenewal(); due {
			shard := l.locks.Shard(e.key)
			renewals[shard] = append(renewals[shard], RenewRequest{Ticket{e.key, r.Ticket}, r.Epoch, r.For.Caller.guard.trace.ForStore()})
		}
		e.machine.EachWaiter(func(r *keylock.Request[*hold]) { r.Caller.armLocked(now.Time) })
		e.stepLocked(now)
	})
	for _, reqs := range renewals {
		l.tasks.Go(func() { l.renew(reqs) })
	}
	l.table.shrink()
	return l.onces.Tick() || inUse > 0
}

func (l *Locker) renew(reqs []RenewRequest) {
	sent := l.clock()
	for i, err := range l.locks.renewTickets(reqs) {
		ticket, gone := reqs[i].Ticket, errors.Is(err, ErrLost)
		l.table.with(ticket.Key, func(e *entry) {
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
