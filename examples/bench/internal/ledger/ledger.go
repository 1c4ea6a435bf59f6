// Package ledger is the SQL of the purchase rows: one product on PostgreSQL, its
// stock and its orders. Every statement is prepared.
package ledger

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// A Ledger is one process's connections.
type Ledger struct{ pool *pgxpool.Pool }

// Open makes all of its connections now, so that no trial pays for them.
func Open(ctx context.Context, url string, conns int) (*Ledger, error) {
	pool, err := pgxpool.New(ctx, fmt.Sprintf("%s&plan_cache_mode=force_generic_plan&pool_max_conns=%d", url, conns))
	if err != nil {
		return nil, err
	}
	l := &Ledger{pool}
	for range conns {
		conn, err := pool.Acquire(ctx)
		if err != nil {
			go l.Close() // it waits for the deferred releases
			return nil, err
		}
		defer conn.Release()
	}
	return l, nil
}

// Close ends the connections.
func (l *Ledger) Close() { l.pool.Close() }

const (
	readStock = `SELECT stock FROM products WHERE id = 1`
	lockStock = readStock + ` FOR UPDATE`

	// writeSale changes nothing unless the stock is still as it was read ($1), and no
	// later token than $2 has written.
	writeSale = `
		WITH sold AS (
			UPDATE products SET stock = $1::bigint - cardinality($3::bigint[]), fence = $2
			WHERE id = 1 AND stock = $1 AND fence <= $2 RETURNING id)
		INSERT INTO orders (product, buyer) SELECT id, unnest($3) FROM sold`

	sellOne = `
		WITH sold AS (UPDATE products SET stock = stock - 1 WHERE id = 1 AND stock > 0 RETURNING id)
		INSERT INTO orders (product, buyer) SELECT id, $1 FROM sold`
)

// ErrFenced says that somebody else wrote the product first. Nothing was sold.
var ErrFenced = errors.New("another holder has written the product")

// Statement sells to one buyer in one round trip, and needs no lock.
func (l *Ledger) Statement(ctx context.Context, buyer int64) (sold bool, err error) {
	tag, err := l.pool.Exec(ctx, sellOne, buyer)
	return tag.RowsAffected() == 1, err
}

// Fenced sells under a lock that has a fencing token, in two round trips and no
// explicit transaction. It returns how many of the first buyers got a unit.
func (l *Ledger) Fenced(ctx context.Context, token int64, buyers []int64) (sold int, err error) {
	var stock int64
	if err := l.pool.QueryRow(ctx, readStock).Scan(&stock); err != nil {
		return 0, err
	}
	buyers = served(buyers, stock)
	tag, err := l.pool.Exec(ctx, writeSale, stock, token, buyers)
	return outcome(buyers, tag, err)
}

// Transaction sells under the row's own lock, in two round trips: BEGIN with SELECT
// FOR UPDATE, and the write with COMMIT. It asks for the buyers once it has the row,
// and returns how many of the first got a unit.
func (l *Ledger) Transaction(ctx context.Context, take func() []int64) (sold int, err error) {
	conn, err := l.pool.Acquire(ctx)
	if err != nil {
		return 0, err
	}
	defer conn.Release() // this closes a connection that is still in a transaction

	var stock int64
	var begin, commit pgx.Batch
	begin.Queue("BEGIN")
	begin.Queue(lockStock).QueryRow(func(row pgx.Row) error { return row.Scan(&stock) })
	if err := conn.SendBatch(ctx, &begin).Close(); err != nil {
		return 0, err
	}

	var written pgconn.CommandTag
	buyers := served(take(), stock)
	commit.Queue(writeSale, stock, 0, buyers).Exec(func(tag pgconn.CommandTag) error {
		written = tag
		return nil
	})
	commit.Queue("COMMIT")
	err = conn.SendBatch(ctx, &commit).Close()
	return outcome(buyers, written, err)
}

// Stepwise is Transaction with a round trip for each of its four statements, which
// is all that database/sql can do.
func (l *Ledger) Stepwise(ctx context.Context, take func() []int64) (sold int, err error) {
	err = pgx.BeginFunc(ctx, l.pool, func(tx pgx.Tx) error {
		var stock int64
		if err := tx.QueryRow(ctx, lockStock).Scan(&stock); err != nil {
			return err
		}
		buyers := served(take(), stock)
		tag, err := tx.Exec(ctx, writeSale, stock, 0, buyers)
		sold, err = outcome(buyers, tag, err)
		return err
	})
	if err != nil {
		return 0, err
	}
	return sold, nil
}

func served(buyers []int64, stock int64) []int64 { return buyers[:min(int64(len(buyers)), stock)] }

func outcome(buyers []int64, written pgconn.CommandTag, err error) (sold int, _ error) {
	switch {
	case err != nil:
		return 0, err
	case written.RowsAffected() != int64(len(buyers)):
		return 0, ErrFenced
	}
	return len(buyers), nil
}
