package httplock

import (
	"cmp"
	"net/http"
	"net/url"
	"path"
	"reflect"
	"strings"
	"sync"

	"github.com/go-chi/chi/v5"

	"github.com/tierlock/tierlock/middleware"
)

var (
	notFound = middleware.Route{NotFound: true}

	// A ServeMux reports a pattern also for a path that it only redirects.
	redirectType = reflect.TypeOf(http.RedirectHandler("", 0))

	chiContexts = sync.Pool{New: func() any { return chi.NewRouteContext() }}
)

// findRoute asks the routers that next leads to, or else the one that led here.
func findRoute(next http.Handler, r *http.Request, params []middleware.RouteParam) middleware.Route {
	pattern, rctx := r.Pattern, chi.RouteContext(r.Context())
	for {
		switch h := next.(type) {
		case *handler:
			next = h.next
		case *http.ServeMux:
			next, pattern = h.Handler(r)
			if rctx = nil; pattern == "" || reflect.TypeOf(next) == redirectType {
				return notFound
			}
		case chi.Routes:
			if rctx == nil {
				return chiFind(h, r.Method, chiPath(r), r, params)
			}
			next = nil // it is mounted, so only the root knows the whole path
		default:
			if rctx != nil && rctx.Routes != nil && (len(rctx.RoutePatterns) == 0 || pattern == "" || pattern == rctx.RoutePattern()) {
				return chiRoute(rctx, r, params)
			}
			return muxRoute(pattern, r, params)
		}
	}
}

// muxRoute reads the wildcards of a ServeMux pattern, each a whole segment, from
// the path. Outside the mux, the request does not have their values yet.
func muxRoute(pattern string, r *http.Request, params []middleware.RouteParam) middleware.Route {
	start := strings.IndexByte(pattern, '/') // after any method and host
	if start < 0 {
		return middleware.Route{}
	}
	rest := r.URL.EscapedPath()
	for segment := range strings.SplitSeq(pattern[start:], "/") {
		value, after, _ := strings.Cut(rest, "/")
		if name, ok := strings.CutPrefix(segment, "{"); ok && name != "$}" {
			if name, ok = strings.CutSuffix(name[:len(name)-1], "..."); ok {
				value = rest
			}
			if pattern == r.Pattern {
				value = r.PathValue(name) // the path may have been stripped since
			} else {
				value = unescape(value)
			}
			params = append(params, middleware.RouteParam{Name: name, Value: value})
		}
		rest = after
	}
	return middleware.Route{Pattern: pattern[start:], Params: params}
}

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
	return notFound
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

// strippedPrefix returns what http.StripPrefix has taken from the path.
func strippedPrefix(r *http.Request) string {
	sent, _, _ := strings.Cut(r.RequestURI, "?")
	if prefix, ok := strings.CutSuffix(unescape(sent), r.URL.Path); ok && strings.HasPrefix(prefix, "/") {
		return prefix
	}
	return ""
}

func unescape(s string) string {
	if decoded, err := url.PathUnescape(s); err == nil {
		return decoded
	}
	return s
}
