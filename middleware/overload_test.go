package middleware_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlock/tierlock/middleware"
	"github.com/tierlock/tierlock/middleware/internal/rig"
)

func TestAnOverloadedShopKeepsSellingAndReplaying(t *testing.T) {
	const (
		section, gap  = 20 * time.Millisecond, 5 * time.Millisecond
		patience, run = 2 * time.Second, 8 * time.Second
	)
	synctest.Test(t, func(t *testing.T) {
		l, runs := rig.NewLocker(t), new(rig.Counter)
		shop := idempotentFor(l.Locker, middleware.Anyone()).http(lock(l.Locker).http(muxOf(buyRoute, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			time.Sleep(section)
			runs.Serve(w, r)
		}))))
		// post returns nil if the client gave up.
		post := func(n int) *httptest.ResponseRecorder {
			ctx, hangUp := context.WithCancel(t.Context())
			defer hangUp()
			time.AfterFunc(patience, hangUp)
			w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, http.MethodPost, "/products/42/buy", nil)
			r.Header.Set("Idempotency-Key", fmt.Sprint("order-", n))
			if shop.ServeHTTP(w, r); ctx.Err() != nil {
				return nil
			}
			return w
		}
		var clients sync.WaitGroup
		answers := make([]*httptest.ResponseRecorder, run/gap)
		for n := range answers {
			clients.Go(func() { answers[n] = post(n) })
			time.Sleep(gap)
		}
		began := time.Now()
		retry := post(0)
		rig.Want(t, "the retry of a finished request", retry.Body.String(), "run 1")
		rig.Want(t, "its wait", time.Since(began), 0)
		clients.Wait()
		truth := time.Since(began)

		sold, refused, advice := 0, 0, map[int]bool{}
		for n, w := range answers {
			switch {
			case w != nil && w.Code == http.StatusOK:
				sold++
			case w != nil:
				rig.Want(t, "a refusal", w.Code, http.StatusTooManyRequests)
				seconds, _ := strconv.Atoi(w.Header().Get("Retry-After"))
				if refused, advice[seconds] = n, true; seconds < 1 || time.Duration(seconds)*time.Second > truth+3*time.Second {
					t.Fatalf("Retry-After is %d, and the queue was gone in %v", seconds, truth)
				}
			}
		}
		if wasted := int(runs.Load()) - sold; sold < int(run/section) || wasted > 10 || len(advice) < 2 {
			t.Errorf("%d sold and %d wasted, with Retry-After in %v", sold, wasted, advice)
		}
		again := post(refused)
		rig.Want(t, "a refused request, later", fmt.Sprint(again.Code, again.Header().Get("Idempotent-Replayed")), "200")
	})
}
