package txtest

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/tierlock/tierlock/core"
)

// connectionID returns the server's name for the connection of tx.
func (s *shop) connectionID(tx *sql.Tx) (id int, err error) {
	text := "SELECT CONNECTION_ID()"
	if s.postgres() {
		text = "SELECT pg_backend_pid()"
	}
	return id, tx.QueryRow(text).Scan(&id)
}

func (s *shop) connected(id int) bool {
	text := "SELECT COUNT(*) FROM information_schema.processlist WHERE id = "
	if s.postgres() {
		text = "SELECT COUNT(*) FROM pg_stat_activity WHERE pid = "
	}
	return s.count(fmt.Sprint(text, id)) > 0
}

// connectionCases show that an eviction ends no connection but the dead attempt's.
var connectionCases = []shopCase{
	{"a retry evicts a frozen process and nobody else", func(t *testing.T, s *shop) {
		p, g := s.process(nil), newGate(t)
		bystander := background(func() outcome { return p.buy("other", "other", g.pass) })
		receive(t, g.entered)
		frozen := s.startChild()
		frozen.Pause()
		p.retry("k", "retry", p.statement(sell)).wantRan("retry")
		frozen.Resume()
		frozen.Wait()
		g.open()
		receive(t, bystander).wantRan("other")
		p.buy("k", "third", nil).wantReplay("retry")
		s.wantOrders("k", 1)
		want(t, "sold", s.count("SELECT sold FROM STOCK WHERE id = 1"), 1)
	}},
	{"a connection that is given back cannot be found", func(t *testing.T, s *shop) {
		p := s.process(nil)
		// The retry has a pool of its own, since closing a session may cost its pool a connection.
		retry, err := s.backend(s.open()).Open(core.Settings{ID: "0123456789abcdef", Namespace: s.Prefix, Lease: time.Minute, Logger: slog.New(slog.DiscardHandler)})
		must(t, err)
		defer retry.Close()
		for _, own := range []error{errWork, nil} {
			var id int
			var claim []byte
			wantError(t, p.buy("k", "", func(_ context.Context, tx *sql.Tx) (err error) {
				must(t, s.db.QueryRow(s.sql("SELECT data FROM RECORDS")).Scan(&claim))
				id, err = s.connectionID(tx)
				must(t, err)
				return own
			}).err, own)
			must(t, retry.(core.TransactionSession).Evict(t.Context(), fmt.Sprintf("%x", claim[2:18])))
			want(t, "connected", s.connected(id), true)
		}
	}},
	{"a connection that a retry may be ending is not used again", func(t *testing.T, s *shop) {
		p := s.process(nil, core.WithLease(2*shortLease))
		p.pool.SetMaxOpenConns(2)
		var id int
		p.buy("k", "", func(ctx context.Context, tx *sql.Tx) error {
			spare, err := p.pool.Conn(ctx) // so that the lease cannot be renewed
			must(t, err)
			defer spare.Close()
			id, err = s.connectionID(tx)
			<-ctx.Done()
			return err
		}).wantError(core.ErrLost)
		eventually(t, "the connection to end", func() bool { return !s.connected(id) })
	}},
}

var evictionCases = slices.Concat(connectionCases, []shopCase{
	{"a transaction that the server still has is ended before its key is freed", func(_ *testing.T, s *shop) {
		far, proxy := s.proxied()
		p := far.process(nil)
		p.pool.SetMaxIdleConns(0)
		p.buy("k", "first", func(ctx context.Context, tx *sql.Tx) error {
			err := p.exec(tx, sell)
			if err == nil {
				proxy.Strand()
				ctx, cancel := context.WithTimeout(ctx, 20*time.Millisecond)
				defer cancel()
				_, err = tx.ExecContext(ctx, "SELECT 1")
			}
			return err
		}).wantError(core.ErrRolledBack)
		receive(s.t, background(func() outcome { return s.process(nil).buy("k", "retry", p.statement(sell)) })).wantRan("retry")
		s.wantOrders("k", 1)
	}},
	{"a retry that may not evict says so and runs", func(t *testing.T, s *shop) {
		other := *s
		other.User = s.Prefix
		switch {
		case s.postgres():
			must(t, s.exec(s.db, "CREATE USER "+other.User+" IN ROLE pg_read_all_data, pg_write_all_data"))
		case s.Oracle:
			must(t, s.exec(s.db, "CREATE USER "+other.User))
			must(t, s.exec(s.db, "GRANT ALL ON shop.* TO "+other.User))
		default:
			t.Skip("this MariaDB has no users")
		}
		p, frozen := other.process(nil), s.startChild()
		frozen.Pause()
		p.retry("k", "retry", nil).wantRan("retry")
		p.wantLogged("let all processes connect as one user")
		frozen.Resume()
		frozen.Wait()
		s.wantOrders("k", 1)
	}},
})
