package txtest

import (
	"context"
	"database/sql"
	"errors"
	"strings"
	"testing"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/batch"
	"github.com/tierlock/tierlock/httplock"
	"github.com/tierlock/tierlock/middleware"
)

var misuseCases = []shopCase{
	{"ending the transaction is unknown", func(t *testing.T, s *shop) {
		p := s.process(nil)
		ways := map[string]step{
			"Commit":   func(_ context.Context, tx *sql.Tx) error { return tx.Commit() },
			"Rollback": func(_ context.Context, tx *sql.Tx) error { return tx.Rollback() },
			"COMMIT":   p.statement("COMMIT"),
			"ROLLBACK": p.statement("ROLLBACK"),
			"chained":  p.statement("COMMIT AND CHAIN"),
		}
		if !s.postgres() {
			ways["implicit"] = p.statement("CREATE TABLE IF NOT EXISTS ORDERS_archive (id int)")
		}
		for way, end := range ways {
			for name, own := range map[string]error{"result": nil, "error": core.Retryable(errWork)} {
				// MySQL's usual collation ignores case.
				key := strings.Repeat("raw ", strings.Count(way, "O")) + way + " then " + name
				p.buy(key, "first", func(ctx context.Context, tx *sql.Tx) error {
					must(t, end(ctx, tx))
					return own
				}).wantError(core.ErrOutcomeUnknown, "remove any Commit and Rollback")
				p.buy(key, "second", nil).wantError(core.ErrOutcomeUnknown)
				want(t, key+": committed", s.orders(key) == 1, !strings.EqualFold(way, "rollback"))
			}
		}
		p.wantLogged("ended its transaction by itself")
	}},
	{"a swallowed error is never a false replay", func(_ *testing.T, s *shop) {
		p := s.process(nil)
		first := p.buy("k", "first", func(_ context.Context, tx *sql.Tx) error {
			_ = p.exec(tx, "INSERT INTO STOCK VALUES (1, 0)")
			return nil
		})
		if s.postgres() {
			first.wantError(core.ErrRolledBack, "its error was not returned")
			p.buy("k", "second", nil).wantRan("second")
		} else {
			first.wantRan("first") // MySQL fails only the statement
		}
		s.wantOrders("k", 1)
	}},
	{"rows that are left open are named", func(_ *testing.T, s *shop) {
		p := s.process(nil)
		p.buy("k", "first", func(_ context.Context, tx *sql.Tx) error {
			_, err := tx.Query(s.sql("SELECT * FROM STOCK"))
			return err
		}).wantError(core.ErrRolledBack)
		p.wantLogged("close all Rows")
		p.buy("k", "second", nil).wantRan("second")
		s.wantOrders("k", 1)
	}},
	{"a statement's own error is no conflict", func(t *testing.T, s *shop) {
		p := s.process(nil)
		err := p.buy("k", "first", p.statement("INSERT INTO STOCK VALUES (1, 0)")).err
		if err == nil || errors.Is(err, core.ErrRolledBack) || errors.Is(err, core.ErrOutcomeUnknown) {
			t.Errorf("got %v, want the driver's error", err)
		}
		p.buy("k", "second", nil).wantRan("second")
	}},
	{"Tx says what to change", func(t *testing.T, s *shop) {
		p := s.process(nil)
		outside := func(ctx context.Context) ([]byte, error) {
			_, err := p.records.Tx(ctx)
			wantError(t, err, errors.ErrUnsupported, "core.Transactional()", "middleware.WithTransaction()")
			return nil, nil
		}
		_, _ = outside(t.Context())
		p.once(t.Context(), "plain", outside).wantRan("")
		batcher := batch.New(p.Locker, func(ctx context.Context, _ string, in []int) ([]int, error) {
			_, err := outside(ctx)
			return in, err
		})
		var kept context.Context
		p.buy("k", "", func(ctx context.Context, _ *sql.Tx) error {
			kept = context.WithoutCancel(ctx)
			p.once(ctx, "plain inside", outside).wantRan("")
			_, err := s.backend(s.db).Tx(ctx)
			wantError(t, err, errors.ErrUnsupported, "another Backend")
			_, err = p.records.TxAt(ctx, sql.LevelSerializable)
			wantError(t, err, errors.ErrUnsupported, "before any other Tx")
			_, err = batcher.Do(ctx, "product", 1)
			return err
		}).wantRan("")
		_, err := p.records.Tx(kept)
		wantError(t, err, sql.ErrTxDone, "after the function")
	}},
}

func TestAStoreWithoutTransactionsIsRefused(t *testing.T) {
	l, err := core.New("shop", core.InProcess())
	must(t, err)
	defer l.Close(context.Background())
	_, _, err = l.Once(t.Context(), "k", nil, func(context.Context) ([]byte, error) {
		t.Error("the function ran")
		return nil, nil
	}, core.Transactional())
	wantError(t, err, errors.ErrUnsupported, "core.WithRecords(sqllease.New")
	defer func() {
		text, _ := recover().(string)
		want(t, "the panic names the cure", strings.Contains(text, "core.WithRecords"), true)
	}()
	httplock.Idempotent(l, middleware.Anyone(), middleware.WithTransaction())
}
