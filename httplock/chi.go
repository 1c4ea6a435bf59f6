package httplock

import (
	"cmp"
	"net/http"
	"path"
	"strings"
	"sync"

	"github.com/go-chi/chi/v5"

	"github.com/tierlock/tierlock/middleware"
)

var chiContexts = sync.Pool{New: func() any { return chi.NewRouteContext() }}

// chiRoute finishes the routing that chi has begun. Under Use it has routed
// only as far as the router that the middleware belongs to.
func chiRoute(rctx *chi.Context, r *http.Request, params []middleware.RouteParam) middleware.Route {
	method, routed, target := cmp.Or(rctx.RouteMethod, r.Method), rctx.RoutePattern(), chiPath(r)
	if len(rctx.RoutePatterns) == 0 {
		return chiFind(rctx.Routes, method, cmp.Or(rctx.RoutePath, target), r, params)
	}
	mount, open := strings.CutSuffix(routed, "/*")
	if !open {
		return chiMatch(routed, rctx, r, params)
	}
	rest := rctx.RoutePath
	if wildcard := rctx.URLParam("*"); wildcard != "" {
		rest = "/" + wildcard
	}
	if !strings.HasSuffix(target, rest) { // earlier middleware has rewritten it
		segments := strings.Split(path.Clean(target), "/")
		target = strings.Join(segments[:min(len(segments), strings.Count(mount, "/")+1)], "/") + rest
	}
	if route := chiFind(rctx.Routes, method, target, r, params); !route.NotFound || strings.HasPrefix(target, literalPrefix(mount)) {
		return route
	}
	return middleware.Route{} // the path no longer leads to where chi has come
}

func literalPrefix(pattern string) string {
	prefix, _, _ := strings.Cut(pattern, "{")
	return prefix
}

func chiFind(routes chi.Routes, method, target string, r *http.Request, params []middleware.RouteParam) middleware.Route {
	rctx := chiContexts.Get().(*chi.Context)
	defer chiContexts.Put(rctx)
	// StripSlashes or CleanPath may come later, and a needless lock is harmless.
	for _, target := range [...]string{target, path.Clean(target)} {
		rctx.Reset()
		if pattern := routes.Find(rctx, method, target); pattern != "" {
			return chiMatch(pattern, rctx, r, params)
		}
	}
	return middleware.Route{NotFound: true}
}

func chiMatch(pattern string, rctx *chi.Context, r *http.Request, params []middleware.RouteParam) middleware.Route {
	names := rctx.URLParams.Keys
	for i, name := range names {
		if name == "*" && (i < len(names)-1 || !strings.HasSuffix(pattern, "*")) {
			continue // it only joins a router to the one mounted on it
		}
		value := rctx.URLParams.Values[i]
		if r.URL.RawPath != "" { // only then has chi routed by the encoded path
			value = unescape(value)
		}
		params = append(params, middleware.RouteParam{Name: name, Value: value})
	}
	return middleware.Route{Pattern: pattern, Params: params}
}

func chiPath(r *http.Request) string { return cmp.Or(r.URL.RawPath, r.URL.Path, "/") }
