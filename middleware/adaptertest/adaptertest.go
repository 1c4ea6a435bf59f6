// Package adaptertest checks that an adapter for a web framework keeps the
// promises of package middleware. It imports no framework.
//
//	func TestAdapter(t *testing.T) {
//		adaptertest.Run(t, adaptertest.Harness[web.Middleware]{
//			Lock:       weblock.Lock,
//			Limit:      weblock.Limit,
//			Idempotent: weblock.Idempotent,
//			Build: func(app adaptertest.App[web.Middleware]) http.Handler {
//				router := web.New()
//				router.Use(app.Middleware...)
//				for _, route := range app.Routes {
//					router.Handle(route.Method, route.Spell(":$name", "*$name"), web.Wrap(route.Handler))
//				}
//				if app.NotFound != nil {
//					router.NotFound(web.Wrap(app.NotFound))
//				}
//				return router
//			},
//		})
//	}
//
// The suite serves on loopback sockets, and needs no other server. Its handlers
// are those of net/http, so test the framework's own ways to answer, such as a
// returned error, yourself.
package adaptertest

import (
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/middleware"
)

// A Harness shows the suite an adapter whose middleware has the type M.
type Harness[M any] struct {
	// Lock and Idempotent are the adapter's own functions.
	Lock       func(*core.Locker, ...middleware.LockOption) M
	Idempotent func(*core.Locker, middleware.Part, ...middleware.IdempotentOption) M
	// Limit is too. If it is nil, its cases are left out.
	Limit func(*core.Locker, int, ...middleware.LockOption) M
	// Build returns a new router that serves the App.
	Build func(App[M]) http.Handler
}

// An App is a service for [Harness.Build] to set up.
type App[M any] struct {
	// Middleware goes around every route and NotFound, outermost first.
	Middleware []M
	Routes     []Route
	// NotFound, unless it is nil, serves the requests that match no route.
	NotFound http.Handler
}

// A Route is one handler of an [App].
type Route struct {
	Method string
	// Path is spelled as for an [http.ServeMux]: "/products/{id}" or "/files/{path...}".
	Path    string
	Handler http.Handler
}

var (
	paramSyntax    = regexp.MustCompile(`\{(?P<name>\w+)\}`)
	wildcardSyntax = regexp.MustCompile(`\{(?P<name>\w+)\.\.\.\}`)
)

// Spell returns the path in a router's own syntax, given that of a parameter and
// of a final wildcard. In each, $name stands for the name: Gin's are ":$name" and
// "*$name".
func (r Route) Spell(param, wildcard string) string {
	return wildcardSyntax.ReplaceAllString(paramSyntax.ReplaceAllString(r.Path, param), wildcard)
}

// Run tests the adapter, with a subtest for each case. Call it once for each place
// that the framework has for middleware, such as the router, a group and a route.
func Run[M any](t *testing.T, h Harness[M]) {
	t.Helper()
	if h.Lock == nil || h.Idempotent == nil || h.Build == nil {
		t.Fatal("adaptertest: the Harness needs Lock, Idempotent and Build")
	}
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) { c.run(t, stack{h.build}) })
	}
	if h.Limit == nil {
		return
	}
	for _, c := range limitCases {
		t.Run(c.name, func(t *testing.T) { c.run(t, stack{h.build}) })
	}
}

func (h Harness[M]) build(ls layers, rs routes) http.Handler {
	var app App[M]
	for _, l := range ls {
		switch {
		case l.outside != nil:
		case l.caller != nil:
			app.Middleware = append(app.Middleware, h.Idempotent(l.locker, *l.caller, l.idempotent...))
		case l.limit > 0:
			app.Middleware = append(app.Middleware, h.Limit(l.locker, l.limit, l.lock...))
		default:
			app.Middleware = append(app.Middleware, h.Lock(l.locker, l.lock...))
		}
	}
	for pattern, handler := range rs {
		if method, path, ok := strings.Cut(pattern, " "); ok {
			app.Routes = append(app.Routes, Route{method, path, handler})
		} else {
			app.NotFound = handler
		}
	}
	router := h.Build(app)
	for _, l := range slices.Backward(ls) {
		if l.outside != nil {
			router = l.outside(router)
		}
	}
	return router
}
