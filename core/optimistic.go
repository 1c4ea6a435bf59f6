package core

import (
	"context"
	"errors"
	"fmt"

	"github.com/tierlock/tierlock/core/internal/errs"
	"github.com/tierlock/tierlock/core/internal/rwqueue"
)

// ReadOptimistic runs fn with no lock, and then checks that no exclusive holder of
// the key overlapped it, in any process. If one may have, it runs fn again with
// the key held [Shared], and returns that run's error in place of the first's.
//
// So fn must only read, must cope with a half-made write, and must overwrite
// what its first run gathered. That run delays no writer. The options apply to
// the second. A back end without stamps gives [errors.ErrUnsupported].
func (l *Locker) ReadOptimistic(ctx context.Context, key string, fn func(context.Context) error, opts ...LockOption) error {
	c, err := l.lockConfig(opts)
	if err != nil {
		return err
	}
	if l.locks.stamper == nil || l.locks.sharer == nil {
		return fmt.Errorf("tierlock: this back end has no optimistic reads; use Do with Shared: %w", errors.ErrUnsupported)
	}
	if err := checkKey(key); err != nil {
		return err
	}
	if e, writes := l.watch(ctx, key); e != nil {
		if final, err := e.readUnlocked(ctx, key, writes, fn); final {
			return err
		}
	}
	c.mode = rwqueue.Shared
	g, err := l.lockOne(ctx, key, &c)
	if err != nil {
		return err
	}
	return g.run(fn)
}

// readUnlocked runs fn if that may succeed, and ends the watch on e. It reports whether
// its error is the call's result. Whatever else goes wrong, the locked read meets too.
func (e *entry) readUnlocked(ctx context.Context, key string, writes int64, fn func(context.Context) error) (final bool, err error) {
	l := e.locker
	validate := func(stamp int64) bool { return stamp != 0 && l.locks.validate(key, stamp) }
	began := l.clock()
	stamp, answered := inBackground(ctx, l, func() int64 { return l.locks.stamp(key) }, func(stamp int64) { validate(stamp) })
	if stamp == 0 {
		if e.unwatch(writes); answered {
			return false, nil
		}
		return true, errs.FromContextDuringCall(ctx, l.clock()-began)
	}
	defer func() { // even if fn panics, since validating also ends the store's watch
		valid, _ := inBackground(ctx, l, func() bool { return validate(stamp) }, func(bool) {})
		final = e.unwatch(writes) && valid
	}()
	return false, fn(ctx)
}

// inBackground returns the result of call, which runs in a goroutine so that the
// caller can leave. If ctx ends first it reports false, and orphaned gets the result.
func inBackground[T any](ctx context.Context, l *Locker, call func() T, orphaned func(T)) (result T, ok bool) {
	results, gone := make(chan T), make(chan struct{})
	l.tasks.Go(func() {
		result := call()
		select {
		case results <- result:
		case <-gone:
			orphaned(result)
		}
	})
	select {
	case result = <-results:
		return result, true
	case <-ctx.Done():
		close(gone)
		return result, false
	}
}

// watch starts counting the key's writers in this process, of whom the store may
// not know: they can be degraded, or have lost their lease. It returns nil if
// there is one now, or if the store is not to be called.
func (l *Locker) watch(ctx context.Context, key string) (e *entry, writes int64) {
	if ctx.Err() != nil {
		return nil, 0
	}
	s := l.table.lock(key)
	defer s.mu.Unlock()
	if l.closing.Load() || l.locks.Outage(key) != nil {
		return nil, 0
	}
	if e = s.entryLocked(l, lockSpace, key); !e.machine.Queue().Admits(rwqueue.Shared) {
		return nil, 0
	}
	e.readers++
	return e, e.writes
}

// unwatch reports whether no writer has come since watch.
func (e *entry) unwatch(writes int64) bool {
	e.shard.mu.Lock()
	defer e.shard.mu.Unlock()
	undisturbed := e.writes == writes
	e.readers--
	e.tickLocked()
	return undisturbed
}
