package middleware_test

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/tierlock/tierlock/middleware"
)

func TestAWebhookThatFailedRunsWhenItIsDeliveredAgain(t *testing.T) {
	eachStack(t, func(t *testing.T, s stack) {
		l, runs := newLocker(t), new(counter)
		srv := s.serve(t, layers{idempotent(l.Locker, middleware.WithKeyFrom(sku), middleware.WithFingerprint(),
			middleware.WithStoreIf(func(status int) bool { return status < 500 }),
		)}, routes{buyRoute: func(w http.ResponseWriter, r *http.Request) {
			status, _ := strconv.Atoi(r.URL.Query().Get("status"))
			w.WriteHeader(status)
			runs.serve(w, r)
		}})
		for i, status := range []int{503, 500, 429, 401, 307, 308, 202} {
			srv.do(fmt.Sprint(buy, "?status=", status), fmt.Sprintf(`{"sku":"evt_1","attempt":%d}`, i)).want(status, fmt.Sprint("run ", i+1))
		}
		srv.do(buy+"?status=200", `{"sku":"evt_1","attempt":9}`).want(202, "run 7").wantReplayed(true)
	})
}

func TestAFingerprintOfParts(t *testing.T) {
	eachStack(t, func(t *testing.T, s stack) {
		l, runs := newLocker(t), new(counter)
		rs := routes{buyRoute: runs.serve}
		srv := s.serve(t, layers{idempotent(l.Locker, middleware.WithFingerprint(middleware.Int(middleware.Param("id")), skus, sku))}, rs)
		srv.do(buy, `{"skus":["a","b"],"sku":"c","at":1}`, key).want(200, "run 1")
		srv.do("POST /products/042/buy?try=2", `{"skus":["a","b"],"sku":"c","at":2}`, key).want(200, "run 1")
		srv.do("POST /products/43/buy", `{"skus":["a","b"],"sku":"c"}`, key).wantRefusal(422, "idempotency_key_reused")
		for _, other := range []string{`{"skus":["a"],"sku":"bc"}`, `{"skus":["ab"],"sku":"c"}`, `{"skus":["b","a"],"sku":"c"}`} {
			srv.do(buy, other, key).wantRefusal(422, "idempotency_key_reused")
		}
		srv.do(buy, `{"skus":["a","b"]}`, key).wantRefusal(400, "invalid_key", "missing")

		// With no parts the body is not needed, so it has no limit.
		s.serve(t, layers{idempotent(l.Locker, middleware.WithFingerprint(), middleware.WithMaxBody(1))}, rs).
			do(buy, strings.Repeat("x", 100), key+"2").want(200, "run 2")
	})
}
