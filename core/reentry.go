package core

import (
	"context"
	"fmt"
	"time"
)

var errDegraded = &refusal{
	fmt.Errorf("%w: the key is held without a lease, and only a call with LocalOnOutage may re-enter it", ErrUnavailable),
	probeEvery,
}

// reenters returns the hold on key of the innermost guard that g's context comes
// from, or nil. The caller holds the mutex of the key's shard.
func (g *Guard) reenters(key string) *hold { return g.locker.heldBy(g.enclosing, key) }

// Holds reports whether ctx comes from a guard of this Locker that has the key, in
// either mode, and has not been unlocked. A call that locks the key with ctx would
// re-enter. That stays so after a lost lease, which ends ctx.
func (l *Locker) Holds(ctx context.Context, key string) bool {
	return l.heldBy(innermostGuard(ctx), key) != nil
}

func (l *Locker) heldBy(innermost *Guard, key string) *hold {
	for outer := innermost; outer != nil; outer = outer.enclosing {
		if outer.locker != l || outer.is(unlocked) {
			continue
		}
		if h := outer.holdOn(key); h != nil {
			return h
		}
	}
	return nil
}

// reenterLocked queues h inside h.outer, which already has all that the store can
// give, so that neither an outage nor Close stands in its way.
func (e *entry) reenterLocked(h *hold, now time.Duration) {
	outer := h.outer
	if outer.inner == nil {
		outer.inner = new(gate)
	}
	e.checkLeaseLocked(now)
	switch {
	case outer.guard.is(lost):
		h.err = ErrLost
	case outer.guard.shared && !h.guard.shared:
		h.err = ErrUpgrade
	case outer.degraded && !h.guard.local:
		h.err = errDegraded
	case h.guard.try && outer.inner.blocks(h):
		h.err = e.retryLocked(ErrBusy, now)
	default:
		h.state, h.depth = waiting, int32(outer.inner.queue.len)
		outer.inner.enqueue(h)
		e.advanceNestedLocked(outer, now)
	}
}

// advanceNestedLocked serves those who wait inside outer. If outer is unlocked
// and nobody is left inside, it leaves its own gate.
func (e *entry) advanceNestedLocked(outer *hold, now time.Duration) {
	inner := outer.inner
	for h := inner.queue.front; h != nil && inner.admits(h); h = inner.queue.front {
		if h.degraded = outer.degraded; !h.guard.shared {
			h.token = outer.token
		}
		e.grantLocked(h, now)
	}
	if outer.state == draining && inner.holders.len == 0 {
		e.leaveLocked(outer, now)
	}
}
