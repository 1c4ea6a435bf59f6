package adaptertest

import (
	"net/http"
	"strings"
	"testing"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/middleware"
	"github.com/tierlock/tierlock/middleware/internal/rig"
)

func aFallbackRunsOncePerKey(t *testing.T, s stack) {
	l, runs := rig.NewLocker(t), new(rig.Counter)
	srv := s.serve(t, layers{idempotent(l.Locker, middleware.Required())}, routes{"POST /other": runs.Serve, fallback: func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(http.StatusCreated)
		runs.Serve(w, r)
	}})
	srv.Do(buy, "", key).Want(201, "run 1")
	srv.Do(buy, "", key).Want(201, "run 1").WantReplayed(true)
	srv.Do(buy, "").WantRefusal(400, "missing_idempotency_key")
}

func aNotFoundStoresNothing(t *testing.T, s stack) {
	l, runs := rig.NewLocker(t), new(rig.Counter)
	srv := s.serve(t, layers{idempotent(l.Locker), lock(l.Locker)}, routes{buyRoute: runs.Serve})
	for range 2 {
		rig.Want(t, "status", srv.Do("POST /product/42/buy", "", key).WantReplayed(false).Status, 404)
	}
	srv.Do(buy, "", key).Want(200, "run 1")
}

func aHeldKeyKeepsAFallbackOut(t *testing.T, s stack) {
	l := rig.NewLocker(t)
	rs := routes{"POST /other": l.TellHeld, fallback: func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(http.StatusCreated)
		l.TellHeld(w, r)
	}}
	byPath := s.serve(t, layers{lock(l.Locker, middleware.WithWait(0))}, rs)
	byName := s.serve(t, layers{lock(l.Locker, middleware.WithWait(0), middleware.WithKey("shop"))}, rs)
	for range 2 {
		byPath.Do("POST /Products/042/buy", "").Want(201, "/products /products/42 /products/42/buy")
		byName.Do(buy, "").Want(201, "shop")
	}
	rig.Want(t, "warnings", l.Logged("cannot see the route"), 1)
	long := "/" + strings.Repeat("x", core.MaxKeyLen)
	byPath.Do("POST /products/42"+long, "").Want(201, "/products /products/42")
	rig.Want(t, "keys of a deep path", len(strings.Fields(byPath.Do("POST "+strings.Repeat("/a", 200), "").Body)), 17)

	l.Hold(t, product)
	l.Hold(t, "shop")
	byPath.Do(buy, "").WantRefusal(409, "lock_busy")
	byName.Do(buy, "").WantRefusal(409, "lock_busy")
}
