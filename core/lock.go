package core

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/tierlock/tierlock/core/internal/errs"
	"github.com/tierlock/tierlock/core/internal/hooks"
	"github.com/tierlock/tierlock/core/internal/keylock"
	"github.com/tierlock/tierlock/core/internal/lease"
	"github.com/tierlock/tierlock/core/internal/rwqueue"
	"github.com/tierlock/tierlock/core/internal/telemetry"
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
		g.wait = hooks.DefaultWait
		if _, ok := ctx.Deadline(); ok {
			g.wait = lease.Never
		}
	}
	for i := range g.holds {
		h := &g.holds[i]
		h.guard, h.Caller = g, h
		h.Mode, h.Try, h.AllowDegraded = c.mode, c.waitSet && c.wait == 0, c.allowDegraded
		err := l.acquire(ctx, h)
		if err == nil && g.is(lost) {
			err = g.lostEarly()
		}
		h.reportWait(i, err)
		if err != nil {
			g.giveBack(g.holds[:i+1])
			return nil, err
		}
	}
	g.begin(c.holdFor)
	return g, nil
}

// A hold is one guard's use of one key, from arrival to unlock. The mutex of the
// key's shard guards it, except for what is final once it is granted or refused.
type hold struct {
	keylock.Request[*hold]
	guard *Guard
	key   string
	entry *entry // nil if it was refused before it reached the key

	// wake is made when its goroutine has to sleep. It gets a signal when the hold
	// is decided, and another when a release that it waits for has ended.
	wake      chan struct{}
	timer     *time.Timer // armed only when the deadline is near
	released  error       // the outcome of that release
	releasing bool        // that signal is still to be received
	opposed   bool        // somebody was in its way
	counted   bool        // against the limits on waiters
}

func (h *hold) signal() {
	if h.wake != nil {
		h.wake <- struct{}{}
	}
}

// expectSignals makes room for both signals, so that sending never blocks.
func (h *hold) expectSignals() {
	if h.wake == nil {
		h.wake = make(chan struct{}, 2)
	}
}

// acquire returns when h is granted or refused. After an error h may still hold the
// key, and the caller must give it back.
func (l *Locker) acquire(ctx context.Context, h *hold) error {
	if ctx.Err() != nil {
		h.Arrived = l.clock()
		h.Decided = h.Arrived
		return errs.FromContext(ctx)
	}
	if waiting := l.arrive(ctx, h); waiting {
		h.await(ctx)
	}
	if h.Err == nil && ctx.Err() != nil {
		return errs.FromContext(ctx) // the grant won the race, but the caller could not use the key
	}
	return h.Err
}

// arrive gives h to its key's machine. If that leaves h waiting for nothing but the
// store's answer, it asks the store. It reports whether h must then await its signal.
func (l *Locker) arrive(ctx context.Context, h *hold) (await bool) {
	s := l.table.lock(h.key)
	defer s.mu.Unlock()
	now := l.now()
	switch outer := l.heldBy(h.guard.enclosing, h.key); {
	case outer == nil && l.closing.Load():
		h.Err = ErrClosed
	case outer != nil && outer.guard.is(lost): // perhaps through another of its keys
		h.Err = ErrLost
	case outer != nil:
		h.Outer = &outer.Request
	}
	if h.Err != nil {
		h.Arrived, h.Decided = now.Time, now.Time
		return false
	}

	e := s.entryLocked(l, h.key)
	h.entry = e
	e.machine.Arrive(&h.Request, now)
	if h.Waiting() {
		h.armLocked(now.Time)
		if e.machine.Unopposed(&h.Request) {
			e.opener = h
		} else {
			h.expectSignals()
			e.countWaiterLocked(h, now)
		}
	}
	switch {
	case !e.settleLocked(now):
	case e.opener != h || e.call.releases():
		e.startCallLocked()
	default:
		e.caller = h
		e.interrupt.Reset(ctx)
		s.mu.Unlock()
		answer := l.locks.send(&e.call, &e.interrupt)
		s.mu.Lock()
		e.caller, now = nil, l.now()
		if e.interrupt.Reset(l.ctx); ctx.Err() != nil {
			h.withdrawLocked(errs.FromContext(ctx), now)
		}
		e.answeredLocked(&answer, now)
	}
	if h.Waiting() {
		h.expectSignals()
	}
	return h.wake != nil
}

// await blocks until a waiting hold is decided, and withdraws it if ctx ends first.
func (h *hold) await(ctx context.Context) {
	if done := ctx.Done(); done == nil {
		<-h.wake
	} else {
		select {
		case <-h.wake:
		case <-done:
			h.withdraw(errs.FromContext(ctx))
			<-h.wake
		}
	}
	if h.releasing {
		awaitBriefly(h)
	}
}

// withdraw refuses h with err, unless a grant or refusal has won the race to the mutex.
func (h *hold) withdraw(err error) {
	e := h.entry
	e.shard.mu.Lock()
	defer e.shard.mu.Unlock()
	if now := e.locker.now(); h.withdrawLocked(err, now) {
		e.stepLocked(now)
	}
}

func (h *hold) withdrawLocked(err error, now keylock.Now) (withdrawn bool) {
	if !h.Waiting() {
		return false
	}
	h.expectSignals()
	h.releasing = h.entry.machine.Withdraw(&h.Request, h.entry.waitErrorLocked(&h.Request, err, now), now)
	return true
}

// waitErrorLocked tells a wait that ran out on a busy key from one that ran out on a
// store that is down or silent.
func (e *entry) waitErrorLocked(r *keylock.Request[*hold], err error, now keylock.Now) error {
	if errors.Is(err, ErrTimeout) {
		if fault := e.machine.StoreFault(r, now); fault != nil {
			return errs.TimeoutBecause(fault)
		}
	}
	return err
}

// armLocked starts h's timer if its deadline may come before the renewer's next tick.
func (h *hold) armLocked(now time.Duration) {
	g := h.guard
	if deadline := lease.After(g.holds[0].Arrived, g.wait); h.timer == nil && g.locker.keys.Lease.Imminent(deadline, now) {
		h.timer = time.AfterFunc(deadline-now, func() { h.withdraw(ErrTimeout) })
	}
}

// lostEarly is the error for a guard that was lost before its caller got it.
func (g *Guard) lostEarly() error {
	if g.locker.closing.Load() {
		return ErrClosed
	}
	return errs.Outage(fmt.Errorf("%w before the call could return", ErrLost))
}

func (h *hold) describe() telemetry.Lock {
	return telemetry.Lock{Key: h.key, Name: h.guard.name, Shared: h.Mode == rwqueue.Shared, Token: h.Token}
}

// reportWait tells telemetry how the wait for the guard's key of that index ended.
func (h *hold) reportWait(index int, err error) {
	w := telemetry.Wait{
		Lock: h.describe(), Index: index, Depth: int(h.Depth), Arrived: h.Arrived, Local: h.Decided - h.Arrived,
		Opposed: h.opposed, Leased: h.Leased, ForBatch: h.guard.forBatch, Err: err,
		Handoff: err == nil && !h.Leased && h.Outer == nil && !h.Degraded,
	}
	if h.Leased {
		w.Local, w.Lease = h.LeaseWaitStart-h.Arrived, h.Decided-h.LeaseWaitStart
	}
	if err != nil {
		w.Token = 0
	}
	h.guard.locker.telemetry.Waited(&h.guard.trace, &w)
}
