package backendtest

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/batch"
)

var lockerCases = []testCase{
	{name: "LockerExclusion", run: lockerExclusion},
	{name: "LockerGivesUp", run: lockerGivesUp},
	{name: "LockerLoss", run: lockerLoss, awaitsExpiry: true},
	{name: "LockerShared", run: lockerShared},
	{name: "LockerReadOptimistic", run: lockerReadOptimistic},
	{name: "LockerOnce", run: lockerOnce},
	{name: "LockerBatch", run: lockerBatch},
}

func (e *env) locker(lease time.Duration, opts ...core.Option) *core.Locker {
	e.Helper()
	l, err := core.New(e.namespace, e.backend(lease), append(opts,
		core.WithLease(lease),
		core.WithStoreTimeout(2*maxDelay),
		core.WithHandoff(3, time.Second), // so that keys change process often
		core.WithLogger(slog.New(slog.DiscardHandler)))...)
	e.must("core.New", err)
	e.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), maxDelay)
		defer cancel()
		if err := l.Close(ctx); err != nil && !e.Failed() {
			e.Errorf("closing a Locker: %v", err)
		}
	})
	return l
}

// lock takes the key until the case ends, unless it is unlocked sooner.
func (e *env) lock(l *core.Locker, opts ...core.LockOption) *core.Guard {
	e.Helper()
	g, err := l.Lock(e.ctx(), key, opts...)
	e.must("Lock", err)
	e.Cleanup(func() { _ = g.Unlock() })
	return g
}

// mustFail checks that a call for the key fails as it should.
func (e *env) mustFail(ctx context.Context, l *core.Locker, want error, opts ...core.LockOption) {
	e.Helper()
	e.wantError("Do", l.Do(ctx, key, func(context.Context) error { return nil }, opts...), want)
}

// lacks reports whether the store's sessions lack an ability.
func lacks[S core.Session](e *env) bool {
	_, ok := e.open(e.long).session.(S)
	return !ok
}

func lockerExclusion(e *env) {
	lockers := []*core.Locker{e.locker(e.long), e.locker(e.long), e.locker(e.long)}
	wanted := [][]string{{key}, {key, "another"}, {"another", key}, {key}}
	var inside, token atomic.Int64
	var wg sync.WaitGroup
	for i := range len(lockers) * len(wanted) {
		wg.Go(func() {
			for range 4 {
				g, err := lockers[i%len(lockers)].LockAll(context.Background(), wanted[i%len(wanted)], core.Wait(6*maxDelay))
				if err != nil {
					e.Errorf("LockAll: %v", err)
					return
				}
				if inside.Add(1) != 1 {
					e.Error("two guards hold the key at once")
				}
				if before := token.Swap(g.TokenFor(key)); before >= g.TokenFor(key) {
					e.Errorf("token %d came after %d", g.TokenFor(key), before)
				}
				time.Sleep(time.Millisecond) // leaves room for an overlap
				inside.Add(-1)
				if err := g.Unlock(); err != nil {
					e.Errorf("Unlock: %v", err)
				}
			}
		})
	}
	wg.Wait()
}

func lockerGivesUp(e *env) {
	a, b := e.locker(e.long), e.locker(e.long)
	holder := e.lock(a)
	e.mustFail(e.ctx(), b, core.ErrBusy, core.Wait(0))
	e.mustFail(e.ctx(), b, core.ErrTimeout, core.Wait(100*time.Millisecond))
	ctx, cancel := context.WithCancel(e.ctx())
	time.AfterFunc(100*time.Millisecond, cancel)
	e.mustFail(ctx, b, context.Canceled)
	e.must("Unlock", holder.Unlock())
	e.lock(a, core.Wait(maxDelay)) // those who gave up hold nothing
}

func lockerLoss(e *env) {
	l, start := e.locker(e.short), time.Now()
	holder, err := l.Lock(e.ctx(), key, core.HoldFor(e.short/2))
	if age := time.Since(start); errors.Is(err, core.ErrUnavailable) && age > e.short {
		// A Locker refuses a grant that arrives with too little of its lease left.
		e.Skipf("held up for %v of a lease of %v", age, e.short)
	}
	e.must("Lock", err)
	e.Cleanup(func() { _ = holder.Unlock() })
	rival := e.lock(e.locker(e.long), core.Wait(e.expiryLimit()))
	select {
	case <-holder.Lost():
	case <-time.After(maxDelay):
		e.Fatal("a holder was not told that a rival has its key")
	}
	if rival.Token() <= holder.Token() {
		e.Fatalf("token %d came after %d", rival.Token(), holder.Token())
	}
	e.wantError("Unlock", holder.Unlock(), core.ErrLost)
	e.mustFail(e.ctx(), e.locker(e.long), core.ErrBusy, core.Wait(0))
}

