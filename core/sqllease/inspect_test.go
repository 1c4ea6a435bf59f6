package sqllease_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/internal/testrig/testhealth"
	"github.com/tierlock/tierlock/core/internal/testrig/testserver"
	"github.com/tierlock/tierlock/core/sqllease"
)

func writesAName(t *testing.T, s *store) {
	p := openSession(t, s.backend(s.db), core.Settings{ID: goldenSession})
	must(t, p.SetInstance(t.Context(), "web-1", time.Hour))
	row := selectOne[string](s, `SELECT CONCAT(format, '|', queue, '|', epoch, '|', trace, '|', moved_at)
		FROM LOCKS WHERE namespace = '' AND name = 'instance:`+goldenSession+`'`)
	if row != "1|7765622d31|0||0" {
		t.Errorf("the name's row is %s", row)
	}
	s.exec("UPDATE LOCKS SET expires_at = 0")
	s.process().ask("k", 1, true) // which starts a sweep
	s.await("SELECT COUNT(*) FROM LOCKS WHERE namespace = ''", 0)
}

func namesAreRefused(t *testing.T, s *store) {
	s.exec("DROP TABLE RECORDS")
	s.exec("ALTER TABLE LOCKS ADD CHECK (namespace <> '')")
	l := newLocker(t, s.backend(s.db), core.WithInstance("web-1"))
	must(t, l.Ping(t.Context()))
	must(t, l.Do(t.Context(), "k", func(ctx context.Context) error {
		places, err := l.Queue(ctx, "k")
		if len(places) != 1 || !places[0].Granted || len(places[0].Instance) != 16 {
			t.Errorf("the queue is %+v, want the holder's session ID", places)
		}
		return err
	}))
	if health := l.Snapshot().Backend; !health.Available || health.LastError != "" {
		t.Errorf("the health is %+v", health)
	}
	_, err := l.Inspect(t.Context(), "k")
	wantAdvice(t, err, "call CreateSchema")
}

// A row has one trace, which must not be shown for a ticket that came after its own.
func listsOnlyOwnTraces(t *testing.T, s *store) {
	p, brief := s.process(), openSession(t, s.backend(s.db), core.Settings{Lease: 200 * time.Millisecond})
	ask := func(p *process, key string, id uint64, trace string) bool {
		req := queueFor(key, id)
		req.Trace = trace
		res, err := p.Acquire(t.Context(), req)
		must(t, err)
		return res.Granted
	}
	want := func(key string, traces ...string) {
		t.Helper()
		queue, err := p.Queue(t.Context(), key)
		must(t, err)
		if !slices.EqualFunc(queue, traces, func(t core.QueuedTicket, trace string) bool { return t.Trace == trace }) {
			t.Errorf("the queue is %+v, want the traces %q", queue, traces)
		}
	}
	ask(p, "k", 1, "aa")
	ask(p, "k", 2, "bb")
	want("k", "aa", "")
	p.release("k", 1)
	want("k", "")
	p.release("k", 2)
	ask(p, "k", 3, "cc")
	want("k", "cc")

	ask(brief, "dead", 1, "aa")
	if ask(p, "dead", 4, "bb") {
		return // the machine stalled, so it did not wait
	}
	testserver.Await(t, "the expiry", func(context.Context) error {
		if !ask(p, "dead", 4, "bb") {
			return errors.New("it waits")
		}
		return nil
	})
	want("dead", "")
}

// transact starts a transactional attempt with an open transaction, which goes on when finish is called.
func (s *store) transact(key string, lease time.Duration) (finish func() error) {
	b := s.backend(s.open(s.t))
	l := newLocker(s.t, b, core.WithLease(lease))
	begun, resume, done := make(chan error, 1), make(chan struct{}), make(chan error, 1)
	go func() {
		_, _, err := l.Once(s.t.Context(), key, nil, func(ctx context.Context) ([]byte, error) {
			tx, err := b.Tx(ctx)
			if err == nil {
				_, err = tx.ExecContext(ctx, s.sql("INSERT INTO RECORDS_orders VALUES ('"+key+"')"))
			}
			begun <- err
			select {
			case <-resume:
			case <-s.t.Context().Done():
			}
			return []byte("paid"), err
		}, core.Transactional())
		done <- err
	}()
	select {
	case err := <-begun:
		must(s.t, err)
	case err := <-done:
		s.t.Fatalf("the attempt did not start: %v", err)
	}
	return func() error {
		close(resume)
		return <-done
	}
}

func forgetsTransactions(t *testing.T, s *store) {
	s.exec("CREATE TABLE RECORDS_orders (ref varchar(64))")
	operator, ctx := newLocker(t, s.backend(s.db)), t.Context()
	want := func(key string, state core.RecordState, orders int, forgetErr error) {
		t.Helper()
		if r, err := operator.Inspect(ctx, key); r.State != state || err != nil {
			t.Fatalf("%s: Inspect gave %+v, %v, want %v", key, r, err, state)
		}
		s.await("SELECT COUNT(*) FROM RECORDS_orders WHERE ref = '"+key+"'", orders)
		if err := operator.Forget(ctx, key); !errors.Is(err, forgetErr) {
			t.Fatalf("%s: Forget gave %v, want %v", key, err, forgetErr)
		}
	}

	// After its first lease, an attempt is alive only by a row of its own.
	finish := s.transact("running", time.Hour)
	want("running", core.RecordRunning, 0, core.ErrBusy)
	claim := selectOne[[]byte](s, "SELECT data FROM RECORDS WHERE name = 'running'")
	must(t, s.process().KeepAlive(ctx, []string{fmt.Sprintf("%x", claim[2:18])}))
	s.exec("UPDATE RECORDS SET live_until = 0 WHERE namespace <> '' AND name = 'running'")
	want("running", core.RecordRunning, 0, core.ErrBusy)
	must(t, finish())
	want("running", core.RecordDone, 1, nil)
	want("running", core.RecordAbsent, 1, nil)

	// To the store, this one is as a frozen process's. It must not commit when it wakes.
	finish = s.transact("frozen", time.Hour)
	s.exec("UPDATE RECORDS SET live_until = 0 WHERE namespace <> '' AND name = 'frozen'")
	want("frozen", core.RecordAbsent, 0, nil)
	if err := finish(); !errors.Is(err, core.ErrRolledBack) {
		t.Errorf("the forgotten attempt ended with %v", err)
	}
	want("frozen", core.RecordAbsent, 0, nil)
}

func forgetWaitsForNoRowLock(t *testing.T, s *store) {
	l, ctx := newLocker(t, s.backend(s.db)), t.Context()
	_, _, err := l.Once(ctx, "k", nil, func(context.Context) ([]byte, error) { return []byte("paid"), nil })
	must(t, err)
	tx, err := s.db.BeginTx(ctx, nil)
	must(t, err)
	_, err = tx.ExecContext(ctx, s.sql("UPDATE RECORDS SET live_until = 0"))
	must(t, err)
	if err := l.Forget(ctx, "k"); !errors.Is(err, core.ErrBusy) {
		t.Errorf("Forget gave %v", err)
	}
	must(t, tx.Rollback())
	must(t, l.Forget(ctx, "k"))
}

// health stops the server.
func health(t *testing.T, srv *server) {
	s := srv.newStore(t)
	if srv.Dialect == sqllease.MySQL { // MariaDB can't recover from a crash this early
		srv.Command.StopSignal = syscall.SIGTERM
	}
	_ = testhealth.Check(t, s.backend(s.db), srv.Stop, srv.Start)
}
