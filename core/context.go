package core

import (
	"context"
	"time"
)

// ContextKey is for frameworks whose own request type is a context that hides the
// request's. If ctx.Value(ContextKey) is a context, tierlock looks there for a
// guard, a span and [IsRerun]. Package ginlock sets it, so that a handler can
// re-enter with Gin's c.
const ContextKey = "tierlock.context"

// GuardFrom returns the innermost guard that ctx comes from and that has not been
// unlocked. A handler uses it to get its fencing token, so it skips permits, which have none.
func GuardFrom(ctx context.Context) (*Guard, bool) {
	for g := innermostGuard(ctx); g != nil; g = g.enclosing {
		if !g.is(unlocked) && !g.isPermit() {
			return g, true
		}
	}
	return nil, false
}

// Holds reports whether ctx comes from a guard of this Locker that has locked the key, in
// either mode, and has not been unlocked. A call that locks the key with ctx would
// re-enter. That stays so after a lost lease, which ends ctx.
func (l *Locker) Holds(ctx context.Context, key string) bool {
	return l.heldBy(innermostGuard(ctx), key) != nil
}

// heldBy returns the hold on key of the innermost guard that has one, from g outwards.
// Under the mutex of the key's shard, that hold cannot end.
func (l *Locker) heldBy(g *Guard, key string) *hold {
	for ; g != nil; g = g.enclosing {
		if g.locker != l || g.is(unlocked) || g.isPermit() {
			continue
		}
		if h := g.holdOn(key); h != nil {
			return h
		}
	}
	return nil
}

// hiddenContext returns the context that ctx has under [ContextKey], or nil.
func hiddenContext(ctx context.Context) context.Context {
	hidden, _ := ctx.Value(ContextKey).(context.Context)
	return hidden
}

func innermostGuard(ctx context.Context) *Guard {
	found := ctx.Value(ContextKey)
	if c, ok := found.(*guardContext); ok {
		return (*Guard)(c)
	}
	if hidden, ok := found.(context.Context); ok {
		c, _ := hidden.Value(ContextKey).(*guardContext)
		return (*Guard)(c)
	}
	return nil
}

// A guardContext is a Guard seen as a context. It behaves as one from
// context.WithCancelCause, but makes that only when somebody waits on it or it
// has ended, which saves a short section several allocations.
type guardContext Guard

func (c *guardContext) Deadline() (time.Time, bool) { return c.parent.Deadline() }

func (c *guardContext) Done() <-chan struct{} { return (*Guard)(c).cancelable().Done() }

func (c *guardContext) Err() error {
	if c.state.Load() == 0 && c.parent.Err() == nil {
		return nil
	}
	return (*Guard)(c).cancelable().Err()
}

// Value gives package context the real context, once there is one. It asks for
// that only after calling Done, or getting an error from Err.
func (c *guardContext) Value(key any) any {
	if key == ContextKey {
		return c
	}
	g := (*Guard)(c)
	if g.signals.Load() != nil {
		s := g.lockSignals()
		ctx := s.ctx
		s.mu.Unlock()
		if ctx != nil {
			return ctx.Value(key)
		}
	}
	return g.base().Value(key)
}

// String keeps package fmt out of fields that a mutex guards.
func (c *guardContext) String() string { return "tierlock.Guard.Context" }

// base is the caller's context, with the hold span if there is one.
func (g *Guard) base() context.Context {
	if ctx := g.trace.HoldContext(); ctx != nil {
		return ctx
	}
	return g.parent
}

func (g *Guard) cancelable() context.Context {
	s := g.lockSignals()
	defer s.mu.Unlock()
	return g.cancelableLocked(s)
}

func (g *Guard) cancelableLocked(s *signals) context.Context {
	if s.ctx == nil {
		s.ctx, s.cancel = context.WithCancelCause(g.base())
		if g.is(unlocked) {
			s.cancel(nil)
		}
	}
	return s.ctx
}
