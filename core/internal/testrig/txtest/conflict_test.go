package txtest

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/tierlock/tierlock/core"
)

// deadlock makes tx the victim of a deadlock, and returns its error.
func (s *shop) deadlock(ctx context.Context, tx *sql.Tx) error {
	rival, err := s.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = rival.Rollback() }()
	// PostgreSQL's victim is whoever looks first, and MySQL's whoever has written less.
	prepare := []error{s.exec(rival, "INSERT INTO ORDERS VALUES ('a'), ('b'), ('c'), ('d'), ('e'), ('f'), ('g'), ('h')")}
	waiting := "SELECT COUNT(*) FROM information_schema.processlist WHERE info LIKE 'UPDATE STOCK%'"
	placeholder := "?"
	if s.postgres() {
		placeholder = "$1"
		prepare = append(prepare, s.exec(rival, "SET LOCAL deadlock_timeout = '10min'"), s.exec(tx, "SET LOCAL deadlock_timeout = '10ms'"))
		waiting = "SELECT COUNT(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND query LIKE 'UPDATE STOCK%'"
	}
	sell := func(on *sql.Tx, id int) error {
		_, err := on.Exec(s.sql("UPDATE STOCK SET sold = sold + 1 WHERE id = "+placeholder), id)
		return err
	}
	if err := errors.Join(append(prepare, sell(tx, 1), sell(rival, 2))...); err != nil {
		s.t.Error(err)
	}
	blocked := background(func() error { return sell(rival, 1) })
	eventually(s.t, "the rival to wait", func() bool { return s.count(waiting) > 0 })
	err = sell(tx, 2)
	if rivals := <-blocked; err == nil || rivals != nil {
		s.t.Errorf("got %v and the rival %v, want this one to be the victim", err, rivals)
	}
	return err
}

func (p *process) buyAt(level sql.IsolationLevel, key string, then step) outcome {
	return p.once(p.t.Context(), key, func(ctx context.Context) ([]byte, error) {
		if _, err := p.records.TxAt(ctx, level); err != nil {
			return nil, err
		}
		tx, err := p.order(ctx, key)
		if err == nil {
			err = then(ctx, tx)
		}
		return nil, err
	}, core.Transactional())
}

var conflictCases = []shopCase{
	{"a deadlock is retryable", func(t *testing.T, s *shop) {
		p := s.process(nil)
		first := p.buy("k", "first", s.deadlock)
		first.wantError(core.ErrRolledBack)
		_, estimated := core.RetryAfter(first.err)
		want(t, "has RetryAfter", estimated, true)
		p.buy("k", "second", func(ctx context.Context, tx *sql.Tx) error {
			_ = s.deadlock(ctx, tx)
			return errWork
		}).wantError(core.ErrRolledBack, errWork.Error())
		p.buy("k", "third", nil).wantRan("third")
		s.wantOrders("k", 1)
	}},
	{"nothing after a swallowed deadlock is committed", func(_ *testing.T, s *shop) {
		p := s.process(nil)
		first := p.buy("k", "first", func(ctx context.Context, tx *sql.Tx) error {
			_ = s.deadlock(ctx, tx)
			_, _ = p.order(ctx, "k")
			return nil
		})
		s.wantOrders("k", 0)
		if s.postgres() {
			first.wantError(core.ErrRolledBack)
		} else {
			first.wantError(core.ErrOutcomeUnknown, "return at the first error")
		}
	}},
	{"the isolation level can be chosen", func(t *testing.T, s *shop) {
		p := s.process(nil)
		for level, seen := range map[sql.IsolationLevel]int{sql.LevelReadCommitted: 1, sql.LevelRepeatableRead: 0} {
			p.buyAt(level, level.String(), func(_ context.Context, tx *sql.Tx) error {
				var before, after int
				read := s.sql("SELECT sold FROM STOCK WHERE id = 1")
				err := errors.Join(tx.QueryRow(read).Scan(&before), s.exec(s.db, "UPDATE STOCK SET sold = sold + 1"), tx.QueryRow(read).Scan(&after))
				want(t, "sales seen at "+level.String(), after-before, seen)
				return err
			}).wantRan("")
		}
	}},
	{"a serialization failure at the commit is retryable", func(t *testing.T, s *shop) {
		if !s.postgres() {
			t.Skip("MySQL's SERIALIZABLE takes locks, and fails no commit")
		}
		p := s.process(nil)
		p.once(t.Context(), "k", func(ctx context.Context) ([]byte, error) {
			tx, err := p.records.Tx(ctx)
			must(t, err)
			must(t, s.exec(tx, "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE"))
			rival, err := s.db.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelSerializable})
			must(t, err)
			for _, each := range []*sql.Tx{tx, rival} {
				must(t, s.exec(each, "INSERT INTO ORDERS SELECT 'k' FROM ORDERS HAVING COUNT(*) = 0"))
			}
			return nil, rival.Commit()
		}, core.Transactional()).wantError(core.ErrRolledBack, "serialize")
		s.wantOrders("k", 1)
		p.buy("k", "second", nil).wantRan("second")
	}},
	{"serializable calls with nothing in common all commit", func(t *testing.T, s *shop) {
		p := s.process(nil)
		for round := range 5 {
			var all, begun sync.WaitGroup
			begun.Add(8)
			for i := range 8 {
				all.Go(func() {
					p.buyAt(sql.LevelSerializable, fmt.Sprint(round, i), func(context.Context, *sql.Tx) error {
						begun.Done()
						begun.Wait()
						return nil
					}).wantRan("")
				})
			}
			all.Wait()
		}
		want(t, "orders", s.count("SELECT COUNT(*) FROM ORDERS"), 40)
	}},
}

// outlastsItsLease has a snapshot that is older than every renewal.
func outlastsItsLease(t *testing.T, s *shop) {
	const lease = 3 * time.Second
	if !s.postgres() && !s.Oracle {
		s.Params += "&innodb_snapshot_isolation=ON"
	}
	p, other := s.process(nil, core.WithLease(lease)), s.process(nil)
	p.buyAt(sql.LevelRepeatableRead, "k", func(_ context.Context, tx *sql.Tx) error {
		err := s.exec(tx, "SELECT COUNT(*) FROM STOCK")
		eventually(t, "the claim's own lease to end", func() bool {
			return int64(s.count("SELECT MAX(live_until) FROM RECORDS")) < time.Now().UnixMicro()
		})
		other.buy("k", "second", nil).wantError(core.ErrBusy)
		return err
	}).wantRan("")
	s.wantOrders("k", 1)
}
