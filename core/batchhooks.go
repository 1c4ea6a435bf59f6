package core

import (
	"context"
	"errors"
	"log/slog"

	"go.opentelemetry.io/otel/trace"

	"github.com/tierlock/tierlock/core/internal/admission"
	"github.com/tierlock/tierlock/core/internal/errs"
	"github.com/tierlock/tierlock/core/internal/hooks"
	"github.com/tierlock/tierlock/core/internal/keylock"
	"github.com/tierlock/tierlock/core/internal/lease"
	"github.com/tierlock/tierlock/core/internal/telemetry"
)

// hookExport lets a Locker embed a hooks.Export under a name that is not exported.
type hookExport = hooks.Export

// batchHooks implements [hooks.Batches]. A batch's callers are not in the key's
// machine. They only count among the entry's waiters, which keeps the entry alive.
type batchHooks struct{ l *Locker }

func (b batchHooks) Admit(c *hooks.Caller) error {
	l := b.l
	if err := checkKey(c.Key); err != nil {
		return err
	}
	c.Span = l.telemetry.StartBatchCall(c.Context, c.Key, c.Name)
	switch {
	case c.Context.Err() != nil:
		return errs.FromContext(c.Context)
	case c.Reenters:
		return nil
	}
	s := l.table.lock(c.Key)
	defer s.mu.Unlock()
	if l.closing.Load() {
		return ErrClosed
	}
	e, now := s.entryLocked(l, lockSpace, c.Key), l.now(c.Key)
	c.Arrived = now.Time
	err := e.machine.OutageAt(now)
	if err == nil {
		err = e.admitLocked(batchWaiter(c), now.Time)
	}
	if c.Counted = err == nil; c.Counted {
		return nil
	}
	defer e.tickLocked() // the entry may be new
	if queue := e.machine.Queue(); errors.Is(err, ErrOverloaded) && e.waiters+queue.NumWaiters()+queue.NumHolders() == 0 {
		return nil // the key may be free; if it is not, the caller's batch is refused as Lock would be
	}
	return e.withEstimateLocked(err, now.Time)
}

func batchWaiter(c *hooks.Caller) waiter {
	return waiter{c.Context, c.Arrived, defaultWait(c.Context)}
}

// leave ends the waits of n callers, of whom c came first.
func (b batchHooks) leave(n int, c *hooks.Caller, err error) {
	b.l.table.with(lockSpace, c.Key, func(e *entry) {
		if err == nil {
			e.batchSize = n
		}
		e.leaveLocked(n, batchWaiter(c), err, b.l.clock())
		e.tickLocked()
	})
}

// sweep returns the sweep that is due among the callers for key, or nil.
func (b batchHooks) sweep(key string) (refuse hooks.Sweep) {
	b.l.table.with(lockSpace, key, func(e *entry) {
		now := b.l.clock()
		if e.sweepBatch && e.admission.Shedding(now) {
			sweep, estimate := e.admission.Sweep(e.waiters, e.service(), now), e.freeInLocked(now)
			refuse = func(c *hooks.Caller) error {
				if c.Counted && sweep.Refuses(b.l.describe(batchWaiter(c))) {
					return errs.WithRetryAfter(errShed, spread(estimate))
				}
				return nil
			}
		}
		e.sweepBatch = false
	})
	return refuse
}

func (b batchHooks) WaitError(c *hooks.Caller) error {
	err := ErrTimeout
	if c.Context.Err() != nil {
		err = errs.FromContext(c.Context)
	}
	b.l.table.with(lockSpace, c.Key, func(e *entry) {
		now := e.now()
		if !c.Reenters {
			err = e.waitErrorLocked(&keylock.Request[*hold]{Arrived: c.Arrived}, err, now)
		}
		err = e.withEstimateLocked(err, now.Time)
	})
	return err
}

func (b batchHooks) Finish(c *hooks.Caller, err error) {
	until := c.Start.At
	switch {
	case !c.Counted:
	case !c.Start.Started:
		b.leave(1, c, err)
		until = b.l.clock()
	case c.Context.Err() != nil, c.Start.At-c.Arrived >= admission.MinWait && forNobody(c.Context):
		b.l.table.with(lockSpace, c.Key, func(e *entry) {
			e.wastedLocked(batchWaiter(c), b.l.clock())
			e.tickLocked()
		})
	}
	b.l.telemetry.BatchCallEnded(telemetry.BatchCall{
		Key: c.Key, Name: c.Name, Span: c.Span, Batch: c.Start.Span, Queued: c.Counted, Started: c.Start.Started,
		Blocked: c.Counted && (c.Start.Blocked || !c.Start.Started), Arrived: c.Arrived, Waited: until - c.Arrived, Err: err,
	})
}

func (b batchHooks) Do(ctx context.Context, key, name string, take func(hooks.Start, hooks.Sweep) []*hooks.Caller, run func(context.Context) error) (err error) {
	l := b.l
	ctx, span := l.telemetry.StartBatch(ctx, key, name)
	defer func() { l.telemetry.BatchEnded(span, err) }()
	g, err := l.lockOne(ctx, key, &lockConfig{name: name, wait: lease.Never, waitSet: true, forBatch: true})
	if err != nil {
		return err
	}
	return g.run(func(ctx context.Context) error {
		callers := take(hooks.Start{Started: true, Blocked: g.holds[0].blocked, At: l.clock(), Span: span}, b.sweep(key))
		if len(callers) == 0 {
			return nil
		}
		if callers[0].Counted { // one that is not is alone
			b.leave(len(callers), callers[0], nil)
		}
		l.telemetry.BatchFilled(ctx, span, name, len(callers), func(i int) trace.Span { return callers[i].Span })
		return run(ctx)
	})
}

func (b batchHooks) LogFault(message, key, name string, attrs ...slog.Attr) {
	t := b.l.telemetry
	t.Log(slog.LevelError, message, append(attrs, t.KeyAttr(key), slog.String("name", name))...)
}
