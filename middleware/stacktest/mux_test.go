package stacktest

import (
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/gorilla/handlers"
	"github.com/klauspost/compress/gzhttp"
	"github.com/rs/cors"
	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"

	"github.com/tierlock/tierlock/httplock"
)

type httpMiddleware = func(http.Handler) http.Handler

const muxPattern = "POST /products/{id}/buy"

var httpAdapter = adapter[httpMiddleware]{httplock.Lock, httplock.Idempotent}

var muxFramework = framework[httpMiddleware, http.HandlerFunc]{
	name:    "mux",
	adapter: httpAdapter,
	route:   muxRoute,
	wrap:    httpWrap,
	before:  httpBefore,

	stock: []stock[httpMiddleware]{
		{name: "otel", middleware: otelhttp.NewMiddleware("shop", otelhttp.WithTracerProvider(tracer))},
		{name: "logger", middleware: func(h http.Handler) http.Handler { return handlers.LoggingHandler(io.Discard, h) }},
		{name: "recovery", middleware: handlers.RecoveryHandler(handlers.RecoveryLogger(silentLog()))},
		{name: "cors", middleware: cors.New(cors.Options{AllowedOrigins: []string{origin}}).Handler},
		{name: "gzip", middleware: func(h http.Handler) http.Handler { return gzhttp.GzipHandler(h) }},
		{name: "body limit", middleware: func(h http.Handler) http.Handler { return http.MaxBytesHandler(h, bodyLimit) }, traits: limitsBody},
		{name: "timeout", middleware: timeoutHandler, traits: hasDeadline | cutsOff | garbles103 | thorough},
	},

	layouts: []layout[httpMiddleware, http.HandlerFunc]{
		{name: "around the mux", route: func(_ *site, ours []httpMiddleware, h http.HandlerFunc) http.Handler {
			return chained(ours, muxRoute(nil, h))
		}},
		{name: "around a wrapped mux", traits: hidesRoute, route: func(_ *site, ours []httpMiddleware, h http.HandlerFunc) http.Handler {
			return chained(ours, opaque(muxRoute(nil, h)))
		}},
		{name: "around a nested mux", route: func(_ *site, ours []httpMiddleware, h http.HandlerFunc) http.Handler {
			return chained(ours, muxWith("/products/", muxRoute(nil, h)))
		}},
		{name: "inside a mount", path: mountedPath, resource: mountedResource, route: func(_ *site, ours []httpMiddleware, h http.HandlerFunc) http.Handler {
			return mounted(chained(ours, muxRoute(nil, h)))
		}},
		{name: "around a mount", path: mountedPath, resource: mountedResource, traits: hidesRoute, route: func(_ *site, ours []httpMiddleware, h http.HandlerFunc) http.Handler {
			return chained(ours, mounted(muxRoute(nil, h)))
		}},
		{name: "on a mount", path: mountedPath, resource: mountedResource, traits: hidesRoute, route: func(_ *site, ours []httpMiddleware, h http.HandlerFunc) http.Handler {
			return muxWith("/api/", chained(ours, http.StripPrefix("/api", muxRoute(nil, h))))
		}},
		{name: "rewrite outside", path: oldPath, route: func(_ *site, ours []httpMiddleware, h http.HandlerFunc) http.Handler {
			return rewrite(chained(ours, muxRoute(nil, h)))
		}},
		{name: "rewrite inside", path: oldPath, traits: hidesRoute, route: func(_ *site, ours []httpMiddleware, h http.HandlerFunc) http.Handler {
			return chained(ours, rewrite(muxRoute(nil, h)))
		}},
		{name: "proxy", route: func(s *site, ours []httpMiddleware, h http.HandlerFunc) http.Handler {
			return muxRoute(ours, s.proxyTo(h).ServeHTTP)
		}},
		{name: "proxy without a mux", traits: hidesRoute, route: func(s *site, ours []httpMiddleware, h http.HandlerFunc) http.Handler {
			return chained(ours, s.proxyTo(h))
		}},
	},
}

func muxRoute(chain []httpMiddleware, h http.HandlerFunc) http.Handler {
	return muxWith(muxPattern, chained(chain, h))
}

func muxWith(pattern string, h http.Handler) http.Handler {
	mux := http.NewServeMux()
	mux.Handle(pattern, h)
	return mux
}

func httpWrap(h http.HandlerFunc) http.HandlerFunc { return h }

func httpBefore(f func(), h http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		f()
		h(w, r)
	}
}

func chained(chain []httpMiddleware, h http.Handler) http.Handler {
	for _, m := range slices.Backward(chain) {
		h = m(h)
	}
	return h
}

// mounted serves h under /api.
func mounted(h http.Handler) http.Handler { return muxWith("/api/", http.StripPrefix("/api", h)) }

// opaque stands for any middleware, since all of them hide the type of h.
func opaque(h http.Handler) http.Handler { return http.HandlerFunc(h.ServeHTTP) }

func rewrite(h http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.URL.Path = strings.Replace(r.URL.Path, "/old/", "/products/", 1)
		h.ServeHTTP(w, r)
	})
}

func timeoutHandler(h http.Handler) http.Handler {
	return http.TimeoutHandler(h, timeLimit, "too slow")
}
