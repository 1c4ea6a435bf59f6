package txtest

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/internal/testrig/testserver"
	"github.com/tierlock/tierlock/core/internal/testrig/testsql"
)

const sell = "UPDATE STOCK SET sold = sold + 1 WHERE id = 1"

// A child is a process that buys under the key "k", and stops before it returns.
type child struct {
	Endpoint testsql.Endpoint
	Prefix   string
}

func (c child) run(t *testing.T) {
	s := &shop{Endpoint: c.Endpoint, Prefix: c.Prefix, t: t}
	p := s.process(nil, core.WithLease(2*shortLease))
	o := p.buy("k", "child", func(ctx context.Context, tx *sql.Tx) error {
		must(t, p.exec(tx, sell))
		_, _ = io.WriteString(os.Stdout, "working\n")
		<-ctx.Done()
		return nil
	})
	o.wantError(core.ErrRolledBack)
}

func (s *shop) startChild() *testserver.Process {
	c := testserver.Start(s.t, testserver.Self(s.t, child{s.Endpoint, s.Prefix}))
	eventually(s.t, "the child to work", func() bool { return strings.Contains(c.Output(), "working") })
	return c
}

func (s *shop) commitText() string {
	if s.Driver == "pgx" {
		return "commit\x00"
	}
	return "COMMIT"
}

// cutOff starts a call in a process of its own, and cuts that off from the database.
func (s *shop) cutOff(key string, opts ...core.OnceOption) {
	far, proxy := s.proxied()
	p := far.process(nil, core.WithLease(shortLease))
	s.t.Cleanup(proxy.Heal) // or Close would wait for the save
	g := newGate(s.t)
	go p.once(context.Background(), key, func(ctx context.Context) ([]byte, error) { return nil, g.pass(ctx, nil) }, opts...)
	receive(s.t, g.entered)
	proxy.Refuse()
}

