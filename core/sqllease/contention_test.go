package sqllease_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/internal/testrig/faultproxy"
	"github.com/tierlock/tierlock/core/internal/testrig/testserver"
	"github.com/tierlock/tierlock/core/sqllease"
)

const touchRow = "UPDATE LOCKS SET moved_at = moved_at + 1 WHERE namespace = 'shop' AND name = '%s'"

// lockRow changes a key's row in a transaction that it leaves open.
func (s *store) lockRow(key string) *sql.Tx {
	s.t.Helper()
	tx, err := s.db.BeginTx(s.t.Context(), nil)
	must(s.t, err)
	_, err = tx.ExecContext(s.t.Context(), s.sql(fmt.Sprintf(touchRow, key)))
	must(s.t, err)
	return tx
}

// awaitBlocked waits until one statement on the store waits for a row.
func (s *store) awaitBlocked() {
	s.t.Helper()
	count := s.sql(s.pick(
		"SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND query LIKE '%LOCKS%'",
		"SELECT count(*) FROM information_schema.innodb_trx WHERE trx_state = 'LOCK WAIT' AND trx_query LIKE '%LOCKS%'"))
	testserver.Await(s.t, "a blocked statement", func(ctx context.Context) error {
		if s.Dialect == sqllease.MySQL {
			// InnoDB refreshes that table only if nobody has read it for 0.1 s.
			readingInnoDB.Lock()
			defer readingInnoDB.Unlock()
			time.Sleep(110 * time.Millisecond)
		}
		var n int
		if err := s.db.QueryRowContext(ctx, count).Scan(&n); err != nil || n == 1 {
			return err
		}
		return fmt.Errorf("%d are blocked", n)
	})
}

var readingInnoDB sync.Mutex

// proxied returns a process that reaches the store through a proxy.
func (s *store) proxied() (*process, *faultproxy.Proxy) {
	proxy := faultproxy.Start(s.t, s.Addr)
	db := s.at(proxy.Addr()).open(s.t)
	db.SetMaxOpenConns(1)
	return openSession(s.t, s.backend(db), core.Settings{}), proxy
}

func batchesShareStatements(t *testing.T, s *store) {
	const n = 300
	p, proxy := s.proxied()
	renewals, touches := make([]core.RenewRequest, n), make([]core.SwapRequest, n)
	for i := range n {
		ticket := core.Ticket{Key: fmt.Sprint(i), ID: uint64(i + 1)}
		renewals[i] = core.RenewRequest{Ticket: ticket, Epoch: p.ask(ticket.Key, ticket.ID, true).Epoch}
		touches[i] = core.SwapRequest{Key: ticket.Key, Old: []byte("running"), New: []byte("running"), Live: true, Keep: time.Hour}
		must(t, p.swap(core.SwapRequest{Key: ticket.Key, New: touches[i].New}).Err)
	}
	joined := selectOne[int64](s, "SELECT max(expires_at) FROM LOCKS")

	before := proxy.Stats().RoundTrips
	must(t, errors.Join(p.Renew(t.Context(), renewals)...))
	for _, got := range p.Swap(t.Context(), touches) {
		if !got.Swapped {
			t.Fatalf("prolonging a record: %+v", got)
		}
	}
	if trips := proxy.Stats().RoundTrips - before; trips > n/5 {
		t.Errorf("%d round trips for %d renewals and as many records", trips, n)
	}
	if first := selectOne[int64](s, "SELECT min(expires_at) FROM LOCKS"); first <= joined+1 {
		t.Errorf("a row expires at %d after the renewal, and the last did at %d before it", first, joined)
	}

	// The few that fail are told apart from the rest of their batch.
	lost := map[int]bool{0: true, 17: true, 18: true, n - 1: true}
	for i := range lost {
		p.release(renewals[i].Ticket.Key, renewals[i].Ticket.ID)
		must(t, p.swap(core.SwapRequest{Key: touches[i].Key, Old: touches[i].New, New: []byte("done")}).Err)
	}
	errs, swaps := p.Renew(t.Context(), renewals), p.Swap(t.Context(), touches)
	for i := range n {
		if errors.Is(errs[i], core.ErrLost) != lost[i] || (errs[i] != nil) != lost[i] {
			t.Errorf("renewal %d: %v, though lost is %v", i, errs[i], lost[i])
		}
		if swaps[i].Swapped == lost[i] || (string(swaps[i].Data) == "done") != lost[i] {
			t.Errorf("record %d: %+v, though replaced is %v", i, swaps[i], lost[i])
		}
	}
}

// The row changes several times during each of the distant client's round trips.
func distantClientGetsItsTurn(t *testing.T, s *store) {
	near := s.process()
	far, proxy := s.proxied()
	proxy.Delay(20 * time.Millisecond)

	ctx, stop := context.WithCancel(t.Context())
	var churn sync.WaitGroup
	defer churn.Wait()
	defer stop()
	near.ask("k", 1, true)
	churn.Go(func() {
		for id := uint64(1); ctx.Err() == nil; id++ {
			_, err := near.Yield(t.Context(), core.YieldRequest{Release: core.ReleaseRequest{Ticket: core.Ticket{Key: "k", ID: id}}, Acquire: queueFor("k", id+1)})
			if err != nil {
				t.Error(err)
				return
			}
		}
	})
	testserver.Await(t, "the distant client's turn", func(ctx context.Context) error {
		got, err := far.Acquire(ctx, queueFor("k", 1))
		if err == nil && !got.Granted {
			err = errors.New("still waiting")
		}
		return err
	})
}

