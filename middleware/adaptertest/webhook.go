package adaptertest

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/tierlock/tierlock/middleware"
	"github.com/tierlock/tierlock/middleware/internal/rig"
)

func aWebhookThatFailedRunsWhenItIsDeliveredAgain(t *testing.T, s stack) {
	l, runs := rig.NewLocker(t), new(rig.Counter)
	srv := s.serve(t, layers{idempotent(l.Locker, middleware.WithKeyFrom(sku), middleware.WithFingerprint(),
		middleware.WithStoreIf(func(status int) bool { return status < 500 }),
	)}, routes{buyRoute: func(w http.ResponseWriter, r *http.Request) {
		status, _ := strconv.Atoi(r.URL.Query().Get("status"))
		w.WriteHeader(status)
		runs.Serve(w, r)
	}})
	for i, status := range []int{503, 500, 429, 401, 307, 308, 202} {
		srv.Do(fmt.Sprint(buy, "?status=", status), fmt.Sprintf(`{"sku":"evt_1","attempt":%d}`, i)).Want(status, fmt.Sprint("run ", i+1))
	}
	srv.Do(buy+"?status=200", `{"sku":"evt_1","attempt":9}`).Want(202, "run 7").WantReplayed(true)
}

func anInnerIdempotentMayFreeTheKey(t *testing.T, s stack) {
	l, runs := rig.NewLocker(t), new(rig.Counter)
	onlySuccess := middleware.WithStoreIf(func(status int) bool { return status < 300 })
	srv := s.serve(t, layers{idempotent(l.Locker), idempotent(l.Locker, onlySuccess)}, routes{buyRoute: func(w http.ResponseWriter, r *http.Request) {
		if runs.Load() == 0 {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		runs.Serve(w, r)
	}})
	srv.Do(buy, "", key).Want(503, "run 1")
	srv.Do(buy, "", key).Want(200, "run 2")
	srv.Do(buy, "", key).Want(200, "run 2").WantReplayed(true)
}

func aFingerprintOfParts(t *testing.T, s stack) {
	l, runs := rig.NewLocker(t), new(rig.Counter)
	rs := routes{buyRoute: runs.Serve}
	srv := s.serve(t, layers{idempotent(l.Locker, middleware.WithFingerprint(middleware.Int(middleware.Param("id")), skus, sku))}, rs)
	srv.Do(buy, `{"skus":["a","b"],"sku":"c","at":1}`, key).Want(200, "run 1")
	srv.Do("POST /products/042/buy?try=2", `{"skus":["a","b"],"sku":"c","at":2}`, key).Want(200, "run 1")
	srv.Do("POST /products/43/buy", `{"skus":["a","b"],"sku":"c"}`, key).WantRefusal(422, "idempotency_key_reused")
	for _, other := range []string{`{"skus":["a"],"sku":"bc"}`, `{"skus":["ab"],"sku":"c"}`, `{"skus":["b","a"],"sku":"c"}`} {
		srv.Do(buy, other, key).WantRefusal(422, "idempotency_key_reused")
	}
	srv.Do(buy, `{"skus":["a","b"]}`, key).WantRefusal(400, "invalid_key", "missing")

	// With no parts the body is not needed, so it has no limit.
	s.serve(t, layers{idempotent(l.Locker, middleware.WithFingerprint(), middleware.WithMaxBody(1))}, rs).
		Do(buy, strings.Repeat("x", 100), key+"2").Want(200, "run 2")
}
