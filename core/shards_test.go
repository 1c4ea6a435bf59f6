package core_test

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlock/tierlock/core"
)

// A sharded is a back end on two stores: one for the keys that end in an even digit, and
// one for the odd. A batch goes wherever its first key is, so one that mixes them fails.
type sharded struct {
	even, odd *link
	promoted  atomic.Bool // the even store has taken over all keys
}

func shardedPair(t *testing.T, opts ...core.Option) (s *sharded, l, rival *core.Locker) {
	even, odd := core.InProcess(), core.InProcess()
	s = &sharded{even: linkTo(even), odd: linkTo(odd)}
	return s, newLocker(t, s, opts...), newLocker(t, &sharded{even: linkTo(even), odd: linkTo(odd)})
}

func (s *sharded) of(key string) *link {
	if key[len(key)-1]%2 == 0 || s.promoted.Load() {
		return s.even
	}
	return s.odd
}

func (s *sharded) Shard(key string) string {
	if s.of(key) == s.even {
		return "even"
	}
	return "odd"
}

func (s *sharded) Open(settings core.Settings) (core.Session, error) {
	_, evenErr := s.even.Open(settings)
	_, oddErr := s.odd.Open(settings)
	return s, errors.Join(evenErr, oddErr)
}

func (s *sharded) Acquire(ctx context.Context, req core.AcquireRequest) (core.AcquireResult, error) {
	return s.of(req.Ticket.Key).Acquire(ctx, req)
}

func (s *sharded) Release(ctx context.Context, req core.ReleaseRequest) error {
	return s.of(req.Ticket.Key).Release(ctx, req)
}

func (s *sharded) Renew(ctx context.Context, reqs []core.RenewRequest) []error {
	return s.of(reqs[0].Ticket.Key).Renew(ctx, reqs)
}

func (s *sharded) Swap(ctx context.Context, reqs []core.SwapRequest) []core.SwapResult {
	return s.of(reqs[0].Key).Swap(ctx, reqs)
}

func (s *sharded) SetPermits(ctx context.Context, reqs []core.PermitRequest) []core.PermitResult {
	return s.of(reqs[0].Ticket.Key).SetPermits(ctx, reqs)
}

func (s *sharded) Close() error { return errors.Join(s.even.Close(), s.odd.Close()) }

var shardFaults = map[string]fault{"dead": refuse, "frozen": blackHole}

func TestAFailedShardOpensOnlyItsOwnBreaker(t *testing.T) {
	for name, f := range shardFaults {
		bubble(t, name, func(t *testing.T) {
			var log logbook
			s, l, rival := shardedPair(t, log.option())
			mustLock(t, t.Context(), rival, "held0")
			s.odd.cut(f)
			want(t, "degraded", mustLock(t, t.Context(), l, "1", core.LocalOnOutage()).Degraded(), true)

			start := time.Now()
			for range 30 {
				_, err := l.Lock(t.Context(), "3")
				wantErr(t, err, core.ErrUnavailable)
				_, _, err = l.Once(t.Context(), "3", nil, nil)
				wantErr(t, err, core.ErrUnavailable)
				_, err = l.TryLock(t.Context(), "held0", core.LocalOnOutage())
				wantErr(t, err, core.ErrBusy)
				wantFree(t, l, "2")
				time.Sleep(time.Second)
			}
			want(t, "time, all of it between calls", time.Since(start), 30*time.Second)
			want(t, "available", l.Snapshot().Backend.Available, false)

			s.odd.heal()
			pass(time.Second)
			wantFree(t, l, "3")
			want(t, "available", l.Snapshot().Backend.Available, true)
			want(t, "lines about the failed shard", log.count("shard=odd"), 2)
			want(t, "lines about the other", log.count("shard=even"), 0)
		})
	}
}

func TestAFailedShardDelaysOnlyItsOwnRenewals(t *testing.T) {
	for name, f := range shardFaults {
		bubble(t, name, func(t *testing.T) {
			s, l, _ := shardedPair(t)
			var work [20][3]context.Context
			for i := range work {
				key := strconv.Itoa(i)
				permit, err := l.Acquire(t.Context(), key, 2)
				wantErr(t, err, nil)
				work[i][0], work[i][1] = mustLock(t, t.Context(), l, key).Context(), permit.Context()
				running := make(chan context.Context)
				go l.Once(t.Context(), key, nil, func(ctx context.Context) ([]byte, error) { //nolint:errcheck // only its context matters
					running <- ctx
					<-ctx.Done()
					return nil, nil
				})
				work[i][2] = <-running
			}

			s.odd.cut(f)
			pass(3*lease + lease/5)
			for i := range work {
				for _, ctx := range work[i] {
					want(t, "lost", errors.Is(context.Cause(ctx), core.ErrLost), i%2 == 1)
				}
			}
			want(t, "batches of locks on the healthy shard", s.even.count("renew"), 9)
		})
	}
}

func TestEachShardHasItsOwnRetryQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, l, rival := shardedPair(t)
		even, odd := mustLock(t, t.Context(), l, "0"), mustLock(t, t.Context(), l, "1")
		s.even.cut(refuse)
		s.odd.cut(blackHole)
		wantErr(t, odd.Unlock(), core.ErrUnavailable)
		wantErr(t, even.Unlock(), core.ErrUnavailable)

		s.even.heal()
		pass(200 * time.Millisecond)
		wantFree(t, rival, "0")
		wantBusy(t, rival, "1")
		want(t, "available while one is down", l.Snapshot().Backend.Available, false)

		s.odd.heal()
		pass(time.Second)
		wantFree(t, rival, "1")
	})
}

func TestAnOutageEndsWhenAnotherServerHasTheShardsKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, l, _ := shardedPair(t)
		s.odd.cut(refuse)
		_, err := l.Lock(t.Context(), "1")
		wantErr(t, err, core.ErrUnavailable)

		s.promoted.Store(true)
		wantFree(t, l, "1")
		pass(time.Second)
		want(t, "available", l.Snapshot().Backend.Available, true)
	})
}
