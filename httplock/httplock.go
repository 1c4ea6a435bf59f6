// Package httplock is tierlock's middleware for net/http and chi, and has a
// page that shows who waits for whom. Package middleware has the options, and
// says what is promised.
//
// The middleware learns the route from an [http.ServeMux] or a chi router that
// it is inside of, or that it wraps directly, and from Echo v5's
// WrapMiddleware. With any other router, name the key with [middleware.WithKey].
package httplock

import (
	"net/http"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/middleware"
)

// Lock lets one write at a time reach each resource. By default the resource is
// the path up to its last parameter, so PUT /products/42 and
// POST /products/42/buy take turns. It panics on a bad set-up.
func Lock(l *core.Locker, opts ...middleware.LockOption) func(http.Handler) http.Handler {
	return wrapper{policy: middleware.NewLock(l, opts...), locks: true}.wrap
}

// Limit lets at most n requests at a time, over all processes, reach each route or
// each key of [middleware.WithKey]. It applies to every method, and a request that
// gets no permit in time is a 429. It panics on a bad set-up.
func Limit(l *core.Locker, n int, opts ...middleware.LockOption) func(http.Handler) http.Handler {
	return wrapper{policy: middleware.NewLimit(l, n, opts...)}.wrap
}

// Idempotent runs the handler once for each Idempotency-Key of each caller, and
// replays its response to retries. Put it after authentication. It panics on a
// bad set-up.
func Idempotent(l *core.Locker, caller middleware.Part, opts ...middleware.IdempotentOption) func(http.Handler) http.Handler {
	return wrapper{policy: middleware.NewIdempotent(l, caller, opts...)}.wrap
}

type wrapper struct {
	policy *middleware.Policy
	locks  bool
}

func (w wrapper) wrap(next http.Handler) http.Handler {
	if next == nil {
		panic("tierlock: the handler to wrap is nil; for the default mux, pass http.DefaultServeMux")
	}
	return &handler{wrapper: w, next: next, bridge: bridgeOf(next)}
}

type handler struct {
	wrapper
	next   http.Handler
	bridge bridge
	chi    chiCache
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if h.policy.Covers(r.Method) {
		h.policy.Serve(&adapter{handler: h, w: w, r: r}, w, r)
	} else {
		h.next.ServeHTTP(w, r)
	}
}

type adapter struct {
	*handler
	w      http.ResponseWriter
	r      *http.Request
	params [4]middleware.RouteParam
}

func (a *adapter) Route() middleware.Route {
	route := a.findRoute(a.r, a.params[:0])
	route.Prefix = strippedPrefix(a.r)
	if a.bridge == fiberBridge {
		route.Err = errFiber
	}
	return route
}

func (a *adapter) Value(any) any { return nil }

func (a *adapter) Next(w http.ResponseWriter, r *http.Request, store bool) int {
	returned := false
	defer func() {
		if !returned && a.underEcho(a.w) {
			sendIfBegun(w)
		}
	}()
	a.next.ServeHTTP(w, r)
	if returned = true; store && a.underEcho(a.w) {
		return 0 // a handler that wrote nothing may have returned an error
	}
	return http.StatusOK
}
