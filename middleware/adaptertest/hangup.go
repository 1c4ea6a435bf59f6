package adaptertest

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/middleware"
	"github.com/tierlock/tierlock/middleware/internal/rig"
)

// startLeaving sends a purchase, whose client hangs up when the result is called.
func startLeaving(t *testing.T, srv rig.Server, header string) (hangUp func()) {
	ctx, cancel := context.WithCancel(t.Context())
	gone := make(chan struct{})
	go func() {
		defer close(gone)
		if res, err := srv.Client().Do(srv.Request(ctx, buy, strings.NewReader("{}"), header)); err == nil {
			_ = res.Body.Close()
			t.Errorf("got %s before the client left", res.Status)
		}
	}()
	return func() {
		cancel()
		<-gone
	}
}

func aClientThatLeavesTheQueueFreesItsIdempotencyKey(t *testing.T, s stack) {
	for _, protocol := range rig.Protocols {
		l := rig.NewLocker(t)
		waits, other := lock(l.Locker, middleware.WithWait(time.Hour)), lock(l.Locker, middleware.WithKey("other"))
		for i, ls := range []layers{
			{idempotent(l.Locker), waits},
			{idempotent(l.Locker, middleware.WithFingerprint()), waits}, // which does not read the body
			{other, idempotent(l.Locker), waits},
			{idempotent(l.Locker), other, waits},
			{idempotent(l.Locker), idempotentFor(l.Locker, middleware.Header("User-Agent")), waits},
		} {
			runs, ownKey := new(rig.Counter), fmt.Sprint(key, i)
			srv := s.serve(t, ls, routes{buyRoute: runs.Serve}, protocol)
			unlock := l.Hold(t, product)
			hangUp := startLeaving(t, srv, ownKey)
			l.AwaitWaiters(t, 1)
			hangUp()
			l.AwaitWaiters(t, 0)
			unlock()
			srv.Settled(buy, "{}", ownKey).Want(200, "run 1").WantReplayed(false)
		}
	}
}

func aHandlerThatHasBegunWaitsOnWithoutItsClient(t *testing.T, s stack) {
	reserve := func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, "reserved") }
	for _, byRequest := range []bool{false, true} {
		l := rig.NewLocker(t)
		stock := s.build(layers{lock(l.Locker, middleware.WithKey("stock"), middleware.WithWait(time.Hour))}, routes{buyRoute: reserve})
		h := s.build(layers{idempotent(l.Locker), lock(l.Locker)}, routes{buyRoute: func(w http.ResponseWriter, r *http.Request) {
			if byRequest {
				stock.ServeHTTP(w, httptest.NewRequestWithContext(r.Context(), http.MethodPost, "/products/7/buy", nil))
			} else if guard, err := l.Lock(r.Context(), core.Key("stock")); err == nil {
				reserve(w, r)
				_ = guard.Unlock()
			}
		}})
		clients := make(chan context.Context, 1)
		srv := rig.Serve(t, rig.Before(func(_ http.ResponseWriter, r *http.Request) {
			select {
			case clients <- r.Context():
			default:
			}
		})(h))
		unlock := l.Hold(t, core.Key("stock"))
		hangUp := startLeaving(t, srv, key)
		l.AwaitWaiters(t, 1)
		hangUp()
		<-(<-clients).Done()
		unlock()
		srv.Settled(buy, "{}", key).Want(200, "reserved").WantReplayed(true)
	}
}
