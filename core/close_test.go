package core_test

import (
	"context"
	"testing"
	"time"

	"github.com/tierlock/tierlock/core"
)

func closing(ctx context.Context, l *core.Locker) *caller {
	return call(ctx, func(ctx context.Context) (*core.Guard, error) { return nil, l.Close(ctx) })
}

func TestClose(t *testing.T) {
	bubble(t, "refuses callers, and waits for holders", func(t *testing.T) {
		_, l, rival := pair(t)
		g, other := mustLock(t, t.Context(), l, "k"), mustLock(t, t.Context(), rival, "other")
		local, remote := queue(t.Context(), l, "k"), queue(t.Context(), l, "other")
		a, b := closing(t.Context(), l), closing(t.Context(), l)
		wantErr(t, local.returned(t), core.ErrClosed)
		wantErr(t, remote.returned(t), core.ErrClosed)
		_, err := l.Lock(t.Context(), "new")
		wantErr(t, err, core.ErrClosed)
		_, _, err = l.Once(t.Context(), "new", nil, nil)
		wantErr(t, err, core.ErrClosed)
		wantErr(t, l.ReadOptimistic(t.Context(), "new", nil), core.ErrClosed)

		pass(3 * lease)
		a.waits(t)
		wantBusy(t, rival, "k")
		mustUnlock(t, mustLock(t, g.Context(), l, "k"), g, other)
		want(t, "Close", a.returned(t), nil)
		want(t, "a second Close", b.returned(t), nil)
		wantFree(t, rival, "k")
		wantFree(t, rival, "other")
	})
	bubble(t, "frees no key under a holder", func(t *testing.T) {
		k, l, rival := pair(t)
		g := mustLock(t, t.Context(), l, "k")
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		wantErr(t, l.Close(ctx), context.DeadlineExceeded)
		want(t, "cause", context.Cause(g.Context()), core.ErrLost)
		k.settings.Notify(core.Notice{Ticket: k.lastTicket()})
		pass(0)
		wantBusy(t, rival, "k")
		pass(lease)
		wantFree(t, rival, "k")
		wantErr(t, g.Unlock(), core.ErrLost)
		want(t, "calls", k.count(), 1)
	})
	bubble(t, "withdraws waiters even with no time left", func(t *testing.T) {
		k, l, rival := pair(t)
		g := mustLock(t, t.Context(), rival, "k")
		queue(t.Context(), l, "k")
		k.set(slowReply(time.Millisecond), false)
		want(t, "Close", l.Close(ended()), nil)
		mustUnlock(t, g)
		wantFree(t, rival, "k")
	})
	bubble(t, "does not wait for a store that is down", func(t *testing.T) {
		k, l, _ := pair(t)
		k.cut(blackHole)
		w := queue(t.Context(), l, "k")
		c := closing(t.Context(), l)
		wantErr(t, w.returned(t), core.ErrClosed)
		pass(3 * time.Second)
		want(t, "Close", c.returned(t), nil)
	})
	bubble(t, "lets an attempt save", func(t *testing.T) {
		_, l, rival := pair(t)
		a := startOnce(t.Context(), l)
		waiter := startOnce(t.Context(), l, core.AwaitResult(time.Hour))
		c := closing(t.Context(), l)
		wantErr(t, waiter.returned(t), core.ErrClosed)
		pass(3 * lease)
		c.waits(t)
		a.finish(nil)
		want(t, "Close", c.returned(t), nil)
		wantReplay(t, rival)
	})
	bubble(t, "tells an attempt that it cannot wait for", func(t *testing.T) {
		_, l, rival := pair(t)
		a := startOnce(t.Context(), l)
		wantErr(t, l.Close(ended()), context.Canceled)
		want(t, "cause", context.Cause(a.ctx), core.ErrLost)
		wantErr(t, retry(t, rival), core.ErrBusy)
		a.finish(nil)
		want(t, "error", a.returned(t), nil)
		pass(lease)
		wantErr(t, retry(t, rival), core.ErrOutcomeUnknown)
	})
}

func TestCloseWithNoTimeLeftSettlesOnceKeys(t *testing.T) {
	bubble(t, "withdraws a claim", func(t *testing.T) {
		k, l, rival := pair(t)
		k.set(slowReply(time.Millisecond), false)
		c := startOnce(t.Context(), l)
		want(t, "Close", l.Close(ended()), nil)
		wantErr(t, c.returned(t), core.ErrClosed)
		startOnce(t.Context(), rival).runs(t)
	})
	bubble(t, "sees a save through", func(t *testing.T) {
		k, l, rival := pair(t)
		c := startOnce(t.Context(), l).runs(t)
		k.set(first(1, "swap", refuse), false)
		c.finish(nil)
		_ = l.Close(ended())
		wantReplay(t, rival)
	})
}
