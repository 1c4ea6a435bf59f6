package middleware_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/middleware"
)

func TestUnlockFreesTheKeyAndLeavesTheContextAlive(t *testing.T) {
	eachStack(t, func(t *testing.T, s stack) {
		l := newLocker(t)
		locked, once := lock(l.Locker, middleware.WithWait(0)), idempotent(l.Locker)
		for i, ls := range []layers{{locked}, {once, locked}, {locked, once}, {locked, locked}, {lock(l.Locker, middleware.WithKey("shop")), locked}} {
			contexts := make(chan context.Context, 1)
			s.serve(t, ls, routes{buyRoute: func(w http.ResponseWriter, r *http.Request) {
				ctx, cancel := context.WithTimeout(r.Context(), patience)
				defer cancel()
				want(t, "Unlock", middleware.Unlock(ctx), nil)
				want(t, "a second Unlock", middleware.Unlock(ctx), core.ErrNotHeld)
				_, guarded := core.GuardFrom(ctx)
				_, _ = fmt.Fprintf(w, "%q %v %v %v", l.held(), guarded, ctx.Err(), r.Context().Err())

				l.hold(t, product, core.Wait(0))() // another caller can have it
				unlock := l.hold(t, product)
				defer unlock()
				_, err := l.Lock(ctx, product, core.Wait(0))
				want(t, "the context no longer re-enters", errors.Is(err, core.ErrBusy), true)
				contexts <- r.Context()
			}}).do(buy, "", fmt.Sprint(key, i)).want(200, `"" false <nil> <nil>`)
			want(t, "the context after the handler", (<-contexts).Err(), context.Canceled)
		}
	})
	want(t, "Unlock without Lock", middleware.Unlock(t.Context()), core.ErrNotHeld)
}

// underLock runs f as the handler of a request with the context ctx.
func underLock(ctx context.Context, l *locker, target string, f func(context.Context), opts ...middleware.LockOption) {
	h := muxRoutes(layers{lock(l.Locker, opts...)}, routes{buyRoute: func(_ http.ResponseWriter, r *http.Request) { f(r.Context()) }})
	h.ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, http.MethodPost, target, nil))
}

func TestWhatEndsTheContextAroundUnlock(t *testing.T) {
	const target = product + "/buy"
	holdFor := middleware.WithLockOptions(core.HoldFor(time.Second))
	synctest.Test(t, func(t *testing.T) {
		l, ran := newLocker(t), 0
		for _, unlock := range []bool{false, true} {
			bounded, cancel := context.WithTimeout(t.Context(), time.Minute)
			underLock(bounded, l, target, func(ctx context.Context) {
				done := ctx.Done()
				if ran++; unlock {
					want(t, "Unlock", middleware.Unlock(ctx), nil)
				}
				<-done
				want(t, "the request's deadline", ctx.Err(), context.DeadlineExceeded)
			})
			cancel()
		}
		underLock(t.Context(), l, target, func(ctx context.Context) {
			ran++
			want(t, "Unlock", middleware.Unlock(ctx), nil)
			time.Sleep(time.Minute)
			want(t, "the context, long after HoldFor", ctx.Err(), nil)
		}, holdFor)
		underLock(t.Context(), l, target, func(ctx context.Context) {
			ran++
			time.Sleep(time.Minute)
			want(t, "Unlock reports the loss", errors.Is(middleware.Unlock(ctx), core.ErrLost), true)
			want(t, "the cause", context.Cause(ctx), core.ErrLost)
		}, holdFor)
		underLock(t.Context(), l, target, func(outer context.Context) {
			underLock(outer, l, "/products/43/buy", func(ctx context.Context) {
				ran++
				want(t, "Unlock", middleware.Unlock(ctx), nil)
				want(t, "held for the request that made this one", l.held(), product)
			})
		})
		want(t, "handlers", ran, 5)
	})
}
