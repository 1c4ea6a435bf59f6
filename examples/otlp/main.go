// Otlp is a small service that exports tierlock's traces and metrics wherever
// the standard OTEL_* variables say. README.md shows how to run it.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"
	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/redislease"
	"github.com/tierlock/tierlock/httplock"
	"github.com/tierlock/tierlock/middleware"
)

func main() {
	listen := flag.String("listen", "127.0.0.1:8080", "serve at this `host:port`")
	redisAddr := flag.String("redis", "", "share locks through the Redis at this `host:port` (default: this process only)")
	flag.Parse()
	if err := run(*listen, *redisAddr); err != nil {
		log.Fatal(err)
	}
}

func run(listen, redisAddr string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	flush, err := startTelemetry(ctx)
	if err != nil {
		return fmt.Errorf("reading the OTEL_* variables: %w", err)
	}

	backend := core.InProcess()
	if redisAddr != "" {
		rdb := redis.NewClient(&redis.Options{Addr: redisAddr})
		defer rdb.Close()
		backend = redislease.New(rdb)
	}
	locker, err := core.New("otlp-example", backend)
	if err != nil {
		return err
	}

	// otelhttp goes outside, so that tierlock's spans are children of its own.
	traced := otelhttp.NewMiddleware("shop")
	idempotent := httplock.Idempotent(locker, middleware.Header("X-Buyer"))
	lock := httplock.Lock(locker)
	mux := http.NewServeMux()
	mux.Handle("POST /products/{id}/buy", traced(idempotent(lock(http.HandlerFunc(buy)))))
	mux.Handle("GET /debug/tierlock", httplock.Debug(locker))

	listener, err := net.Listen("tcp", listen)
	if err != nil {
		return err
	}
	fmt.Printf("listening on http://%s\n", listener.Addr())
	server := &http.Server{Handler: mux, ReadHeaderTimeout: time.Minute}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err = <-failed:
	case <-ctx.Done():
	}

	// Flush last, to include the requests that finish meanwhile.
	stop() // a second Ctrl-C ends the process at once
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	return errors.Join(err, server.Shutdown(ctx), locker.Close(ctx), flush(ctx))
}

// buy stands for real work. It takes 200 ms, or as long as ?work= says.
func buy(w http.ResponseWriter, r *http.Request) {
	work, err := time.ParseDuration(cmp.Or(r.URL.Query().Get("work"), "200ms"))
	if err != nil {
		http.Error(w, "work must be a duration, such as 2s", http.StatusBadRequest)
		return
	}
	ctx, span := otel.Tracer("shop").Start(r.Context(), "charge card")
	defer span.End()
	select {
	case <-time.After(work):
		fmt.Fprintln(w, "bought in trace", span.SpanContext().TraceID())
	case <-ctx.Done(): // the client has left, or the lease is lost
		http.Error(w, "the purchase was stopped", http.StatusServiceUnavailable)
	}
}