func lockerShared(e *env) {
	a, b := e.locker(e.long), e.locker(e.long)
	if lacks[core.SharedSession](e) {
		e.mustFail(e.ctx(), a, errors.ErrUnsupported, core.Shared())
		return
	}
	first, second := e.lock(a, core.Shared()), e.lock(b, core.Shared(), core.Wait(0))
	e.must("Unlock", first.Unlock())
	e.mustFail(e.ctx(), a, core.ErrBusy, core.Wait(0))
	e.must("Unlock", second.Unlock())
	e.lock(a, core.Wait(maxDelay))
	e.mustFail(e.ctx(), b, core.ErrBusy, core.Shared(), core.Wait(0))
}

func lockerReadOptimistic(e *env) {
	a, b := e.locker(e.long), e.locker(e.long)
	runs := 0
	err := a.ReadOptimistic(e.ctx(), key, func(context.Context) error {
		if runs++; runs > 1 {
			return nil
		}
		return b.Do(e.ctx(), key, func(context.Context) error { return nil })
	})
	if lacks[core.StampSession](e) || lacks[core.SharedSession](e) {
		e.wantError("ReadOptimistic", err, errors.ErrUnsupported)
	} else if err != nil || runs != 2 {
		e.Fatalf("a read that a writer overlapped ran %d times with error %v, want twice", runs, err)
	}
}

func lockerOnce(e *env) {
	a, b := e.locker(e.long), e.locker(e.long)
	again := func(context.Context) ([]byte, error) {
		e.Error("Once ran a key twice")
		return nil, nil
	}
	var duplicate error
	_, _, err := a.Once(e.ctx(), key, []byte("order"), func(context.Context) ([]byte, error) {
		_, _, duplicate = b.Once(e.ctx(), key, []byte("order"), again)
		return []byte("receipt"), nil
	})
	if lacks[core.RecordSession](e) {
		e.wantError("Once", err, errors.ErrUnsupported)
		return
	}
	e.must("Once", err)
	e.wantError("Once during the first attempt", duplicate, core.ErrBusy)
	_, _, err = b.Once(e.ctx(), key, []byte("another order"), again)
	e.wantError("Once with another fingerprint", err, core.ErrMismatch)
	result, replayed, err := b.Once(e.ctx(), key, []byte("order"), again)
	if string(result) != "receipt" || !replayed || err != nil {
		e.Fatalf("Once after the first attempt = %q, %t, %v; want a replay of %q", result, replayed, err, "receipt")
	}
}

// lockerBatch has batches and plain locks in three processes draw numbers from one
// counter, by a read and a later write.
func lockerBatch(e *env) {
	const processes, callers, each = 3, 8, 4
	var counter atomic.Int64
	draw := func(n int) []int64 {
		last := counter.Load()
		time.Sleep(time.Millisecond) // leaves room for an overlap
		counter.Store(last + int64(n))
		numbers := make([]int64, n)
		for i := range numbers {
			numbers[i] = last + int64(i)
		}
		return numbers
	}
	var drawn [processes * callers * each]atomic.Bool
	var wg sync.WaitGroup
	for range processes {
		l := e.locker(e.long)
		b := batch.New(l, func(_ context.Context, _ string, in []int) ([]int64, error) { return draw(len(in)), nil })
		for caller := range callers {
			wg.Go(func() {
				ctx, cancel := context.WithTimeout(context.Background(), 6*maxDelay)
				defer cancel()
				for range each {
					var number int64
					var err error
					if caller == 0 {
						err = l.Do(ctx, key, func(context.Context) error { number = draw(1)[0]; return nil })
					} else {
						number, err = b.Do(ctx, key, caller)
					}
					if err != nil || drawn[number].Swap(true) {
						e.Errorf("a caller drew %d with error %v, and wants a number of its own", number, err)
						return
					}
				}
			})
		}
	}
	wg.Wait()
}
