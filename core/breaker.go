package core

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

// In an outage the pause between probes doubles from firstProbe to probeEvery.
const (
	firstProbe = 100 * time.Millisecond
	probeEvery = 750 * time.Millisecond
)

// A breaker knows whether a store is down. It opens when an operation fails and
// nothing was answered meanwhile, and closes when a probe gets through.
//
// Breaker libraries probe with a caller's request, which then waits out a timeout.
// This one probes in the background, so every caller is refused at once.
type breaker struct {
	open atomic.Pointer[refusal] // what callers get; nil while the store is up

	mu        sync.Mutex
	since     time.Time // of the last change
	lastError error
}

func (b *breaker) remember(err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.lastError = err
}

// change opens or closes the breaker, and returns how long it had been otherwise.
func (b *breaker) change(from, to *refusal) (lasted time.Duration, changed bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.open.CompareAndSwap(from, to) {
		return 0, false
	}
	lasted, b.since = time.Since(b.since), time.Now()
	return lasted, true
}

// outage returns an error that matches ErrUnavailable while the store is down.
func (s *store) outage() error {
	if failure := s.breaker.open.Load(); failure != nil {
		return failure
	}
	return nil
}

// trip opens the breaker, and answers those who are waiting for the store.
func (s *store) trip(failure *refusal) {
	l := s.locker
	if _, changed := s.breaker.change(nil, failure); !changed {
		return
	}
	l.tasks.Go(func() {
		if s == l.locks {
			l.table.each((*entry).proceedLocked)
		}
		l.progressed()
		l.log(slog.LevelError, "tierlock: back end unavailable; refusing callers until it answers", slog.Any("error", failure))
		if s.awaitRecovery() {
			lasted, _ := s.breaker.change(failure, nil)
			s.chores.hurry()
			l.log(slog.LevelInfo, "tierlock: back end recovered", slog.Duration("outage", lasted))
		}
	})
}

// awaitRecovery probes until the store answers, or reports false at shutdown.
func (s *store) awaitRecovery() bool {
	l := s.locker
	last := l.now()
	for pause := firstProbe; ; pause = min(2*pause, probeEvery) {
		if !l.sleep(last + pause - rand.N(pause/3) - l.now()) {
			return false
		}
		last = l.now()
		if answered(s.try(nil, opProbe, s.firstTry(), s.probe)) {
			return true
		}
	}
}

// probe takes and frees a key of its own: a store that answers a ping may still
// refuse to write.
func (s *store) probe(ctx context.Context) error {
	id := s.locker.tickets.Add(1)
	ticket := Ticket{Key("tierlock.probe", s.id, strconv.FormatUint(id, 10)), id}
	if _, err := s.session.Acquire(ctx, AcquireRequest{Ticket: ticket}); err != nil {
		return err
	}
	if err := s.session.Release(ctx, ReleaseRequest{Ticket: ticket}); !errors.Is(err, ErrLost) {
		return err
	}
	return nil
}
