package sale_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/examples/internal/sale"
)

func TestMain(m *testing.M) {
	sale.Play(func(ctx context.Context, namespace, store string, locks, records *redis.Client) (*core.Locker, error) {
		if store != "redis" {
			return nil, errors.New("no such store")
		}
		return sale.OnRedis(ctx, namespace, store, locks, records)
	})
	m.Run()
}

func TestEachFrameworkTracesTheWholePurchase(t *testing.T) {
	t.Setenv("GORACE", "halt_on_error=1 atexit_sleep_ms=0")
	server := miniredis.RunT(t)
	server.ClockTTL(true)
	s, err := sale.Open(t.Context(), sale.Config{Redis: server.Addr(), Store: "redis"})
	if err != nil {
		t.Fatal(err)
	}
	defer func() {
		if err := s.Close(); err != nil || len(server.Keys()) > 0 {
			t.Errorf("Close gave %v, and left the keys %q", err, server.Keys())
		}
	}()

	// A lone buyer goes to the second shop, so rotating them reaches each.
	for range s.Shops {
		s.Shops = append(s.Shops[1:], s.Shops[0])
		result, err := s.Run(t.Context(), sale.Plan{Way: sale.Lock, Stock: 1, Buyers: 1})
		if err := errors.Join(err, result.Check()); err != nil {
			t.Fatal(err)
		}
		spans, err := s.Trace(t.Context(), result.Slowest.TraceID)
		if err != nil || len(spans) == 0 || spans[0].Shop != s.Shops[1].Framework {
			t.Fatalf("got %v and %+v", err, spans)
		}
		for _, name := range []string{
			"tierlock.once", "tierlock.lease_wait", "tierlock.hold", "tierlock.release",
			"deduct stock", "create order", "confirm payment", "commit",
		} {
			if !slices.ContainsFunc(spans, func(span sale.Span) bool { return span.Name == name }) {
				t.Errorf("%s has no span %s", spans[0].Shop, name)
			}
		}
	}

	for _, way := range []sale.Way{sale.PlainLock, sale.Lock, sale.Batch} {
		result, err := s.Run(t.Context(), sale.Plan{Way: way, Stock: 30, Buyers: 90})
		if err := errors.Join(err, result.Check()); err != nil {
			t.Errorf("%s: %v", way, err)
		}
	}
}

func TestShopThatCannotStart(t *testing.T) {
	_, err := sale.Open(t.Context(), sale.Config{Redis: miniredis.RunT(t).Addr(), Store: "other"})
	if err == nil || !strings.Contains(err.Error(), "starting the Gin shop") {
		t.Errorf("got %v", err)
	}
}

func TestCheckNamesEachFault(t *testing.T) {
	for want, spoil := range map[string]func(*sale.Result){
		"orders: 11, and should be 10":                          func(r *sale.Result) { r.Orders++ },
		"orders: 9, and should be 10":                           func(r *sale.Result) { r.Orders-- },
		"charges: 9, and should be 10":                          func(r *sale.Result) { r.Charges-- },
		"left in stock: 1, and should be 0":                     func(r *sale.Result) { r.Left++ },
		"duplicate orders: 1, and should be 0":                  func(r *sale.Result) { r.DuplicateOrders++ },
		"duplicate charges: 1, and should be 0":                 func(r *sale.Result) { r.DuplicateCharges++ },
		"buyers with two different answers: 1, and should be 0": func(r *sale.Result) { r.Confused++ },
	} {
		result := sale.Result{Plan: sale.Plan{Stock: 10, Buyers: 30}, Tally: sale.Tally{Orders: 10, Charges: 10}}
		spoil(&result)
		if err := result.Check(); err == nil || err.Error() != want {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
