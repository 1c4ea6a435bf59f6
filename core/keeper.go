package core

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
)

// The keeper is the one timer behind all of a Locker's leases. While any key is
// in use it makes rounds, in which it tells holders whose leases have run out,
// renews the others in one batch, and arms the timers of waits that end soon.
type keeper struct {
	armed atomic.Bool

	mu      sync.Mutex
	timer   *time.Timer
	due     time.Duration
	stopped bool
}

// round is the longest time between the keeper's rounds. A new holder has more
// than that left of its lease, so a round sees the lease before it can run out.
func (l *Locker) round() time.Duration { return min(l.lease/12, 250*time.Millisecond) }

// wake makes sure that a round is coming.
func (k *keeper) wake(l *Locker) {
	if !k.armed.Load() {
		k.schedule(l, l.now()+l.round())
	}
}

// schedule makes sure that a round starts by the given time.
func (k *keeper) schedule(l *Locker, due time.Duration) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.stopped || k.armed.Load() && k.due <= due {
		return
	}
	k.due = due
	k.armed.Store(true)
	if k.timer == nil {
		k.timer = time.AfterFunc(due-l.now(), l.makeRound)
	} else {
		k.timer.Reset(due - l.now())
	}
}

func (k *keeper) stop() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.stopped = true; k.timer != nil {
		k.timer.Stop()
	}
}

func (l *Locker) makeRound() {
	// Disarming first means that a key which this round misses arms the next.
	l.keeper.mu.Lock()
	l.keeper.armed.Store(false)
	l.keeper.mu.Unlock()

	var renewals []RenewRequest
	next, regular := never, l.now()+l.round()
	l.table.each(func(e *entry, now time.Duration) {
		next = min(next, regular)
		e.armWaitersLocked(&e.root, now)
		if e.held.id == 0 || e.held.lost {
			return
		}
		if now >= e.untilLocked() {
			e.proceedLocked(now)
			return
		}
		next = min(next, e.untilLocked())
		if now >= e.held.renewAt && e.root.live() {
			e.held.renewAt = now + l.renewalRetry()
			renewals = append(renewals, RenewRequest{Ticket{e.key, e.held.id}, e.held.epoch, e.root.holders.front.guard.holdTrace()})
		}
	})
	if len(renewals) > 0 {
		l.tasks.Go(func() { l.renew(renewals) })
	}
	if next = min(next, l.keepAttempts(regular)); next != never {
		l.keeper.schedule(l, next)
	}
}

// renewalRetry is how soon a renewal is sent again if it has not succeeded, even
// while the first is in flight: that one may be stuck on a dead connection.
func (l *Locker) renewalRetry() time.Duration { return min(l.lease/6, 500*time.Millisecond) }

func (e *entry) armWaitersLocked(g *gate, now time.Duration) {
	for h := range g.queue.all() {
		e.armLocked(h, now)
	}
	for h := range g.holders.all() {
		if h.inner != nil {
			e.armWaitersLocked(h.inner, now)
		}
	}
}

func (l *Locker) renew(reqs []RenewRequest) {
	sent := l.now()
	var errs []error
	l.renewing(l.locks, func(ctx context.Context) error {
		if errs = l.locks.session.Renew(ctx, reqs); len(errs) != len(reqs) {
			errs = nil
			return errMiscount
		}
		for _, err := range errs {
			if err != nil && !errors.Is(err, ErrLost) {
				return err
			}
		}
		return nil
	})
	for i, err := range errs {
		l.table.with(reqs[i].Ticket.Key, func(e *entry, now time.Duration) {
			if e.held.id == reqs[i].Ticket.ID { // or else it was released meanwhile
				e.renewedLocked(err, sent, now)
			}
		})
	}
}

// renewing makes one try at a batch of renewals. A failure opens no breaker and
// ends no lease, since there is time for more tries.
func (l *Locker) renewing(s *store, call func(context.Context) error) {
	if err := s.try(nil, opRenew, min(l.lease/2, l.storeTimeout), call); err != nil && l.ctx.Err() == nil {
		l.log(slog.LevelWarn, "tierlock: renewal failed, and will be tried again", slog.Any("error", err))
	}
}

var errMiscount = fmt.Errorf("tierlock: the back end did not give one result for each request: %w", errors.ErrUnsupported)

func (e *entry) renewedLocked(err error, sent, now time.Duration) {
	e.checkLeaseLocked(now) // a lease that has run out stays lost
	switch {
	case e.held.lost:
	case err == nil:
		e.held.confirmed = max(e.held.confirmed, sent)
		e.held.renewAt = e.held.confirmed + e.locker.renewal()
	case errors.Is(err, ErrLost):
		e.lapseLocked(lossGone, now)
	default:
		for h := range e.root.holders.all() {
			noteFailedRenewal(h.guard.span(), err)
		}
	}
	e.proceedLocked(now)
}
