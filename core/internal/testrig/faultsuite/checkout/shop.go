package checkout

import (
	"context"
	"crypto/rand"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/internal/testrig/testserver"
	"github.com/tierlock/tierlock/core/redislease"
	"github.com/tierlock/tierlock/httplock"
	"github.com/tierlock/tierlock/middleware"
)

// A Flaw is a mistake in the shop, which the check must catch.
type Flaw string

// With each of these the handler has a transaction of its own.
const (
	AtMostOnce   Flaw = "has no WithTransaction"
	CommitsApart Flaw = "commits its work before its answer"
)

// A point is where a request with trapHeader tells the test's process, and waits for it.
type point string

const (
	trapHeader = "Trap"

	inHandler    point = "in the handler" // the work is done
	beforeCommit point = "before COMMIT"  // the answer is written too
	afterCommit  point = "after COMMIT"   // and the client has heard nothing
)

type shopConfig struct {
	SetUp
	Listen, Monitor string
	Tables          tables
	Lease           time.Duration
}

type shop struct {
	shopConfig
	db      *sql.DB
	records Records
}

// Serve returns at once in the test's own process, and in one that [Run] has started it
// serves until it is killed. Call it first in the top-level test.
func Serve(t *testing.T, open Open) {
	config, ok := testserver.Child[shopConfig](t)
	if !ok {
		return
	}
	registered, err := sql.Open(config.Database.Driver, config.Database.DSN())
	must(t, err)
	connector, err := registered.Driver().(driver.DriverContext).OpenConnector(config.Database.DSN())
	must(t, err)
	s := shop{shopConfig: config, db: sql.OpenDB(trappingConnector{connector})}
	s.db.SetMaxOpenConns(4)
	s.db.SetMaxIdleConns(4)
	s.records = open(s.db, s.Database.Driver, string(s.Tables))
	var locks core.Backend = s.records
	if s.Redis != "" {
		locks = redislease.New(redis.NewClient(&redis.Options{Addr: s.Redis}))
	}
	locker, err := core.New(string(s.Tables), locks, core.WithRecords(s.records), core.WithLease(s.Lease))
	must(t, err)

	var opts []middleware.IdempotentOption
	if s.Flaw != AtMostOnce {
		opts = append(opts, middleware.WithTransaction())
	}
	buy := httplock.Idempotent(locker, middleware.Anyone(), opts...)(httplock.Lock(locker)(http.HandlerFunc(s.buy)))
	mux := http.NewServeMux()
	mux.HandleFunc("POST /products/{id}/buy", func(w http.ResponseWriter, r *http.Request) {
		buy.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), trapKey{}, trap{point(r.Header.Get(trapHeader)), s.Monitor})))
	})
	t.Fatal(http.ListenAndServe(s.Listen, mux))
}

// buy answers with the order's receipt, which differs from one run to the next.
func (s shop) buy(w http.ResponseWriter, r *http.Request) {
	o := order{receipt: rand.Text()}
	o.key, _ = middleware.IdempotencyKey(r.Context())
	o.product, _ = strconv.Atoi(r.PathValue("id"))
	if err := s.sell(r.Context(), o); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.WriteHeader(http.StatusCreated)
	_, _ = io.WriteString(w, o.receipt)
}

func (s shop) sell(ctx context.Context, o order) error {
	if s.Flaw == "" {
		tx, err := s.records.Tx(ctx)
		if err != nil {
			return err
		}
		return s.write(ctx, tx, o)
	}
	tx, err := s.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // it fails after a commit
	if err := s.write(ctx, tx, o); err != nil {
		return err
	}
	return tx.Commit()
}

// write has the suite's own values in its statements, which spares it two kinds of placeholder.
func (s shop) write(ctx context.Context, tx *sql.Tx, o order) error {
	for _, text := range []string{
		fmt.Sprintf("UPDATE %s_stock SET sold = sold + 1 WHERE product = %d", s.Tables, o.product),
		fmt.Sprintf("INSERT INTO %s_orders VALUES ('%s', '%s', %d)", s.Tables, o.key, o.receipt, o.product),
		fmt.Sprintf("INSERT INTO %s_outbox VALUES ('%s')", s.Tables, o.receipt),
	} {
		if _, err := tx.ExecContext(ctx, text); err != nil {
			return err
		}
	}
	trapFrom(ctx).pass(inHandler)
	return nil
}
