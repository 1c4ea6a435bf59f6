package main

import (
	"context"
	"errors"

	"github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/etcdlease"
	"github.com/tierlock/tierlock/core/redislease"
	"github.com/tierlock/tierlock/core/sqllease"
	"github.com/tierlock/tierlock/core/zklease"
	"github.com/tierlock/tierlock/examples/bench/internal/stores"
)

// newLocker's back end is all that differs from one store to the next.
func newLocker(ctx context.Context, store stores.Store, namespace string, opts ...core.Option) (*core.Locker, error) {
	backend, err := newBackend(ctx, store)
	if err != nil {
		return nil, err
	}
	return core.New(namespace, backend, opts...)
}

func newBackend(ctx context.Context, store stores.Store) (core.Backend, error) {
	switch store.Kind {
	case stores.Redis:
		return redislease.New(redis.NewClient(&redis.Options{Addr: store.Addr})), nil
	case stores.ZooKeeper:
		return zklease.New([]string{store.Addr}), nil
	case stores.Etcd:
		client, err := store.Etcd()
		return etcdlease.New(client), err
	}
	db, err := store.SQL(16)
	if err != nil {
		return nil, err
	}
	dialect := sqllease.PostgreSQL
	if store.Kind == stores.MySQL {
		dialect = sqllease.MySQL
	}
	backend := sqllease.New(db, dialect)
	return backend, backend.CreateSchema(ctx)
}

func openTierlock(ctx context.Context, mode library, store stores.Store, namespace string) (lock, error) {
	locker, err := newLocker(ctx, store, namespace)
	if err != nil {
		return lock{}, err
	}
	with := func(opts ...core.LockOption) lockFunc {
		return func(ctx context.Context, key string, run section) error {
			guard, err := locker.Lock(ctx, key, opts...)
			if err != nil {
				return err
			}
			return errors.Join(run(guard.Token()), guard.Unlock())
		}
	}
	l := lock{write: with(), read: with()}
	switch mode {
	case libShared:
		l.read = with(core.Shared())
	case libOptimistic:
		l.read = func(ctx context.Context, key string, run section) error {
			return locker.ReadOptimistic(ctx, key, func(context.Context) error { return run(0) })
		}
	}
	return l, nil
}
