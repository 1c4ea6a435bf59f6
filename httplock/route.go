package httplock

import (
	"net/http"
	"net/http/httputil"
	"net/url"
	"reflect"
	"regexp"
	"strings"

	"github.com/go-chi/chi/v5"

	"github.com/tierlock/tierlock/middleware"
)

// A ServeMux reports a pattern also for a path that it only redirects.
var redirectType = reflect.TypeOf(http.RedirectHandler("", 0))

// findRoute asks the routers that h leads to, or else the one that led here.
func (h *handler) findRoute(r *http.Request, params []middleware.RouteParam) middleware.Route {
	next, pattern, rctx := h.next, r.Pattern, chi.RouteContext(r.Context())
	ownLock := false // the handler that a ServeMux chose has a Lock of its own
	for inMux := false; ; {
		switch inner := next.(type) {
		case *handler:
			next, ownLock = inner.next, ownLock || inMux && inner.locks
		case *http.ServeMux:
			next, pattern = inner.Handler(r)
			if rctx, inMux = nil, true; pattern == "" || reflect.TypeOf(next) == redirectType {
				return middleware.Route{NotFound: true, Certain: true}
			}
		case chi.Routes:
			return h.chi.route(chiPosition{rctx: rctx, ahead: inner, muxPattern: pattern}, r, params)
		default:
			if rctx != nil && rctx.Routes != nil && (len(rctx.RoutePatterns) == 0 || pattern == "" || pattern == rctx.RoutePattern()) {
				return h.chi.route(chiPosition{rctx: rctx, next: next}, r, params)
			}
			route := muxRoute(pattern, r, params)
			if len(route.Params) == 0 && !inMux {
				route.Params = echoParams(route.Pattern, r, params)
			}
			if !ownLock {
				route.Rest = muxRest(route, next, r)
			}
			return route
		}
	}
}

// muxRest returns the end of the path that a ServeMux leaves to its handler.
func muxRest(route middleware.Route, next http.Handler, r *http.Request) string {
	switch {
	case len(route.Params) == 0 && strings.HasSuffix(route.Pattern, "/"):
		return strings.Trim(strings.TrimPrefix(r.URL.Path, route.Pattern), "/")
	case strings.HasSuffix(route.Pattern, "/") && routesFurther(next):
		segments := strings.SplitN(r.URL.EscapedPath(), "/", strings.Count(route.Pattern, "/")+1)
		return unescape(strings.Trim(segments[len(segments)-1], "/"))
	case len(route.Params) > 0 && (strings.HasSuffix(route.Pattern, "...}") || strings.HasSuffix(route.Pattern, "*")) && routesFurther(next):
		return route.Params[len(route.Params)-1].Value
	}
	return ""
}

// routesFurther reports whether h is known to hand requests on to routes of its
// own. Other frameworks are told by name, so that this package imports none.
func routesFurther(h http.Handler) bool {
	switch h.(type) {
	case *http.ServeMux, chi.Routes, *httputil.ReverseProxy:
		return true
	case http.HandlerFunc:
		name := funcName(h)
		return strings.Contains(name, "(*Mux).Mount") || strings.Contains(name, "StripPrefix")
	}
	name := reflect.TypeOf(h).String()
	return name == "*gin.Engine" || name == "*echo.Echo" || name == "*mux.Router"
}

// echoParams reads a pattern in Echo's spelling, which its WrapMiddleware and
// WrapHandler put in the request with the values.
func echoParams(pattern string, r *http.Request, params []middleware.RouteParam) []middleware.RouteParam {
	if !strings.ContainsAny(pattern, ":*") {
		return params
	}
	for _, name := range echoParam.FindAllString(pattern, -1) {
		name = strings.TrimPrefix(name, ":")
		if value := r.PathValue(name); value != "" {
			if strings.Contains(r.URL.RawPath, value) { // Echo has routed by the encoded path
				value = unescape(value)
			}
			params = append(params, middleware.RouteParam{Name: name, Value: value})
		}
	}
	return params
}

var echoParam = regexp.MustCompile(`\\:|:[^/\\]+|\*`)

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
