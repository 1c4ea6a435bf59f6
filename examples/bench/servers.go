package main

import (
	"context"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/examples/bench/internal/lag"
	"github.com/tierlock/tierlock/examples/bench/internal/ledger"
	"github.com/tierlock/tierlock/examples/bench/internal/stores"
)

// servers are those of one row.
type servers struct {
	order    order // its load, and the addresses that workers use
	versions []string
	meter    *meter         // nil unless the store is Redis
	books    *ledger.Ledger // nil unless the load is purchases
	closers  []func()
}

// start leaves s to be closed, even if it fails.
func (s *servers) start(ctx context.Context, r row) error {
	store, err := s.add(ctx, r.store)
	if err != nil {
		return err
	}
	s.order, s.versions = order{Load: r.load, Store: store.Store}, []string{store.Version}
	distant := []*stores.Store{&s.order.Store}
	if r.store == stores.Redis {
		s.meter = &meter{redis.NewClient(&redis.Options{Addr: store.Addr})}
		s.closers = append(s.closers, func() { _ = s.meter.Close() })
	}
	if r.load.Stock {
		second, err := s.add(ctx, stores.Redis)
		if err != nil {
			return err
		}
		s.order.Stock = second.Addr
	}
	if r.load.Buy {
		if err := s.addDatabase(ctx); err != nil {
			return err
		}
		distant = append(distant, &s.order.Database)
	}
	if r.lag == 0 {
		return nil
	}
	proxy := lag.Start(r.lag)
	s.closers = append(s.closers, proxy.Close)
	for _, store := range distant {
		if store.Addr, err = proxy.Front(store.Addr); err != nil {
			return err
		}
	}
	return nil
}

func (s *servers) add(ctx context.Context, kind stores.Kind) (*stores.Server, error) {
	server, err := stores.Start(ctx, kind)
	if err == nil {
		s.closers = append(s.closers, server.Close)
	}
	return server, err
}

func (s *servers) addDatabase(ctx context.Context) error {
	database, err := s.add(ctx, stores.PostgreSQL)
	if err != nil {
		return err
	}
	s.order.Database, s.versions = database.Store, append(s.versions, database.Version)
	if s.books, err = ledger.Open(ctx, database.URL(), 1); err != nil {
		return err
	}
	s.closers = append(s.closers, s.books.Close)
	return s.books.CheckDurable(ctx)
}

// reset spares a trial what the one before it left.
func (s *servers) reset(ctx context.Context) error {
	if err := s.meter.reset(ctx); err != nil || s.books == nil {
		return err
	}
	if err := s.books.Reset(ctx, supply); err != nil || !s.order.Load.Checkout {
		return err
	}
	return s.books.OpenCheckout(ctx, s.order.Load.Keys)
}

func (s *servers) close() {
	for _, closer := range slices.Backward(s.closers) {
		closer()
	}
}
