package sqllease_test

import (
	"context"
	"database/sql"
	"errors"
	"testing"
	"time"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/internal/testrig/faultproxy"
	"github.com/tierlock/tierlock/core/sqllease"
)

// Tokens exceed 2^53, so the fence is a BIGINT and never a floating-point column.
const createStock = `CREATE TABLE stock (
	id    INT PRIMARY KEY,
	units INT NOT NULL,
	fence BIGINT NOT NULL DEFAULT 0
)`

var errFenced = errors.New("the fence refused the token")

// sellOne reads, decides and writes. It raises the fence before it reads, so
// that no earlier holder can write between its read and its write.
func sellOne(ctx context.Context, db *sql.DB, token int64, decide func()) error {
	if token == 0 {
		return errFenced // a shared or degraded guard
	}
	if _, err := db.ExecContext(ctx, `UPDATE stock SET fence = $1 WHERE id = 42 AND fence < $1`, token); err != nil {
		return err
	}
	var units int
	err := db.QueryRowContext(ctx, `SELECT units FROM stock WHERE id = 42 AND fence = $1`, token).Scan(&units)
	if errors.Is(err, sql.ErrNoRows) {
		return errFenced
	} else if err != nil {
		return err
	}
	decide() // a process that freezes here may wake up without the lock
	return fenced(db.ExecContext(ctx, `UPDATE stock SET units = $1 WHERE id = 42 AND fence = $2`, units-1, token))
}

// fenced turns an UPDATE that matched no row into an error.
func fenced(result sql.Result, err error) error {
	if err != nil {
		return err
	}
	if n, err := result.RowsAffected(); n > 0 || err != nil {
		return err
	}
	return errFenced
}

// sellOneMySQL is sellOne with MySQL's placeholders.
func sellOneMySQL(ctx context.Context, db *sql.DB, token int64, decide func()) error {
	if token == 0 {
		return errFenced
	}
	if _, err := db.ExecContext(ctx, `UPDATE stock SET fence = ? WHERE id = 42 AND fence < ?`, token, token); err != nil {
		return err
	}
	var units int
	err := db.QueryRowContext(ctx, `SELECT units FROM stock WHERE id = 42 AND fence = ?`, token).Scan(&units)
	if errors.Is(err, sql.ErrNoRows) {
		return errFenced
	} else if err != nil {
		return err
	}
	decide()
	return fenced(db.ExecContext(ctx, `UPDATE stock SET units = ? WHERE id = 42 AND fence = ?`, units-1, token))
}

// stockTen gives the row 10 units, and returns the sellOne for its database.
func stockTen(s *store) func(context.Context, *sql.DB, int64, func()) error {
	s.exec(createStock)
	s.exec(`INSERT INTO stock (id, units) VALUES (42, 10)`)
	if s.Dialect == sqllease.MySQL {
		return sellOneMySQL
	}
	return sellOne
}

func TestFencingAcceptsOneTokenTwice(t *testing.T) {
	t.Parallel()
	eachServer(t, func(t *testing.T, srv *server) {
		s := srv.newStore(t)
		sell := stockTen(s)
		const token = 1<<60 + 2 // as a double, it equals its neighbours
		for _, step := range []struct {
			what  string
			token int64
			want  error
			left  int
		}{
			{"the token 0 on a new row", 0, errFenced, 10},
			{"a holder", token, nil, 9},
			{"the same holder", token, nil, 8},
			{"an earlier holder", token - 1, errFenced, 8},
			{"the token 0", 0, errFenced, 8},
			{"the next holder", token + 1, nil, 7},
			{"the first holder again", token, errFenced, 7},
		} {
			err := sell(t.Context(), s.db, step.token, func() {})
			if left := selectOne[int](s, `SELECT units FROM stock`); !errors.Is(err, step.want) || left != step.left {
				t.Errorf("%s got %v and left %d, want %v and %d", step.what, err, left, step.want, step.left)
			}
		}
	})
}

func TestFencingRefusesAStaleHolder(t *testing.T) {
	t.Parallel()
	eachServer(t, func(t *testing.T, srv *server) {
		s := srv.newStore(t)
		sell := stockTen(s)

		// Nothing here heeds a guard's context, as a frozen process cannot.
		ctx := t.Context()
		network := faultproxy.Start(t, s.Addr)
		slow := newLocker(t, s.backend(s.at(network.Addr()).open(t)), core.WithLease(2*time.Second))
		rival := newLocker(t, s.backend(s.db))

		stale, err := slow.Lock(ctx, "stock:42")
		must(t, err)
		err = sell(ctx, s.db, stale.Token(), func() {
			// The first holder has read 10. Its lease runs out, and 2 are sold.
			network.Refuse()
			for range 2 {
				guard, err := rival.Lock(ctx, "stock:42")
				must(t, err)
				must(t, sell(ctx, s.db, guard.Token(), func() {}))
				must(t, guard.Unlock())
			}
			network.Heal()
		})

		if !errors.Is(err, errFenced) {
			t.Errorf("the stale holder's write of 9 returned %v", err)
		}
		if err := sell(ctx, s.db, stale.Token(), func() {}); !errors.Is(err, errFenced) {
			t.Errorf("starting again with the stale token returned %v", err)
		}
		if units := selectOne[int](s, `SELECT units FROM stock`); units != 8 {
			t.Errorf("%d units are left after 2 of 10 were sold", units)
		}
		if err := stale.Unlock(); !errors.Is(err, core.ErrLost) {
			t.Errorf("the stale holder's Unlock returned %v", err)
		}
	})
}
