package sale

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/propagation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/redislease"
	"github.com/tierlock/tierlock/examples/internal/child"
)

// A NewLocker makes the Locker of one shop, in that shop's process. It gets
// [Config.Store], and two clients of the Redis that has the books. What they send
// is counted as the cost of the lock, and of idempotency.
type NewLocker func(ctx context.Context, namespace, store string, locks, records *redis.Client) (*core.Locker, error)

// OnRedis is the [NewLocker] that keeps locks and records beside the books. A real
// shop needs only one client, and no WithRecords.
func OnRedis(_ context.Context, namespace, _ string, locks, records *redis.Client) (*core.Locker, error) {
	return core.New(namespace, redislease.New(locks), core.WithRecords(redislease.New(records)))
}

// A Shop is one server process.
type Shop struct {
	Framework string
	URL       string
	PID       int

	process *child.Process
}

const role = "shop"

// A briefing is what a shop is told when it starts.
type briefing struct {
	Framework               int // an index of frameworks
	Namespace, Redis, Store string
}

// startShop runs this program again as a shop, which reports where it listens.
func startShop(ctx context.Context, b briefing) (Shop, error) {
	arg, err := json.Marshal(b)
	if err != nil {
		return Shop{}, err
	}
	said := make(firstWrite, 1)
	process, err := child.Start(role, string(arg), said, os.Stderr)
	if err != nil {
		return Shop{}, err
	}
	shop := Shop{Framework: frameworks[b.Framework].name, process: process}
	select {
	case line := <-said:
		_, err = fmt.Fscan(strings.NewReader(line), &shop.URL, &shop.PID)
	case <-process.Done():
		err = errors.New("it ended at once")
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		process.Stop()
		return Shop{}, fmt.Errorf("starting the %s shop: %w", shop.Framework, err)
	}
	return shop, nil
}

// A firstWrite passes on what it has room for, and drops the rest.
type firstWrite chan string

func (w firstWrite) Write(p []byte) (int, error) {
	select {
	case w <- string(p):
	default:
	}
	return len(p), nil
}

// Play must come first in main. In a process that [Open] started, it runs a
// shop and exits. In any other it returns at once.
func Play(newLocker NewLocker) {
	child.Play(role, func(ctx context.Context, arg string) error {
		var b briefing
		if err := json.Unmarshal([]byte(arg), &b); err != nil {
			return err
		}
		return runShop(ctx, b, newLocker)
	})
}

func runShop(ctx context.Context, b briefing, newLocker NewLocker) error {
	framework := frameworks[b.Framework]
	spans := &recorder{shop: framework.name}
	otel.SetTextMapPropagator(propagation.TraceContext{})
	otel.SetTracerProvider(sdktrace.NewTracerProvider(
		sdktrace.WithSampler(sdktrace.AlwaysSample()), sdktrace.WithSyncer(spans)))

	var stock, locks, records meter
	for _, m := range []*meter{&stock, &locks, &records} {
		if err := m.connect(ctx, b.Redis); err != nil {
			return err
		}
		defer m.rdb.Close()
	}
	locker, err := newLocker(ctx, b.Namespace, b.Store, locks.rdb, records.rdb)
	if err != nil {
		return err
	}

	mux := http.NewServeMux()
	mux.Handle("/", framework.routes(locker, newTill(books{stock.rdb, b.Namespace}, locker, locks.rdb)))
	mux.Handle("GET /debug/load", jsonHandler(func(*http.Request, string) (int, Load) {
		return http.StatusOK, Load{Lock: locks.count(), Books: stock.count(), Idempotency: records.count()}
	}))
	mux.Handle("GET /debug/traces/{id}", jsonHandler(spans.show))
	server := &http.Server{Handler: mux, ReadHeaderTimeout: time.Minute}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	fmt.Printf("http://%s %d\n", listener.Addr(), os.Getpid())

	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	return errors.Join(locker.Close(ctx), server.Shutdown(ctx))
}
