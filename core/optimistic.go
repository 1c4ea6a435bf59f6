package core

import (
	"context"
	"errors"
	"fmt"

	"github.com/tierlock/tierlock/core/internal/patience"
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
	if valid, err := l.readUnlocked(ctx, key, fn); valid {
		return err
	}
	c.shared = true
	g, err := l.lockOne(ctx, key, &c)
	if err != nil {
		return err
	}
	return g.run(fn)
}

// readUnlocked runs fn if that may succeed, and reports whether the run counts.
// Whatever else goes wrong, the locked read meets too, and reports.
func (l *Locker) readUnlocked(ctx context.Context, key string, fn func(context.Context) error) (valid bool, err error) {
	if ctx.Err() != nil {
		return false, nil
	}
	e, writes := l.watch(key)
	if e == nil {
		return false, nil
	}
	defer func() { valid = e.unwatch(writes) && valid }()

	s, p := l.locks, &patience.Patience{Caller: ctx}
	var stamp int64
	if s.do(p, opStamp, func(ctx context.Context) (err error) {
		stamp, err = s.stamper.Stamp(ctx, key)
		return err
	}) != nil || stamp == 0 {
		return false, nil
	}
	defer func() { // even if fn panics, since this ends the store's watch
		valid = s.do(p, opValidate, func(ctx context.Context) (err error) {
			valid, err = s.stamper.Validate(ctx, key, stamp)
			return err
		}) == nil && valid
	}()
	return false, fn(ctx)
}

// watch starts counting the key's writers in this process, of whom the store may
// not know: they can be degraded, or have lost their lease. It returns nil if
// there is one now, or if the store is not to be called.
func (l *Locker) watch(key string) (e *entry, writes int64) {
	s, hash := l.table.lock(key)
	defer s.mu.Unlock()
	if l.closing.Load() || l.locks.outage() != nil {
		return nil, 0
	}
	e = s.entryLocked(hash, key)
	if h := e.root.holders.front; h != nil && !h.guard.shared {
		return nil, 0
	}
	e.watchers++
	return e, e.writes
}

// unwatch reports whether no writer has come since watch.
func (e *entry) unwatch(writes int64) bool {
	e.shard.mu.Lock()
	defer e.shard.mu.Unlock()
	quiet := e.writes == writes
	e.watchers--
	e.proceedLocked(e.locker.now())
	return quiet
}
