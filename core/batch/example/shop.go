package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/batch"
	"github.com/tierlock/tierlock/httplock"
	"github.com/tierlock/tierlock/middleware"
)

type shop struct {
	http.ServeMux
	db    *pgxpool.Pool
	sales *batch.Batcher[purchase, answer]
}

func newShop(locker *core.Locker, db *pgxpool.Pool) *shop {
	s := &shop{db: db}
	s.sales = batch.New(locker, s.runBatch, batch.Named("buy"))
	// The header stands in for a login. No Lock goes on this route: it would let
	// the buyers in one at a time, and every batch would have one.
	once := httplock.Idempotent(locker, middleware.Header("X-Buyer"), middleware.Required())
	s.Handle("POST /products/{id}/buy", once(http.HandlerFunc(s.buy)))
	return s
}

func (s *shop) runBatch(ctx context.Context, _ string, in []purchase) ([]answer, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second) // a batch has no caller's deadline
	defer cancel()
	guard, _ := core.GuardFrom(ctx)
	return sell(ctx, s.db, guard.Token(), in)
}

var statusOf = map[answer]int{
	sold: http.StatusCreated, soldOut: http.StatusConflict, overLimit: http.StatusForbidden, noProduct: http.StatusNotFound,
}

func (s *shop) buy(w http.ResponseWriter, r *http.Request) {
	product, badID := strconv.ParseInt(r.PathValue("id"), 10, 64)
	units, badUnits := strconv.Atoi(r.FormValue("units"))
	if badID != nil || badUnits != nil || units < 1 {
		refuse(w, r, &middleware.Refusal{Status: http.StatusBadRequest, Code: "bad_request",
			Detail: "The product must be a number, and units a number from 1 up."})
		return
	}
	reference, _ := middleware.IdempotencyKey(r.Context())
	key := core.Key("stock", strconv.FormatInt(product, 10)) // 042 and 42 are one row, so they are one key

	got, err := s.sales.Do(r.Context(), key, purchase{product, r.Header.Get("X-Buyer"), reference, units})
	if err != nil {
		slog.WarnContext(r.Context(), "a purchase failed", "error", err)
		refuse(w, r, err)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(statusOf[got])
	fmt.Fprintf(w, "{\"code\":%q}\n", got)
}

// refuse answers a purchase that failed. It frees the idempotency key, unless
// there may be an order.
func refuse(w http.ResponseWriter, r *http.Request, err error) {
	refusal, ok := middleware.RefusalFor(err)
	switch {
	case ok:
	case errors.Is(err, errRejected):
		refusal = &middleware.Refusal{Status: http.StatusUnprocessableEntity, Code: "order_rejected",
			Detail: "The buyer's name is not valid, or this key has an order already."}
	default: // sell marks every error that can follow a commit, so this came before
		refusal = &middleware.Refusal{Status: http.StatusServiceUnavailable, Code: "try_again",
			Detail: "Nothing was ordered.", RetryAfter: time.Second}
	}
	if refusal.Code != middleware.CodeOutcomeUnknown {
		middleware.NothingHappened(r.Context())
	}
	refusal.ServeHTTP(w, r)
}
