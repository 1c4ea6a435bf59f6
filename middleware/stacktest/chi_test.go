package stacktest

import (
	"net/http"
	"time"

	"github.com/go-chi/chi/v5"
	chimw "github.com/go-chi/chi/v5/middleware"
	"github.com/go-chi/cors"
	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
)

const chiPattern = "/products/{id}/buy"

var chiFramework = framework[httpMiddleware, http.HandlerFunc]{
	name:    "chi",
	adapter: httpAdapter,
	route:   chiRoute,
	wrap:    httpWrap,
	before:  httpBefore,

	stock: []stock[httpMiddleware]{
		{name: "otel", middleware: otelhttp.NewMiddleware("shop", otelhttp.WithTracerProvider(tracer))},
		{name: "logger", middleware: chimw.RequestLogger(&chimw.DefaultLogFormatter{Logger: silentLog(), NoColor: true})},
		{name: "recovery", middleware: quietRecoverer},
		{name: "cors", middleware: cors.Handler(cors.Options{AllowedOrigins: []string{origin}})},
		{name: "gzip", middleware: chimw.Compress(1), traits: garbles103},
		{name: "body limit", middleware: chimw.RequestSize(bodyLimit), traits: limitsBody},
		{name: "timeout", middleware: chimw.Timeout(timeLimit), traits: hasDeadline},
	},

	layouts: []layout[httpMiddleware, http.HandlerFunc]{
		{name: "on the route", route: func(_ *site, ours []httpMiddleware, h http.HandlerFunc) http.Handler {
			r := chi.NewRouter()
			r.With(ours...).Post(chiPattern, h)
			return r
		}},
		{name: "around the router", route: func(_ *site, ours []httpMiddleware, h http.HandlerFunc) http.Handler {
			return chained(ours, chiRoute(nil, h))
		}},
		{name: "inside a mount", path: mountedPath, resource: mountedResource, route: func(_ *site, ours []httpMiddleware, h http.HandlerFunc) http.Handler {
			return chiMount(nil, chiRoute(ours, h))
		}},
		{name: "around a mount", path: mountedPath, resource: mountedResource, route: func(_ *site, ours []httpMiddleware, h http.HandlerFunc) http.Handler {
			return chiMount(ours, chiRoute(nil, h))
		}},
		{name: "inside a wrapped mount", path: mountedPath, resource: mountedResource, traits: hidesRoute, route: func(_ *site, ours []httpMiddleware, h http.HandlerFunc) http.Handler {
			return chiMount(nil, opaque(chiRoute(ours, h)))
		}},
		{name: "around a wrapped mount", path: mountedPath, resource: mountedResource, traits: hidesRoute, route: func(_ *site, ours []httpMiddleware, h http.HandlerFunc) http.Handler {
			return chiMount(ours, opaque(chiRoute(nil, h)))
		}},
		{name: "mounted on a mux", path: mountedPath, resource: mountedResource, route: func(_ *site, ours []httpMiddleware, h http.HandlerFunc) http.Handler {
			return mounted(chiRoute(ours, h))
		}},
		{name: "rewrite outside", path: oldPath, route: func(_ *site, ours []httpMiddleware, h http.HandlerFunc) http.Handler {
			return chiRoute(append([]httpMiddleware{chimw.PathRewrite("/old/", "/products/")}, ours...), h)
		}},
		{name: "rewrite inside", path: oldPath, traits: hidesRoute, route: func(_ *site, ours []httpMiddleware, h http.HandlerFunc) http.Handler {
			return chiRoute(append(ours, chimw.PathRewrite("/old/", "/products/")), h)
		}},
		{name: "strip slashes inside", path: "/products/42/buy/", route: func(_ *site, ours []httpMiddleware, h http.HandlerFunc) http.Handler {
			return chiRoute(append(ours, chimw.StripSlashes), h)
		}},
		{name: "proxy as NotFound", traits: hidesRoute, route: func(s *site, ours []httpMiddleware, h http.HandlerFunc) http.Handler {
			r := chi.NewRouter()
			r.Use(ours...)
			r.Get("/health", created) // A router without a route runs no middleware.
			r.NotFound(s.proxyTo(h).ServeHTTP)
			return r
		}},
	},
}

func chiRoute(chain []httpMiddleware, h http.HandlerFunc) http.Handler {
	r := chi.NewRouter()
	r.Use(chain...)
	r.Post(chiPattern, h)
	return r
}

func chiMount(chain []httpMiddleware, h http.Handler) http.Handler {
	r := chi.NewRouter()
	r.Use(chain...)
	r.Mount("/api", h)
	return r
}

// quietRecoverer is chi's Recoverer, which prints to stderr unless it finds a log entry.
func quietRecoverer(h http.Handler) http.Handler {
	h = chimw.Recoverer(h)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h.ServeHTTP(w, chimw.WithLogEntry(r, quietEntry{}))
	})
}

type quietEntry struct{}

func (quietEntry) Write(int, int, http.Header, time.Duration, any) {}
func (quietEntry) Panic(any, []byte)                               {}
