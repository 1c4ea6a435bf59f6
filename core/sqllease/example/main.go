// This program is a checkout in which each purchase happens exactly once. The stock, the
// order, the charge's outbox row and the answer are one PostgreSQL transaction. It makes
// its tables, with 100 units of product 42. Run as many copies as you like, from this folder:
//
//	go run . -postgres "$DATABASE_URL" -listen localhost:8080
//	curl -i -H 'X-Buyer: ann' -H 'Idempotency-Key: 1' -d units=2 localhost:8080/products/42/buy
//
// docs/idempotency.md explains it.
package main

import (
	"context"
	"database/sql"
	_ "embed"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/redislease"
	"github.com/tierlock/tierlock/core/sqllease"
)

//go:embed schema.sql
var schema string

type config struct{ listen, postgres, redis, provider string }

func main() {
	var c config
	flag.StringVar(&c.listen, "listen", "localhost:8080", "serve at this `host:port`")
	flag.StringVar(&c.postgres, "postgres", "", "keep the shop in the PostgreSQL at this `URL` (required)")
	flag.StringVar(&c.redis, "redis", "", "keep locks in the Redis at this `host:port`, and not in PostgreSQL")
	flag.StringVar(&c.provider, "provider", "", "post charges to this `URL`, and do not just log them")
	flag.Parse()
	if c.postgres == "" || flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, c)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

// run serves until ctx ends, and then lets the purchases in hand finish.
func run(ctx context.Context, c config) error {
	db, err := connect(ctx, c.postgres)
	if err != nil {
		return err
	}
	defer db.Close()
	records := sqllease.New(db, sqllease.PostgreSQL)
	if err := records.CreateSchema(ctx); err != nil {
		return err
	}
	var locks core.Backend = records
	if c.redis != "" {
		rdb := redis.NewClient(&redis.Options{Addr: c.redis})
		defer rdb.Close()
		locks = redislease.New(rdb)
	}
	listener, err := net.Listen("tcp", c.listen)
	if err != nil {
		return err
	}
	defer listener.Close()
	locker, err := core.New("shop", locks, core.WithRecords(records))
	if err != nil {
		return err
	}

	log.Printf("listening on http://%s", listener.Addr())
	server := &http.Server{Handler: newShop(locker, records), ReadHeaderTimeout: time.Minute}
	ctx, stop := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { outbox{db, c.provider}.relay(ctx) })
	running.Go(func() {
		defer stop()
		if failed := server.Serve(listener); !errors.Is(failed, http.ErrServerClosed) {
			err = failed
		}
	})
	<-ctx.Done()

	grace, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	closed := errors.Join(server.Shutdown(grace), locker.Close(grace))
	running.Wait()
	return errors.Join(err, closed)
}

// connect returns a pool for a database that has the shop's tables.
func connect(ctx context.Context, url string) (*sql.DB, error) {
	settings, err := pgx.ParseConfig(url)
	if err != nil {
		return nil, fmt.Errorf("-postgres: %w", err)
	}
	// This frees the rows of a frozen process whose buyer never tries again.
	settings.RuntimeParams["idle_in_transaction_session_timeout"] = "30s"
	db := stdlib.OpenDB(*settings)
	db.SetMaxOpenConns(8)
	db.SetMaxIdleConns(8)
	if _, err := db.ExecContext(ctx, schema); err != nil {
		db.Close()
		return nil, fmt.Errorf("making the shop's tables: %w", err)
	}
	return db, nil
}
