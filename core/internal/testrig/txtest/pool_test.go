package txtest

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/tierlock/tierlock/core"
)

var poolCases = []shopCase{
	{"a pool of one is refused", func(t *testing.T, s *shop) {
		p := s.process(nil)
		p.pool.SetMaxOpenConns(1)
		p.once(t.Context(), "k", func(ctx context.Context) ([]byte, error) {
			_, _ = p.order(ctx, "k")
			return []byte("as if it had worked"), nil
		}, core.Transactional()).wantError(errors.ErrUnsupported, "SetMaxOpenConns")
		p.pool.SetMaxOpenConns(2)
		p.buy("k", "second", nil).wantRan("second")
	}},
	{"transactions leave a connection free", func(t *testing.T, s *shop) {
		p, g := s.process(nil), newGate(t)
		p.pool.SetMaxOpenConns(4)
		var calls []<-chan outcome
		for i := range 6 {
			calls = append(calls, background(func() outcome { return p.buy(fmt.Sprint(i), "", g.pass) }))
		}
		for range 3 {
			receive(t, g.entered)
		}
		p.once(t.Context(), "late", func(ctx context.Context) ([]byte, error) {
			ctx, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
			defer cancel()
			_, err := p.records.Tx(ctx)
			return nil, err
		}, core.Transactional()).wantError(context.DeadlineExceeded)
		want(t, "further transactions", len(g.entered), 0)
		must(t, p.pool.PingContext(t.Context()))
		g.open()
		for _, call := range calls {
			receive(t, call).wantRan("")
		}
	}},
	{"an inner transaction does not wait for the outer one", func(_ *testing.T, s *shop) {
		p := s.process(nil)
		p.pool.SetMaxOpenConns(2)
		p.buy("outer", "", func(ctx context.Context, _ *sql.Tx) error {
			p.once(ctx, "inner", func(ctx context.Context) ([]byte, error) {
				_, err := p.records.Tx(ctx)
				return nil, err
			}, core.Transactional()).wantError(core.ErrRolledBack, "no room for another")
			return nil
		}).wantRan("")
	}},
	{"a replay opens no transaction", func(t *testing.T, s *shop) {
		s.process(nil).buy("k", "first", nil).wantRan("first")
		far, proxy := s.proxied()
		p, begin := far.process(nil), "START TRANSACTION"
		if s.postgres() {
			begin = "begin"
		}
		began := proxy.LoseReply(begin)
		p.buy("k", "second", nil).wantReplay("first")
		select {
		case <-began:
			t.Error("the replay began a transaction")
		default:
		}
		p.buy("new", "", nil) // which shows that the proxy would have seen one
		receive(t, began)
	}},
}
