package core_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlock/tierlock/core"
)

func TestReentry(t *testing.T) {
	bubble(t, "shares the token, and frees the key last", func(t *testing.T) {
		k, l, rival := pair(t)
		outer := mustLock(t, t.Context(), l, "k")
		between := mustLock(t, outer.Context(), l, "other")
		inner := mustLock(t, between.Context(), l, "k", core.Wait(0))
		want(t, "token", inner.Token(), outer.Token())
		want(t, "calls", k.count(), 2)
		mustUnlock(t, outer)
		pass(3 * lease)
		wantBusy(t, l, "k")
		wantBusy(t, rival, "k")
		mustUnlock(t, inner)
		wantFree(t, rival, "k")
	})
	bubble(t, "makes goroutines take turns", func(t *testing.T) {
		l := newLocker(t, core.InProcess())
		outer := mustLock(t, t.Context(), l, "k")
		a, b := queue(outer.Context(), l, "k"), queue(outer.Context(), l, "k").waits(t)
		c := queue(outer.Context(), l, "k", core.Wait(5*time.Second))
		_, err := l.TryLock(outer.Context(), "k")
		wantErr(t, err, core.ErrBusy)
		pass(5 * time.Second)
		wantErr(t, c.returned(t), core.ErrTimeout)
		mustUnlock(t, a.holds(t))
		mustUnlock(t, b.holds(t), outer)
		wantFree(t, l, "k")
	})
	bubble(t, "is not for a context that outlived its guard", func(t *testing.T) {
		l := newLocker(t, core.InProcess())
		old := mustLock(t, t.Context(), l, "k")
		stale := context.WithoutCancel(old.Context())
		mustUnlock(t, old)
		mustLock(t, t.Context(), l, "k")
		_, err := l.TryLock(stale, "k")
		wantErr(t, err, core.ErrBusy)
		_, ok := core.GuardFrom(stale)
		want(t, "GuardFrom", ok, false)
	})
	bubble(t, "is not for another Locker", func(t *testing.T) {
		_, l, rival := pair(t)
		_, err := rival.TryLock(mustLock(t, t.Context(), l, "k").Context(), "k")
		wantErr(t, err, core.ErrBusy)
	})
	bubble(t, "goes from exclusive to shared, and not back", func(t *testing.T) {
		l := newLocker(t, core.InProcess())
		writer := mustLock(t, t.Context(), l, "k")
		a := mustLock(t, writer.Context(), l, "k", core.Shared())
		mustLock(t, writer.Context(), l, "k", core.Shared(), core.Wait(0))
		want(t, "token", a.Token(), 0)
		_, err := l.Lock(a.Context(), "k")
		wantErr(t, err, core.ErrUpgrade)
		_, err = l.Lock(mustLock(t, t.Context(), l, "r", core.Shared()).Context(), "r")
		wantErr(t, err, core.ErrUpgrade)
	})
	bubble(t, "lets a reader past a writer who waits for it", func(t *testing.T) {
		l := newLocker(t, core.InProcess())
		reader := mustLock(t, t.Context(), l, "k", core.Shared())
		queue(t.Context(), l, "k").waits(t)
		mustLock(t, reader.Context(), l, "k", core.Shared(), core.Wait(0))
	})
	bubble(t, "ends with the lease", func(t *testing.T) {
		k, l, _ := pair(t)
		outer := mustLock(t, t.Context(), l, "k")
		detached := context.WithoutCancel(outer.Context())
		inner, waiter := mustLock(t, detached, l, "k"), queue(detached, l, "k")
		k.cut(refuse)
		<-inner.Lost()
		wantErr(t, waiter.returned(t), core.ErrLost)
		for _, ctx := range []context.Context{detached, outer.Context()} {
			_, err := l.Lock(ctx, "k")
			wantErr(t, err, core.ErrLost)
		}
	})
}

// frameworkContext hides the request's context, as Gin's does.
type frameworkContext struct {
	context.Context
	request context.Context
}

func (c frameworkContext) Value(key any) any {
	if key == core.ContextKey {
		return c.request
	}
	return nil
}

func TestAFrameworksContextReenters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLocker(t, core.InProcess())
		outer := mustLock(t, t.Context(), l, "k")
		request, cancel := context.WithCancel(outer.Context())
		defer cancel()
		c := frameworkContext{context.Background(), request}
		found, _ := core.GuardFrom(c)
		want(t, "guard", found, outer)
		want(t, "token", mustLock(t, c, l, "k", core.Wait(0)).Token(), outer.Token())
	})
}
