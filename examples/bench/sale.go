package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/redislease"
	"github.com/tierlock/tierlock/examples/bench/internal/stores"
	"github.com/tierlock/tierlock/examples/internal/sale"
)

// shopLocker runs in each of the sale's processes.
func shopLocker(ctx context.Context, namespace, where string, _, records *redis.Client) (*core.Locker, error) {
	var store stores.Store
	if _, err := fmt.Sscan(where, &store.Kind, &store.Addr); err != nil {
		return nil, err
	}
	if store.Kind == stores.Etcd || store.Kind == stores.ZooKeeper {
		// These keep only locks, and idempotency needs records.
		return newLocker(ctx, store, namespace, core.WithRecords(redislease.New(records)))
	}
	return newLocker(ctx, store, namespace)
}

// sell holds the flash sale once on each store that the rows use.
func sell(ctx context.Context, c config, out, _ io.Writer) error {
	var rows []row
	for _, r := range c.rows {
		if !slices.ContainsFunc(rows, func(seen row) bool { return seen.store == r.store }) {
			rows = append(rows, row{name: string(r.store), store: r.store})
		}
	}
	return each(ctx, rows, out, func(r row) error {
		server, err := stores.Start(ctx, r.store)
		if err != nil {
			return err
		}
		defer server.Close()
		result, err := sellOn(ctx, server.Store, sale.Plan{Way: sale.Lock, Stock: 100, Buyers: 300})
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "%s: %d buyers for %d items made %d orders and %d charges; %.0f buyers/s, p99 %v\n",
			server.Version, result.Buyers, result.Stock, result.Orders, result.Charges,
			result.PerSecond(), result.P99.Round(time.Millisecond))
		return result.Check()
	})
}

// sellOn keeps the locks in store, and the books in a Redis of their own.
func sellOn(ctx context.Context, store stores.Store, plan sale.Plan) (sale.Result, error) {
	books, err := stores.Start(ctx, stores.Redis)
	if err != nil {
		return sale.Result{}, err
	}
	defer books.Close()
	s, err := sale.Open(ctx, sale.Config{Redis: books.Addr, Store: fmt.Sprint(store.Kind, " ", store.Addr)})
	if err != nil {
		return sale.Result{}, err
	}
	result, err := s.Run(ctx, plan)
	return result, errors.Join(err, s.Close())
}
