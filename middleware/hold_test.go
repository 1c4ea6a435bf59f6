package middleware_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/middleware"
	"github.com/tierlock/tierlock/middleware/internal/rig"
)

// underLock runs f as the handler of a request with the context ctx.
func underLock(ctx context.Context, l *rig.Locker, target string, f func(context.Context), opts ...middleware.LockOption) {
	h := muxRoutes(layers{lock(l.Locker, opts...)}, routes{buyRoute: func(_ http.ResponseWriter, r *http.Request) { f(r.Context()) }})
	h.ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, http.MethodPost, target, nil))
}

func TestWhatEndsTheContextAroundUnlock(t *testing.T) {
	const target = product + "/buy"
	holdFor := middleware.WithLockOptions(core.HoldFor(time.Second))
	synctest.Test(t, func(t *testing.T) {
		l, ran := rig.NewLocker(t), 0
		for _, unlock := range []bool{false, true} {
			bounded, cancel := context.WithTimeout(t.Context(), time.Minute)
			underLock(bounded, l, target, func(ctx context.Context) {
				done := ctx.Done()
				if ran++; unlock {
					rig.Want(t, "Unlock", middleware.Unlock(ctx), nil)
				}
				<-done
				rig.Want(t, "the request's deadline", ctx.Err(), context.DeadlineExceeded)
			})
			cancel()
		}
		underLock(t.Context(), l, target, func(ctx context.Context) {
			ran++
			rig.Want(t, "Unlock", middleware.Unlock(ctx), nil)
			time.Sleep(time.Minute)
			rig.Want(t, "the context, long after HoldFor", ctx.Err(), nil)
		}, holdFor)
		underLock(t.Context(), l, target, func(ctx context.Context) {
			ran++
			time.Sleep(time.Minute)
			rig.Want(t, "Unlock reports the loss", errors.Is(middleware.Unlock(ctx), core.ErrLost), true)
			rig.Want(t, "the cause", context.Cause(ctx), core.ErrLost)
		}, holdFor)
		underLock(t.Context(), l, target, func(outer context.Context) {
			underLock(outer, l, "/products/43/buy", func(ctx context.Context) {
				ran++
				rig.Want(t, "Unlock", middleware.Unlock(ctx), nil)
				rig.Want(t, "held for the request that made this one", l.Held(), product)
			})
		})
		rig.Want(t, "handlers", ran, 5)
	})
}
