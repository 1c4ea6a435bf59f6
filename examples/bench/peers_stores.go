package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/go-zookeeper/zk"
	"go.etcd.io/etcd/client/v3/concurrency"

	"github.com/tierlock/tierlock/examples/bench/internal/stores"
)

// sessions opens n of them before the clock starts, and lends one to each call.
// These locks belong to a session: goroutines that shared one would all get in.
func sessions[S any](n int, open func() (S, error), use func(context.Context, S, string, section) error) (lockFunc, error) {
	idle := make(chan S, n)
	for range n {
		session, err := open()
		if err != nil {
			return nil, err
		}
		idle <- session
	}
	return func(ctx context.Context, key string, run section) error {
		session := <-idle
		defer func() { idle <- session }()
		return use(ctx, session, key, run)
	}, nil
}

func openEtcdMutex(_ context.Context, _ contender, store stores.Store, goroutines int) (lockFunc, error) {
	client, err := store.Etcd()
	if err != nil {
		return nil, err
	}
	open := func() (*concurrency.Session, error) { return concurrency.NewSession(client) }
	return sessions(goroutines, open, func(ctx context.Context, session *concurrency.Session, key string, run section) error {
		mutex := concurrency.NewMutex(session, key)
		if err := mutex.Lock(ctx); err != nil {
			return err
		}
		return errors.Join(run(0), mutex.Unlock(ctx))
	})
}

func openZKLock(_ context.Context, _ contender, store stores.Store, _ int) (lockFunc, error) {
	conn, err := store.ZooKeeper(lease)
	if err != nil {
		return nil, err
	}
	if _, _, err := conn.Exists("/"); err != nil {
		return nil, err
	}
	acl := zk.WorldACL(zk.PermAll)
	return func(_ context.Context, key string, run section) error {
		mutex := zk.NewLock(conn, "/"+key, acl)
		if err := mutex.Lock(); err != nil {
			return err
		}
		return errors.Join(run(0), mutex.Unlock())
	}, nil
}

func openAdvisoryLock(ctx context.Context, _ contender, store stores.Store, goroutines int) (lockFunc, error) {
	return openSQLLock(ctx, store, goroutines,
		"SELECT true FROM pg_advisory_lock(hashtext($1))", "SELECT pg_advisory_unlock(hashtext($1))")
}

func openGetLock(ctx context.Context, _ contender, store stores.Store, goroutines int) (lockFunc, error) {
	return openSQLLock(ctx, store, goroutines, "SELECT GET_LOCK(?, 3600)", "SELECT RELEASE_LOCK(?)")
}

// openSQLLock takes two queries that are given the key and answer true.
func openSQLLock(ctx context.Context, store stores.Store, goroutines int, acquire, release string) (lockFunc, error) {
	db, err := store.SQL(goroutines)
	if err != nil {
		return nil, err
	}
	ask := func(ctx context.Context, conn *sql.Conn, query, key string) error {
		var ok bool
		if err := conn.QueryRowContext(ctx, query, key).Scan(&ok); err != nil || ok {
			return err
		}
		return fmt.Errorf("%s answered false", query)
	}
	open := func() (*sql.Conn, error) { return db.Conn(ctx) }
	return sessions(goroutines, open, func(ctx context.Context, conn *sql.Conn, key string, run section) error {
		if err := ask(ctx, conn, acquire, key); err != nil {
			return err
		}
		return errors.Join(run(0), ask(ctx, conn, release, key))
	})
}
