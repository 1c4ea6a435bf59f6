package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strconv"
	"unicode/utf8"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/sqllease"
	"github.com/tierlock/tierlock/httplock"
	"github.com/tierlock/tierlock/middleware"
)

// buyerHeader stands in for a login.
const buyerHeader = "X-Buyer"

type shop struct{ records *sqllease.Backend }

func newShop(locker *core.Locker, records *sqllease.Backend) http.Handler {
	once := httplock.Idempotent(locker, middleware.Header(buyerHeader), middleware.Required(), middleware.WithTransaction())
	// A product's buyers queue at the Lock, where they hold no connection, and not at its row.
	lock := httplock.Lock(locker)
	mux := http.NewServeMux()
	mux.Handle("POST /products/{id}/buy", once(lock(http.HandlerFunc(shop{records}.buy))))
	return mux
}

// buy never commits or rolls back. Its status decides which tierlock does.
func (s shop) buy(w http.ResponseWriter, r *http.Request) {
	buyer := r.Header.Get(buyerHeader)
	product, badID := strconv.ParseInt(r.PathValue("id"), 10, 64)
	units, badUnits := strconv.ParseInt(r.FormValue("units"), 10, 32)
	if badID != nil || badUnits != nil || units < 1 || !utf8.ValidString(buyer) {
		http.Error(w, "the product must be a number, units a number from 1 up, and the buyer UTF-8", http.StatusBadRequest)
		return
	}

	switch order, err := s.order(r.Context(), buyer, product, units); {
	case errors.Is(err, errNoProduct):
		http.Error(w, err.Error(), http.StatusNotFound) // rolled back, and replayed
	case errors.Is(err, errSoldOut):
		http.Error(w, err.Error(), http.StatusConflict) // likewise
	case err != nil:
		slog.WarnContext(r.Context(), "a purchase failed", "error", err)
		http.Error(w, "nothing was ordered: try again", http.StatusInternalServerError) // rolled back; a retry runs afresh
	default:
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusCreated) // committed, and only then sent
		fmt.Fprintf(w, "{\"order\":%d}\n", order)
	}
}

var (
	errNoProduct = errors.New("no such product")
	errSoldOut   = errors.New("not enough in stock")
)

// order takes the units, and writes the order and its charge. The payment provider
// cannot be rolled back, so it is the outbox that calls it, after the commit.
func (s shop) order(ctx context.Context, buyer string, product, units int64) (id int64, err error) {
	tx, err := s.records.Tx(ctx)
	if err != nil {
		return 0, err
	}
	var cents, stock int64
	err = tx.QueryRowContext(ctx, `SELECT cents, stock FROM products WHERE id = $1 FOR UPDATE`, product).Scan(&cents, &stock)
	switch {
	case errors.Is(err, sql.ErrNoRows):
		return 0, errNoProduct
	case err != nil:
		return 0, err
	case stock < units:
		return 0, errSoldOut
	}
	if _, err := tx.ExecContext(ctx, `UPDATE products SET stock = stock - $2 WHERE id = $1`, product, units); err != nil {
		return 0, err
	}
	err = tx.QueryRowContext(ctx, `INSERT INTO orders (buyer, product, units) VALUES ($1, $2, $3) RETURNING id`, buyer, product, units).Scan(&id)
	if err != nil {
		return 0, err
	}
	_, err = tx.ExecContext(ctx, `INSERT INTO outbox (order_id, cents) VALUES ($1, $2)`, id, units*cents)
	return id, err
}
