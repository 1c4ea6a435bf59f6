package ledger

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
)

// The index is for deleting old keys, as tierlock's table has one.
const checkoutSchema = `
	DROP TABLE IF EXISTS outbox, idempotency_keys, tierlock_records;
	CREATE TABLE outbox (order_id bigint PRIMARY KEY);
	CREATE TABLE idempotency_keys (
		caller text, key text, fingerprint bytea NOT NULL, response text, created timestamptz NOT NULL DEFAULT now(),
		PRIMARY KEY (caller, key));
	CREATE INDEX ON idempotency_keys (created)`

// OpenCheckout follows Reset. It brings the products up to that many, and forgets all idempotency keys.
func (l *Ledger) OpenCheckout(ctx context.Context, products int) error {
	if _, err := l.pool.Exec(ctx, checkoutSchema); err != nil {
		return err
	}
	_, err := l.pool.Exec(ctx, `INSERT INTO products SELECT n, supply, stock, 0 FROM products, generate_series(2, $1::int) n`, products)
	return err
}

// CheckOut takes a unit, and writes its order and a row of the outbox, in three round trips.
func CheckOut(ctx context.Context, tx *sql.Tx, product int, buyer int64) (order int64, err error) {
	var left int64
	err = tx.QueryRowContext(ctx, `UPDATE products SET stock = stock - 1 WHERE id = $1 AND stock > 0 RETURNING stock`, product).Scan(&left)
	if err == nil {
		err = tx.QueryRowContext(ctx, `INSERT INTO orders (product, buyer) VALUES ($1, $2) RETURNING id`, product, buyer).Scan(&order)
	}
	if err == nil {
		_, err = tx.ExecContext(ctx, `INSERT INTO outbox VALUES ($1)`, order)
	}
	return order, err
}

// A Key names a request.
type Key struct {
	Caller, Key string
	Fingerprint []byte
}

// ErrKeyReused says that a key was used for another request.
var ErrKeyReused = errors.New("the idempotency key was used for another request")

// Once is the usual idempotency table, in four round trips besides the work. A duplicate
// waits at the key's row, on a connection, until the first request has committed.
func Once(ctx context.Context, db *sql.DB, k Key, work func(*sql.Tx) (string, error)) (response string, err error) {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return "", err
	}
	defer tx.Rollback() //nolint:errcheck // it fails after a commit

	var first []byte
	err = tx.QueryRowContext(ctx, `INSERT INTO idempotency_keys (caller, key, fingerprint) VALUES ($1, $2, $3)
		ON CONFLICT DO NOTHING RETURNING fingerprint`, k.Caller, k.Key, k.Fingerprint).Scan(&first)
	if errors.Is(err, sql.ErrNoRows) {
		err = tx.QueryRowContext(ctx, `SELECT fingerprint, response FROM idempotency_keys WHERE caller = $1 AND key = $2`,
			k.Caller, k.Key).Scan(&first, &response)
		if err == nil && !bytes.Equal(first, k.Fingerprint) {
			return "", ErrKeyReused
		}
		return response, err
	}
	if err != nil {
		return "", err
	}
	if response, err = work(tx); err != nil {
		return "", err
	}
	if _, err := tx.ExecContext(ctx, `UPDATE idempotency_keys SET response = $3 WHERE caller = $1 AND key = $2`, k.Caller, k.Key, response); err != nil {
		return "", err
	}
	return response, tx.Commit()
}
