package httplock

import (
	"net/http"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/go-chi/chi/v5"

	"github.com/tierlock/tierlock/middleware"
)

// A chiPosition is where the middleware stands among chi's routers.
type chiPosition struct {
	rctx       *chi.Context // nil outside them all
	ahead      chi.Routes   // the router that it wraps, if any
	muxPattern string       // by which a ServeMux leads to that router
	next       http.Handler // what it wraps otherwise
}

// A chiCache remembers what takes a walk over all of chi's routes to find out.
type chiCache struct {
	mounts sync.Map // from a pattern to whether it hides routes
	ahead  sync.Map // from a position to its chiAhead
}

// A chiAhead is what lies between the middleware and the routes.
type chiAhead struct {
	onlyRoutes    bool // nothing else can serve a request
	rewrites      bool // as chi's PathRewrite does
	cutsExtension bool // as chi's URLFormat does
}

func (c *chiCache) route(at chiPosition, r *http.Request, params []middleware.RouteParam) middleware.Route {
	var route middleware.Route
	root, entered := at.ahead, []string(nil)
	if at.rctx == nil || at.rctx.Routes == nil {
		route = chiFind(root, r.Method, chiPath(r), r, params)
	} else { // only the root knows the whole path
		root, entered = at.rctx.Routes, at.rctx.RoutePatterns
		route = chiRoute(at.rctx, r, params)
	}
	if route.NotFound || strings.HasSuffix(route.Pattern, "}") && path.Ext(r.URL.Path) != "" {
		ahead := cached(&c.ahead, at.muxPattern+strings.Join(entered, ""), func() chiAhead { return at.lookAhead(root, entered) })
		if route.NotFound {
			return middleware.Route{NotFound: true, Certain: ahead.onlyRoutes, MayRewrite: ahead.rewrites}
		}
		if ahead.cutsExtension { // the handler will get another value for the last parameter
			return middleware.Route{NotFound: true, MayRewrite: true}
		}
	}
	if !strings.HasSuffix(route.Pattern, "/*") || len(route.Params) == 0 {
		return route
	}
	// Behind a mount, chi may already have matched a wildcard route of the inner router.
	if len(entered) > 0 && at.rctx.URLParam("*") != "" && at.rctx.RoutePattern() != route.Pattern {
		return route
	}
	if cached(&c.mounts, at.muxPattern+route.Pattern, func() bool { return hidesRoutes(root, route.Pattern) }) {
		route.Rest = strings.Trim(route.Params[len(route.Params)-1].Value, "/")
	}
	return route
}

func cached[T any](m *sync.Map, key string, find func() T) T {
	value, ok := m.Load(key)
	if !ok {
		value, _ = m.LoadOrStore(key, find())
	}
	return value.(T)
}

// hidesRoutes reports whether pattern leads to a mounted handler that chi cannot
// look into, and not to an ordinary handler with a wildcard.
func hidesRoutes(root chi.Routes, pattern string) (hides bool) {
	_ = chi.Walk(root, func(_, route string, h http.Handler, _ ...func(http.Handler) http.Handler) error {
		hides = hides || route == pattern && routesFurther(h)
		return nil
	})
	return hides
}

// lookAhead finds out what the request has yet to pass through.
func (at chiPosition) lookAhead(root chi.Routes, entered []string) chiAhead {
	router, later := at.ahead, []string(nil)
	if router != nil {
		later = middlewareNames(router)
	} else if router = descend(root, entered); router == nil {
		return chiAhead{}
	} else if next := funcName(at.next); !strings.Contains(next, "(*Mux).routeHTTP") {
		later = append(later, next)
		if names := middlewareNames(router); slices.Contains(names, ownName()) {
			later = append(later, names[slices.Index(names, ownName()):]...)
		}
	}
	return chiAhead{
		onlyRoutes:    len(later) == 0 && onlyRoutes(router),
		rewrites:      slices.ContainsFunc(later, rewriter.MatchString),
		cutsExtension: slices.ContainsFunc(later, urlFormat.MatchString),
	}
}

var rewriter, urlFormat = funcCalled("Rewrite"), funcCalled("URLFormat")

// funcCalled matches word only in the last function of a name, since inlining
// puts its callers before it.
func funcCalled(word string) *regexp.Regexp {
	return regexp.MustCompile(word + `\w*(\.func\d+|\.\d+|-fm)*$`)
}

func ownName() string { return funcName(wrapper{}.wrap) }

func middlewareNames(router chi.Routes) []string {
	var names []string
	for _, m := range router.Middlewares() {
		names = append(names, funcName(m))
	}
	return names
}

// descend returns the router that the mount patterns lead to, or nil.
func descend(router chi.Routes, patterns []string) chi.Routes {
	for _, pattern := range patterns {
		routes := router.Routes()
		i := slices.IndexFunc(routes, func(r chi.Route) bool { return r.Pattern == pattern && r.SubRoutes != nil })
		if i < 0 {
			return nil
		}
		router = routes[i].SubRoutes
	}
	return router
}

// onlyRoutes reports whether nothing but a route can serve a request that has
// passed the router's own middleware.
func onlyRoutes(router chi.Routes) bool {
	mux, ok := router.(*chi.Mux)
	if !ok || funcName(mux.NotFoundHandler()) != funcName(http.NotFound) {
		return false
	}
	if !strings.Contains(funcName(mux.MethodNotAllowedHandler()), "methodNotAllowedHandler") { // chi's own
		return false
	}
	return !slices.ContainsFunc(mux.Routes(), func(r chi.Route) bool {
		return r.SubRoutes != nil && (len(r.SubRoutes.Middlewares()) > 0 || !onlyRoutes(r.SubRoutes))
	})
}
