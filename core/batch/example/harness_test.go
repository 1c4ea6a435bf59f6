package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/jackc/pgx/v5/stdlib" // for testsql

	"github.com/tierlock/tierlock/core/internal/testrig/testsql"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A database is a PostgreSQL of one test's own, with the shop's tables.
type database struct {
	t    *testing.T
	addr string
	pool *pgxpool.Pool
}

func urlOf(addr string) string { return "postgres://postgres@" + addr + "/postgres?sslmode=disable" }

func startDatabase(t *testing.T) *database {
	addr := testsql.Servers()["PostgreSQL"](t).Addr
	pool, err := pgxpool.New(t.Context(), urlOf(addr))
	must(t, err)
	t.Cleanup(pool.Close)

	d := &database{t, addr, pool}
	schema, err := os.ReadFile("schema.sql")
	must(t, err)
	d.exec(string(schema))
	d.exec(`ALTER TABLE orders ADD COLUMN tx BIGINT DEFAULT txid_current()`) // tells batches apart
	return d
}

func (d *database) exec(text string) {
	d.t.Helper()
	_, err := d.pool.Exec(d.t.Context(), text)
	must(d.t, err)
}

func (d *database) number(query string) (n int) {
	d.t.Helper()
	must(d.t, d.pool.QueryRow(d.t.Context(), query).Scan(&n))
	return n
}

// An offer is a row of the stock.
type offer struct{ units, perBuyer int }

func (d *database) offer(product int64, o offer) {
	d.t.Helper()
	d.exec(fmt.Sprintf(`INSERT INTO stock VALUES (%d, %d, %d)`, product, o.units, o.perBuyer))
}

// books waits for the transactions that are under way, and reads both tables.
func (d *database) books() books {
	d.t.Helper()
	ctx, b := d.t.Context(), books{left: map[int64]int{}}
	must(d.t, pgx.BeginFunc(ctx, d.pool, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `LOCK TABLE stock`); err != nil {
			return err
		}
		rows, err := tx.Query(ctx, `SELECT product, buyer, reference, units FROM orders
			UNION ALL SELECT product, '', '', units FROM stock`)
		if err != nil {
			return err
		}
		defer rows.Close()
		for rows.Next() {
			var p purchase
			if err := rows.Scan(&p.product, &p.buyer, &p.reference, &p.units); err != nil {
				return err
			}
			if p.buyer == "" {
				b.left[p.product] = p.units
			} else {
				b.orders = append(b.orders, p)
			}
		}
		return rows.Err()
	}))
	return b
}

// A reply is what a buyer heard.
type reply struct {
	Code     string
	status   int
	replayed bool
}

// patienceHeader tells a test's shop after how long the request's context ends.
const patienceHeader = "X-Patience"

// post sends a purchase exactly once. A patience of 0 has no end.
func post(ctx context.Context, client *http.Client, addr string, p purchase, patience time.Duration) (r reply, err error) {
	// net/http would resend the request after a broken connection, if it could rewind the body.
	body := io.NopCloser(strings.NewReader(fmt.Sprint("units=", p.units)))
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, fmt.Sprintf("http://%s/products/%d/buy", addr, p.product), body)
	if err != nil {
		return r, err
	}
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	req.Header.Set("X-Buyer", p.buyer)
	req.Header.Set("Idempotency-Key", p.reference)
	req.Header.Set(patienceHeader, patience.String())
	res, err := client.Do(req)
	if err != nil {
		return r, err
	}
	defer res.Body.Close()
	text, err := io.ReadAll(res.Body)
	if err != nil {
		return r, err
	}
	r.status, r.replayed = res.StatusCode, res.Header.Get("Idempotent-Replayed") == "true"
	return r, json.Unmarshal(text, &r)
}