// The server cannot tell a client that hears nothing from one that is frozen.
func cutOffClientLocksNoRow(t *testing.T, s *store) {
	cut, proxy := s.proxied()
	cut.ask("k", 1, true)
	blocker := s.lockRow("k")
	ctx, giveUp := context.WithCancel(t.Context())
	returned := make(chan error)
	go func() { returned <- cut.Release(ctx, core.ReleaseRequest{Ticket: core.Ticket{Key: "k", ID: 1}}) }()
	s.awaitBlocked()
	proxy.BlackHole()
	must(t, blocker.Commit()) // the release now takes the row

	s.await("SELECT count(*) FROM LOCKS WHERE queue = ''", 1)
	s.process().ask("k", 1, true)
	giveUp()
	if err := <-returned; !errors.Is(err, context.Canceled) {
		t.Errorf("the call that heard nothing returned %v", err)
	}
	proxy.Reset()
}

func lateAcquireIsNoticed(t *testing.T, s *store) {
	p := s.process()
	p.ask("k", 1, true)
	blocker := s.lockRow("k")
	ctx, giveUp := context.WithCancel(t.Context())
	returned := make(chan error)
	go func() {
		_, err := p.Acquire(ctx, queueFor("k", 2))
		returned <- err
	}()
	s.awaitBlocked()
	giveUp()
	if err := <-returned; !errors.Is(err, context.Canceled) {
		t.Errorf("Acquire returned %v", err)
	}
	must(t, blocker.Commit())
	select {
	case got := <-p.notices:
		if want := (core.Notice{Ticket: core.Ticket{Key: "k", ID: 2}}); got != want {
			t.Errorf("got notice %+v, want %+v", got, want)
		}
	case <-time.After(testserver.Patience):
		t.Error("no notice came")
	}
}

func serializationFailure(t *testing.T, s *store) {
	p := openSession(t, s.backend(s.ways()[1].open(t)), core.Settings{})
	p.ask("k", 1, true)
	blocker := s.lockRow("k")
	returned := make(chan error)
	go func() { returned <- p.Release(t.Context(), core.ReleaseRequest{Ticket: core.Ticket{Key: "k", ID: 1}}) }()
	s.awaitBlocked()
	must(t, blocker.Commit())
	must(t, <-returned)
	p.ask("k", 2, true)
}

func deadlock(t *testing.T, s *store) {
	p := s.process()
	var renewals []core.RenewRequest
	for i, key := range []string{"a", "b"} {
		id := uint64(i + 1)
		renewals = append(renewals, core.RenewRequest{Ticket: core.Ticket{Key: key, ID: id}, Epoch: p.ask(key, id, true).Epoch})
	}
	rival := s.lockRow("b")
	if s.Dialect == sqllease.MySQL { // which spares the one that has written more
		for i := range 20 {
			_, err := rival.ExecContext(t.Context(), s.sql(fmt.Sprintf("INSERT INTO RECORDS VALUES ('x', '%d', 1, 'x', 'x', 0, 0)", i)))
			must(t, err)
		}
	}
	returned := make(chan []error)
	go func() { returned <- p.Renew(t.Context(), renewals) }()
	s.awaitBlocked() // the batch has a, and waits for b

	// PostgreSQL ends the batch a second after it began to wait, or else the rival.
	_, rivalErr := rival.ExecContext(t.Context(), s.sql(fmt.Sprintf(touchRow, "a")))
	must(t, rival.Rollback())
	must(t, errors.Join(<-returned...))
	if rivalErr != nil && s.Dialect == sqllease.PostgreSQL && strings.Contains(rivalErr.Error(), "deadlock detected") {
		t.Skipf("the database ended the rival instead: %v", rivalErr)
	}
	must(t, rivalErr)
}

func renewalsPassABusyLimit(t *testing.T, s *store) {
	p := openSession(t, s.backend(s.db, sqllease.WithMaxConns(1)), core.Settings{})
	held := core.RenewRequest{Ticket: core.Ticket{Key: "held", ID: 1}, Epoch: p.ask("held", 1, true).Epoch}
	p.ask("k", 2, true)
	blocker := s.lockRow("k")
	returned := make(chan error)
	go func() { returned <- p.Release(t.Context(), core.ReleaseRequest{Ticket: core.Ticket{Key: "k", ID: 2}}) }()
	s.awaitBlocked()

	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	if _, err := p.Acquire(ctx, queueFor("other", 3)); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a second statement with a limit of one: %v", err)
	}
	must(t, p.Renew(t.Context(), []core.RenewRequest{held})[0])
	must(t, blocker.Commit())
	must(t, <-returned)
	p.ask("other", 4, true)
}