var faultCases = []shopCase{
	{"a function may outlast its lease", outlastsItsLease},
	{"a retry takes over from a process that was killed", func(t *testing.T, s *shop) {
		p := s.process(nil)
		s.startChild().Kill()
		now := time.Now().UnixMicro()
		// Whatever keeps the key from a retry ends within the child's lease.
		last := s.count("SELECT MAX(CASE WHEN live_until = 0 THEN expires_at ELSE live_until END) FROM RECORDS")
		if left := time.Duration(int64(last)-now) * time.Microsecond; left > 2*shortLease*6/5 {
			t.Errorf("the key stays busy for %v", left)
		}
		eventually(t, "that time", func() bool { return time.Now().UnixMicro() > int64(last) })
		p.retry("k", "retry", func(ctx context.Context, tx *sql.Tx) error {
			want(t, "IsRerun", core.IsRerun(ctx), false)
			return p.exec(tx, sell)
		}).wantRan("retry")
		s.wantOrders("k", 1)
	}},
	{"an attempt whose claim is replaced or gone cannot commit", func(_ *testing.T, s *shop) {
		a, b := s.process(nil), s.process(nil)
		forget := func(context.Context, *sql.Tx) error { return s.exec(s.db, "DELETE FROM RECORDS") }
		a.buy("gone", "first", forget).wantError(core.ErrRolledBack)
		s.wantOrders("gone", 0)
		a.buy("k", "first", func(ctx context.Context, tx *sql.Tx) error {
			err := forget(ctx, tx)
			b.buy("k", "second", nil).wantRan("second")
			return err
		}).wantError(core.ErrRolledBack)
		a.buy("k", "third", nil).wantReplay("second")
		s.wantOrders("k", 1)
	}},
	{"a claim whose row is locked is in progress", func(t *testing.T, s *shop) {
		s.cutOff("k", core.Transactional())
		// This stands for a transaction that has written its result, and cannot be evicted.
		stuck, err := s.db.Begin()
		must(t, err)
		defer func() { _ = stuck.Rollback() }()
		must(t, s.exec(stuck, "UPDATE RECORDS SET live_until = 1 WHERE live_until > 0 AND namespace = '"+s.Prefix+"' AND name = 'k'"))
		p := s.process(nil)
		p.buy("k", "retry", nil, core.AwaitResult(shortLease*3/2)).wantError(core.ErrBusy)
		p.buy("other", "other", nil).wantRan("other")
		want(t, "log", p.log.String(), "")
		must(t, stuck.Rollback())
		p.retry("k", "retry", nil).wantRan("retry")
	}},
	{"only a transactional claim is taken over", func(t *testing.T, s *shop) {
		p := s.process(nil)
		wantError(t, p.once(t.Context(), "rerun", func(context.Context) ([]byte, error) { return nil, errWork }).err, errWork)
		s.cutOff("plain")
		s.cutOff("rerun", core.Transactional(), core.Rerun())
		s.cutOff("marked", core.Transactional())
		p.retry("plain", "", nil).wantError(core.ErrOutcomeUnknown)
		p.retry("rerun", "", nil).wantError(core.ErrOutcomeUnknown)
		_, _, err := p.Once(t.Context(), "marked", []byte("other"), nil, core.Transactional())
		wantError(t, err, core.ErrMismatch)
		p.once(t.Context(), "marked", func(context.Context) ([]byte, error) { return []byte("plain"), nil },
			core.AwaitResult(testserver.Patience)).wantRan("plain")
	}},
	{"the record tells of a commit whose reply is lost", func(t *testing.T, s *shop) {
		far, proxy := s.proxied()
		var lost <-chan struct{}
		far.process(nil).buy("k", "first", func(context.Context, *sql.Tx) error {
			lost = proxy.LoseReply(s.commitText())
			return nil
		}).wantRan("first")
		receive(t, lost)
		s.process(nil).buy("k", "second", nil).wantReplay("first")
		s.wantOrders("k", 1)
	}},
	{"a commit that cannot be asked about frees nothing", func(t *testing.T, s *shop) {
		far, proxy := s.proxied()
		p := far.process(nil, core.WithStoreTimeout(2*time.Second))
		p.pool.SetMaxOpenConns(2)
		var spare *sql.Conn
		first := p.buy("k", "first", func(context.Context, *sql.Tx) (err error) {
			// The test takes the other connection, and then that of the transaction.
			spare, err = p.pool.Conn(t.Context())
			p.pool.SetMaxOpenConns(1)
			proxy.LoseReply(s.commitText())
			return err
		})
		first.wantError(core.ErrUnavailable, "not known whether")
		want(t, "rolled back", errors.Is(first.err, core.ErrRolledBack), false)
		spare.Close()
		eventually(t, "the store to be back", func() bool { return p.buy("k", "second", nil).err == nil })
		p.buy("k", "second", nil).wantReplay("first")
		s.wantOrders("k", 1)
	}},
	{"a commit whose record may have expired is not called rolled back", func(_ *testing.T, s *shop) {
		far, proxy := s.proxied()
		far.process(nil).buy("k", "first", func(context.Context, *sql.Tx) error {
			proxy.LoseReply(s.commitText())
			proxy.Delay(5 * time.Millisecond)
			return nil
		}, core.Retention(time.Millisecond)).wantError(core.ErrOutcomeUnknown, "raise the retention")
		s.wantOrders("k", 1)
	}},
	{"a failure whose release is lost is a fresh run", func(_ *testing.T, s *shop) {
		for i, own := range []error{nil, errWork} {
			far, proxy := s.proxied()
			key := fmt.Sprint("k", i)
			far.process(nil, core.WithLease(shortLease)).buy(key, "first", func(context.Context, *sql.Tx) error {
				proxy.Refuse()
				return own
			}).wantError(core.ErrRolledBack)
		}
		p := s.process(nil)
		for _, key := range []string{"k0", "k1"} {
			p.retry(key, "second", nil).wantRan("second")
			s.wantOrders(key, 1)
		}
	}},
	{"a result that is too large rolls back", func(t *testing.T, s *shop) {
		if s.postgres() {
			t.Skip("its limit is 500 MiB")
		}
		p, large := s.process(nil), strings.Repeat("x", 17<<20)
		p.buy("k", large, nil).wantError(errors.ErrUnsupported, "max_allowed_packet")
		p.buy("k", "second", nil).wantRan("second")
		s.wantOrders("k", 1)

		// Without a transaction it has happened, and retries hear so at once.
		must(t, p.once(t.Context(), "plain", func(context.Context) ([]byte, error) { return []byte(large), nil }).err)
		p.buy("plain", "second", nil).wantError(core.ErrOutcomeUnknown)
	}},
	{"Close rolls back what it cannot wait for", func(t *testing.T, s *shop) {
		p, g := s.process(nil), newGate(t)
		first := background(func() outcome { return p.buy("k", "first", g.pass) })
		receive(t, g.entered)
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		wantError(t, p.Close(ended), context.Canceled)
		g.open()
		receive(t, first).wantError(core.ErrRolledBack)
		eventually(t, "the rollback", func() bool { return p.pool.Stats().InUse == 0 })
		s.wantOrders("k", 0)
	}},
}
