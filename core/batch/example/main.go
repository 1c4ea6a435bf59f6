// This program holds a flash sale on PostgreSQL, in batches. Run as many copies
// as you like, from this folder:
//
//	psql "$DATABASE_URL" -f schema.sql -c 'INSERT INTO stock VALUES (42, 1000, 2)'
//	go run . -postgres "$DATABASE_URL" -redis localhost:6379 -listen localhost:8080
//	curl -H 'X-Buyer: ann' -H 'Idempotency-Key: 1' -d units=2 localhost:8080/products/42/buy
//
// docs/batches.md explains it.
package main

import (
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

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/redislease"
)

func main() {
	listen := flag.String("listen", "localhost:8080", "serve at this `host:port`")
	redisAddr := flag.String("redis", "localhost:6379", "keep locks in the Redis at this `host:port`")
	postgres := flag.String("postgres", "", "keep the stock in the PostgreSQL at this `URL` (required)")
	flag.Parse()
	if *postgres == "" || flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, *listen, *redisAddr, *postgres)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

// run serves until ctx ends, and then lets the purchases in hand finish.
func run(ctx context.Context, listen, redisAddr, postgres string) error {
	db, err := connect(ctx, postgres)
	if err != nil {
		return err
	}
	defer db.Close()
	rdb := redis.NewClient(&redis.Options{Addr: redisAddr})
	defer rdb.Close()
	locker, err := core.New("shop", redislease.New(rdb))
	if err != nil {
		return err
	}

	listener, err := net.Listen("tcp", listen)
	if err != nil {
		return err
	}
	log.Printf("listening on http://%s", listener.Addr())
	server := &http.Server{Handler: newShop(locker, db), ReadHeaderTimeout: time.Minute}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err = <-failed:
	case <-ctx.Done():
	}
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	return errors.Join(err, server.Shutdown(ctx), locker.Close(ctx))
}

// connect returns a pool for a database that has the tables.
func connect(ctx context.Context, url string) (*pgxpool.Pool, error) {
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		return nil, fmt.Errorf("-postgres: %w", err)
	}
	// A process that freezes in a transaction keeps its row locked, lease or no lease.
	config.ConnConfig.RuntimeParams["idle_in_transaction_session_timeout"] = "5s"
	db, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return nil, err
	}
	if _, err := db.Exec(ctx, `SELECT FROM stock, orders LIMIT 0`); err != nil {
		db.Close()
		return nil, fmt.Errorf("looking for the tables of schema.sql: %w", err)
	}
	return db, nil
}
