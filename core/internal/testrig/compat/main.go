// Command compat is a small service that its tests build twice: from this
// checkout, and from the release that .ci/release names. They run the two on one
// store, and check that they exclude each other, keep tokens rising, and replay
// each other's records.
//
// The program may use only what both versions export, and only dependencies that
// the release's root and sqllease modules have.
package main

import (
	"context"
	"database/sql"
	"flag"
	"log"
	"net/http"
	"net/rpc"
	"time"

	_ "github.com/go-sql-driver/mysql"
	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/redislease"
	"github.com/tierlock/tierlock/core/sqllease"
)

// lease outlasts every test, so a key passes on only by being released.
const lease = 10 * time.Minute

func main() {
	listen := flag.String("listen", "", "the address to serve on")
	namespace := flag.String("namespace", "", "the Locker's namespace")
	driver := flag.String("driver", "", "redis, pgx or mysql")
	source := flag.String("source", "", "the address of Redis, or the database's DSN")
	flag.Parse()

	backend, err := openBackend(*driver, *source)
	if err != nil {
		log.Fatal(err)
	}
	locker, err := core.New(*namespace, backend, core.WithLease(lease), core.WithStoreTimeout(time.Minute))
	if err != nil {
		log.Fatal(err)
	}
	service := newService(locker)
	if err := rpc.Register(service); err != nil {
		log.Fatal(err)
	}
	mux := service.routes()
	mux.Handle(rpc.DefaultRPCPath, rpc.DefaultServer)
	log.Fatal(http.ListenAndServe(*listen, mux))
}

func openBackend(driver, source string) (core.Backend, error) {
	if driver == "redis" {
		return redislease.New(redis.NewClient(&redis.Options{Addr: source, ReadTimeout: time.Minute})), nil
	}
	db, err := sql.Open(driver, source)
	if err != nil {
		return nil, err
	}
	db.SetMaxIdleConns(16)
	dialect := sqllease.PostgreSQL
	if driver == "mysql" {
		dialect = sqllease.MySQL
	}
	backend := sqllease.New(db, dialect)
	return backend, backend.CreateSchema(context.Background())
}
