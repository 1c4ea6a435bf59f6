package middleware_test

import (
	"context"
	"math"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	echo5 "github.com/labstack/echo/v5"
	"go.opentelemetry.io/contrib/instrumentation/github.com/gin-gonic/gin/otelgin"
	"go.opentelemetry.io/contrib/instrumentation/github.com/labstack/echo/otelecho"
	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/middleware/internal/rig"
)

func TestSpansNestUnderTheServersSpan(t *testing.T) {
	eachStack(t, func(t *testing.T, s stack) {
		spans := tracetest.NewSpanRecorder()
		provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
		l := rig.NewLocker(t, core.WithTracerProvider(provider))
		tracing := layer{
			otelgin.Middleware("shop", otelgin.WithTracerProvider(provider)),
			otelecho.Middleware("shop", otelecho.WithTracerProvider(provider)),
			echo5.WrapMiddleware(otelhttp.NewMiddleware("shop", otelhttp.WithTracerProvider(provider))),
			otelhttp.NewMiddleware("shop", otelhttp.WithTracerProvider(provider)),
		}
		srv := s.serve(t, layers{tracing, idempotent(l.Locker), lock(l.Locker)}, routes{buyRoute: func(_ http.ResponseWriter, r *http.Request) {
			_, span := provider.Tracer("shop").Start(r.Context(), "query")
			span.End()
		}})
		srv.Do(buy, "", key).Want(200, "")
		srv.Close()

		names := map[trace.SpanID]string{}
		for _, span := range spans.Ended() {
			if names[span.SpanContext().SpanID()] = span.Name(); span.SpanKind() == trace.SpanKindServer {
				names[span.SpanContext().SpanID()] = "server"
			}
		}
		var tree []string
		for _, span := range spans.Ended() {
			tree = append(tree, names[span.Parent().SpanID()]+">"+names[span.SpanContext().SpanID()])
			for _, attr := range span.Attributes() {
				if attr.Key == "tierlock.name" {
					rig.Want(t, "the name is the route", strings.NewReplacer(":id", "{id}").Replace(attr.Value.AsString()), "/products/{id}/buy")
				}
			}
		}
		slices.Sort(tree)
		rig.Want(t, "spans", strings.ReplaceAll(strings.Join(tree, " "), "tierlock.", ""),
			">server server>once hold>query once>hold once>lease_wait once>local_wait once>release")
	})
}

// A sink is the cheapest client there can be.
type sink http.Header

func (s sink) Header() http.Header       { return http.Header(s) }
func (sink) WriteHeader(int)             {}
func (sink) Write(p []byte) (int, error) { return len(p), nil }

// oneRequest returns a function that sends a small request through ls.
func (s stack) oneRequest(ls ...layer) func() {
	answer := []byte(`{"left":41}`)
	h := s.build(ls, routes{buyRoute: func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(answer)
	}})
	body := strings.NewReader(`{"n":1}`)
	original, w := httptest.NewRequest(http.MethodPost, "/products/42/buy", body), sink{}
	return func() {
		ctx, cancel := context.WithCancel(context.Background()) // as a server's request has
		defer cancel()
		r := original.WithContext(ctx)
		body.Reset(`{"n":1}`)
		clear(w)
		h.ServeHTTP(w, r)
	}
}

// allocations counts those of a request that finds its pools full. An average
// would not do, because the race detector empties pools at random.
func allocations(send func()) float64 {
	fewest := math.Inf(1)
	for range 300 {
		fewest = min(fewest, testing.AllocsPerRun(1, send))
	}
	return fewest
}

func TestLockAddsAtMostTwelveAllocations(t *testing.T) {
	eachStack(t, func(t *testing.T, s stack) {
		bare := allocations(s.oneRequest())
		locked := allocations(s.oneRequest(lock(rig.NewLocker(t).Locker)))
		if t.Log(locked - bare); locked-bare > 12 {
			t.Errorf("%v allocations, and %v without Lock", locked, bare)
		}
	})
}

func BenchmarkRoute(b *testing.B) {
	for _, s := range stacks {
		for name, ls := range map[string]layers{"bare": nil, "Lock": {lock(rig.NewLocker(b).Locker)}} {
			b.Run(s.name+"/"+name, func(b *testing.B) {
				send := s.oneRequest(ls...)
				b.ReportAllocs()
				for b.Loop() {
					send()
				}
			})
		}
	}
}
