package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/batch"
)

type purchase struct {
	product          int64
	buyer, reference string
	units            int
}

type answer string

const (
	sold      answer = "sold"
	soldOut   answer = "sold_out"
	overLimit answer = "over_limit"
	noProduct answer = "no_such_product"
)

var (
	errFenced   = errors.New("the fence refused the token")
	errRejected = errors.New("the database rejected the order")
)

// sell answers purchases of one product, in one transaction.
func sell(ctx context.Context, db *pgxpool.Pool, token int64, in []purchase) ([]answer, error) {
	tx, err := db.BeginTx(ctx, pgx.TxOptions{IsoLevel: pgx.ReadCommitted})
	if err != nil {
		return nil, err
	}
	defer tx.Rollback(ctx) //nolint:errcheck // a failure closes the connection, which rolls back too

	out, err := placeOrders(ctx, tx, token, in)
	if isBadData(err) {
		return nil, batch.Split(fmt.Errorf("%w: %w", errRejected, err))
	} else if err != nil {
		return nil, err
	}
	if err := tx.Commit(ctx); err != nil {
		return nil, fmt.Errorf("%w: commit: %w", core.ErrOutcomeUnknown, err)
	}
	return out, nil
}

// isBadData reports whether err is a data exception or a constraint violation.
func isBadData(err error) bool {
	e, ok := errors.AsType[*pgconn.PgError](err)
	return ok && (strings.HasPrefix(e.Code, "22") || strings.HasPrefix(e.Code, "23"))
}

func placeOrders(ctx context.Context, tx pgx.Tx, token int64, in []purchase) ([]answer, error) {
	product := in[0].product
	var left, limit int
	var fence int64
	err := tx.QueryRow(ctx, `UPDATE stock SET fence = GREATEST(fence, $2) WHERE product = $1
		RETURNING units, per_buyer, fence`, product, token).Scan(&left, &limit, &fence)
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		return slices.Repeat([]answer{noProduct}, len(in)), nil
	case err != nil:
		return nil, err
	case token == 0 || token < fence:
		return nil, errFenced
	}
	bought, err := boughtBefore(ctx, tx, in)
	if err != nil {
		return nil, err
	}

	out := make([]answer, len(in))
	var buyers, references []string
	var units []int
	for i, p := range in {
		switch {
		case p.units > limit-bought[p.buyer]:
			out[i] = overLimit
		case p.units > left:
			out[i] = soldOut
		default:
			out[i] = sold
			left -= p.units
			bought[p.buyer] += p.units // the buyer may be in this batch again
			buyers, references, units = append(buyers, p.buyer), append(references, p.reference), append(units, p.units)
		}
	}
	_, err = tx.Exec(ctx, `WITH lowered AS (UPDATE stock SET units = $2 WHERE product = $1)
		INSERT INTO orders (product, buyer, reference, units)
		SELECT $1, * FROM unnest($3::text[], $4::text[], $5::int[])`, product, left, buyers, references, units)
	return out, err
}

// boughtBefore returns how many units each buyer got in earlier batches.
func boughtBefore(ctx context.Context, tx pgx.Tx, in []purchase) (map[string]int, error) {
	buyers := make([]string, len(in))
	for i, p := range in {
		buyers[i] = p.buyer
	}
	var bought map[string]int
	err := tx.QueryRow(ctx, `SELECT COALESCE(json_object_agg(buyer, units), '{}') FROM (
		SELECT buyer, sum(units) AS units FROM orders WHERE product = $1 AND buyer = ANY($2) GROUP BY buyer
	) AS totals`, in[0].product, buyers).Scan(&bought)
	return bought, err
}
