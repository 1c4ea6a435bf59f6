package core

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/tierlock/tierlock/core/internal/errs"
	"github.com/tierlock/tierlock/core/internal/hooks"
	"github.com/tierlock/tierlock/core/internal/lease"
)

// Lock waits for the key, and returns a guard that the caller must unlock.
// A key is 1 to [MaxKeyLen] bytes of any value; [Key] builds one from parts.
//
// If ctx comes from a live guard of this Locker that holds the key, Lock
// re-enters: it returns a nested guard with the same token. Goroutines that
// re-enter through one guard take turns with each other, and the key is freed
// when all the guards are unlocked.
func (l *Locker) Lock(ctx context.Context, key string, opts ...LockOption) (*Guard, error) {
	c, err := l.lockConfig(opts)
	if err != nil {
		return nil, err
	}
	return l.lockOne(ctx, key, &c)
}

// TryLock is [Locker.Lock], except that it returns [ErrBusy] instead of waiting
// for another holder. It does wait for the store's answer.
func (l *Locker) TryLock(ctx context.Context, key string, opts ...LockOption) (*Guard, error) {
	c, err := l.lockConfig(opts)
	if err != nil {
		return nil, err
	}
	c.wait, c.waitSet = 0, true
	return l.lockOne(ctx, key, &c)
}

// LockAll takes all the keys or none, in an order that every process shares, so
// calls that name them in different orders cannot deadlock. There may be up to
// [MaxKeys], and a repeated key counts once. [Wait] bounds the whole call, and
// losing any key ends the guard.
func (l *Locker) LockAll(ctx context.Context, keys []string, opts ...LockOption) (*Guard, error) {
	c, err := l.lockConfig(opts)
	if err != nil {
		return nil, err
	}
	if keys, err = orderKeys(keys); err != nil {
		return nil, err
	}
	g := &Guard{holds: make([]hold, len(keys))}
	for i, key := range keys {
		g.holds[i].key = key
	}
	return l.lock(ctx, g, &c)
}

// Do runs fn with the key held and the guard's context, and frees the key even if
// fn panics. It returns fn's error, joined with [ErrLost] if the lease lapsed.
// A release that fails is only logged, so that nobody repeats finished work.
func (l *Locker) Do(ctx context.Context, key string, fn func(context.Context) error, opts ...LockOption) error {
	g, err := l.Lock(ctx, key, opts...)
	if err != nil {
		return err
	}
	return g.run(fn)
}

func (g *Guard) run(fn func(context.Context) error) (err error) {
	defer func() {
		switch unlocked := g.Unlock(); {
		case unlocked == nil:
		case g.is(lost):
			if !errors.Is(err, ErrLost) {
				err = errors.Join(err, ErrLost)
			}
		case !errors.Is(unlocked, ErrNotHeld): // fn may unlock early, through GuardFrom
			g.locker.telemetry.Log(slog.LevelWarn, "tierlock: release failed, so the key stays taken for up to one lease",
				g.locker.telemetry.KeyAttr(g.holds[0].key), slog.Any("error", unlocked))
		}
	}()
	return fn(g.Context())
}

func (l *Locker) lockOne(ctx context.Context, key string, c *lockConfig) (*Guard, error) {
	if err := checkKey(key); err != nil {
		return nil, err
	}
	g := new(Guard)
	g.holds = g.only[:]
	g.only[0].key = key
	return l.lock(ctx, g, c)
}

// lock takes g's keys in order.
func (l *Locker) lock(ctx context.Context, g *Guard, c *lockConfig) (*Guard, error) {
	g.locker, g.parent, g.enclosing = l, ctx, innermostGuard(ctx)
	g.name, g.forBatch, g.trace = c.name, c.forBatch, l.telemetry.TraceLock(ctx)
	if g.wait = c.wait; g.wait == 0 {
		g.wait = defaultWait(ctx)
	}
	// A tracer or a meter may panic too, and a server would recover and go on.
	var arrived []hold
	defer func() {
		if arrived != nil {
			g.giveBack(arrived)
		}
	}()
	for i := range g.holds {
		h := &g.holds[i]
		h.guard, h.Caller = g, h
		h.Mode, h.Limit, h.Try, h.AllowDegraded = c.mode, c.limit, c.waitSet && c.wait == 0, c.allowDegraded
		err := h.acquire(ctx)
		if arrived = g.holds[:i+1]; err == nil && g.is(lost) {
			err = g.lostEarly()
		}
		h.reportWait(i, err)
		if err != nil {
			return nil, err
		}
	}
	g.begin(c.holdFor)
	arrived = nil
	return g, nil
}

// defaultWait bounds a wait that no option does.
func defaultWait(ctx context.Context) time.Duration {
	if _, ok := ctx.Deadline(); ok {
		return lease.Never
	}
	return hooks.DefaultWait
}

// lostEarly is the error for a guard that was lost before its caller got it.
func (g *Guard) lostEarly() error {
	if g.locker.closing.Load() {
		return ErrClosed
	}
	return errs.Outage(fmt.Errorf("%w before the call could return", ErrLost))
}
