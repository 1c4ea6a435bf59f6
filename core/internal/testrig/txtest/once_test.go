package txtest

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/tierlock/tierlock/core"
)

var errWork = errors.New("the work failed")

func fail(context.Context, *sql.Tx) error { return errWork }

var onceCases = []shopCase{
	{"a result commits with its work", func(t *testing.T, s *shop) {
		a, b := s.process(nil), s.process(nil)
		a.buy("k", "first", func(context.Context, *sql.Tx) error {
			s.wantOrders("k", 0)
			b.buy("k", "second", nil).wantError(core.ErrBusy)
			return nil
		}).wantRan("first")
		b.buy("k", "second", nil).wantReplay("first")
		s.wantOrders("k", 1)
		_, _, err := b.Once(t.Context(), "k", []byte("other"), nil, core.Transactional())
		wantError(t, err, core.ErrMismatch)
	}},
	{"an error or a panic rolls back and frees the key", func(t *testing.T, s *shop) {
		p := s.process(nil)
		p.buy("k", "first", fail).wantError(errWork)
		func() {
			defer func() { want(t, "panic", recover(), any("boom")) }()
			p.buy("k", "second", func(context.Context, *sql.Tx) error { panic("boom") })
		}()
		s.wantOrders("k", 0)
		s.process(nil).buy("k", "third", nil).wantRan("third")
		s.wantOrders("k", 1)
	}},
	{"RollbackOnly keeps the result without the work", func(_ *testing.T, s *shop) {
		p := s.process(nil)
		p.buy("k", "sold out", func(ctx context.Context, tx *sql.Tx) error {
			_ = p.exec(tx, "INSERT INTO STOCK VALUES (1, 0)") // a duplicate, which fails PostgreSQL's transaction
			core.RollbackOnly(ctx)
			return nil
		}).wantRan("sold out")
		p.buy("k", "second", nil).wantReplay("sold out")
		s.wantOrders("k", 0)
	}},
	{"a function that never calls Tx", func(t *testing.T, s *shop) {
		p := s.process(nil)
		p.once(t.Context(), "k", func(context.Context) ([]byte, error) { return nil, errWork }, core.Transactional()).wantError(errWork)
		p.once(t.Context(), "k", func(context.Context) ([]byte, error) { return []byte("idle"), nil }, core.Transactional()).wantRan("idle")
		p.buy("k", "second", nil).wantReplay("idle")
	}},
	{"goroutines share one transaction", func(t *testing.T, s *shop) {
		p := s.process(nil)
		p.once(t.Context(), "k", func(ctx context.Context) ([]byte, error) {
			var all sync.WaitGroup
			txs, errs := make([]*sql.Tx, 8), make([]error, 8)
			for i := range txs {
				all.Go(func() { txs[i], errs[i] = p.order(ctx, "k") })
			}
			all.Wait()
			for _, tx := range txs {
				want(t, "same transaction", tx == txs[0], true)
			}
			return nil, errors.Join(errs...)
		}, core.Transactional()).wantRan("")
		s.wantOrders("k", 8)
	}},
	{"the end of a context is no rollback", func(t *testing.T, s *shop) {
		p := s.process(nil)
		ctx, cancel := context.WithCancel(t.Context())
		p.once(ctx, "k", func(ctx context.Context) ([]byte, error) {
			_, err := p.order(ctx, "k")
			cancel()
			return []byte("first"), err
		}, core.Transactional()).wantRan("first")
		s.wantOrders("k", 1)
	}},
	{"a statement that is cancelled frees the key", func(_ *testing.T, s *shop) {
		p, sleep := s.process(nil), "SELECT SLEEP(1)"
		if s.postgres() {
			sleep = "SELECT pg_sleep(1)"
		}
		p.buy("k", "first", func(ctx context.Context, tx *sql.Tx) error {
			ctx, cancel := context.WithTimeout(ctx, 20*time.Millisecond)
			defer cancel()
			_, err := tx.ExecContext(ctx, sleep)
			return errors.Join(errWork, err)
		}).wantError(errWork)
		p.buy("k", "second", nil).wantRan("second")
		s.wantOrders("k", 1)
	}},
	{"a statement that was prepared on the pool", func(t *testing.T, s *shop) {
		p := s.process(nil)
		prepared, err := p.pool.Prepare(s.sql("INSERT INTO ORDERS VALUES ('k')"))
		must(t, err)
		defer prepared.Close()
		p.buy("k", "first", func(ctx context.Context, tx *sql.Tx) error {
			_, err := tx.StmtContext(ctx, prepared).ExecContext(ctx)
			return err
		}).wantRan("first")
		s.wantOrders("k", 2)
	}},
	{"the connection goes back as it was", func(t *testing.T, s *shop) {
		p, settings := s.process(nil), "SELECT @@autocommit"
		if s.postgres() {
			settings = "SELECT current_setting('application_name') || current_setting('synchronous_commit')"
		}
		var before string
		must(t, p.pool.QueryRow(settings).Scan(&before))
		p.buy("k", "", fail).wantError(errWork)
		p.buy("k", "", nil).wantRan("")
		for range p.pool.Stats().OpenConnections {
			conn, err := p.pool.Conn(t.Context())
			must(t, err)
			defer conn.Close()
			var after string
			must(t, conn.QueryRowContext(t.Context(), settings).Scan(&after))
			want(t, "settings", after, before)
		}
	}},
	{"an inner transactional call commits by itself", func(_ *testing.T, s *shop) {
		p := s.process(nil)
		inner := func(ctx context.Context) outcome {
			return p.once(ctx, "inner", func(ctx context.Context) ([]byte, error) {
				_, err := p.order(ctx, "inner")
				return []byte("inner"), err
			}, core.Transactional())
		}
		p.buy("outer", "", func(ctx context.Context, _ *sql.Tx) error {
			inner(ctx).wantRan("inner")
			return errWork
		}).wantError(errWork)
		p.buy("outer", "", func(ctx context.Context, _ *sql.Tx) error {
			inner(ctx).wantReplay("inner")
			return nil
		}).wantRan("")
		s.wantOrders("outer", 1)
		s.wantOrders("inner", 1)
	}},
	{"a rerun that rolls back leaves the first attempt unknown", func(t *testing.T, s *shop) {
		p := s.process(nil)
		wantError(t, p.once(t.Context(), "k", func(context.Context) ([]byte, error) { return nil, errWork }).err, errWork)
		p.buy("k", "", nil).wantError(core.ErrOutcomeUnknown)
		p.buy("k", "", fail, core.Rerun()).wantError(errWork)
		p.buy("k", "", nil).wantError(core.ErrOutcomeUnknown)
		p.buy("k", "rerun", func(ctx context.Context, _ *sql.Tx) error {
			want(t, "IsRerun", core.IsRerun(ctx), true)
			return nil
		}, core.Rerun()).wantRan("rerun")
	}},
	{"a lock that is lost after the context has ended rolls back", func(t *testing.T, s *shop) {
		p := s.process(nil)
		for _, side := range []string{"outside", "inside"} {
			// Closing this Locker loses its locks at once.
			locks, err := core.New("locks", core.InProcess(), core.WithLogger(slog.New(slog.DiscardHandler)))
			must(t, err)
			ctx, cancel := context.WithCancel(t.Context())
			guard, err := locks.Lock(ctx, "product")
			must(t, err)
			if side == "outside" {
				ctx = guard.Context()
			}
			p.once(ctx, side, func(ctx context.Context) ([]byte, error) {
				if side == "inside" {
					core.CommitUnder(ctx, guard)
				}
				_, err := p.order(ctx, side)
				cancel()
				wantError(t, locks.Close(ctx), context.Canceled)
				return nil, err
			}, core.Transactional()).wantError(core.ErrLost)
			s.wantOrders(side, 0)
		}
	}},
	{"a lock around it that is lost rolls back", func(t *testing.T, s *shop) {
		p := s.process(nil)
		guard, err := p.Lock(t.Context(), "product", core.HoldFor(300*time.Millisecond))
		must(t, err)
		wantError(t, p.once(guard.Context(), "k", func(ctx context.Context) ([]byte, error) {
			_, _ = p.order(ctx, "k")
			<-guard.Lost()
			return nil, nil
		}, core.Transactional()).err, core.ErrLost)
		wantError(t, guard.Unlock(), core.ErrLost)
		p.retry("k", "second", nil).wantRan("second")
		s.wantOrders("k", 1)
	}},
}
