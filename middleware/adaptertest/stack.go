package adaptertest

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/middleware"
	"github.com/tierlock/tierlock/middleware/internal/rig"
)

const (
	buyRoute = "POST /products/{id}/buy"
	buy      = "POST /products/42/buy"
	product  = "/products/42"
	key      = "Idempotency-Key: 8e03978e-40d5-43e8-bc93-6894a57f9324"
	fallback = "" // the pattern of App.NotFound
)

// routes have ServeMux patterns.
type routes map[string]http.HandlerFunc

// A layer describes one middleware, apart from the adapter's type for it.
type layer struct {
	outside func(http.Handler) http.Handler // if set, it goes around the whole router

	locker     *core.Locker
	lock       []middleware.LockOption
	limit      int              // set for Limit
	caller     *middleware.Part // set for Idempotent
	idempotent []middleware.IdempotentOption
}

type layers []layer

// A stack is a Harness without its type parameter.
type stack struct {
	build func(layers, routes) http.Handler
}

func (s stack) serve(t *testing.T, ls layers, rs routes, opts ...func(*httptest.Server)) rig.Server {
	return rig.Serve(t, s.build(ls, rs), opts...)
}

func lock(l *core.Locker, opts ...middleware.LockOption) layer { return layer{locker: l, lock: opts} }

func limit(l *core.Locker, n int, opts ...middleware.LockOption) layer {
	return layer{locker: l, lock: opts, limit: n}
}

func idempotentFor(l *core.Locker, caller middleware.Part, opts ...middleware.IdempotentOption) layer {
	return layer{locker: l, caller: &caller, idempotent: opts}
}

func idempotent(l *core.Locker, opts ...middleware.IdempotentOption) layer {
	return idempotentFor(l, middleware.Anyone(), opts...)
}

func before(f http.HandlerFunc) layer { return layer{outside: rig.Before(f)} }

func recovery() layer { return layer{outside: rig.Recovery} }
