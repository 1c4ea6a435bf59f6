package sqllease_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/internal/testrig/testserver"
	"github.com/tierlock/tierlock/core/internal/testrig/testsql"
	"github.com/tierlock/tierlock/core/sqllease"
)

// TestAsDeployed has settings and limits that real servers have. Some are global, so the
// cases run one after another.
func TestAsDeployed(t *testing.T) {
	t.Parallel()
	both := []sqllease.Dialect{sqllease.PostgreSQL, sqllease.MySQL}
	cases := []struct {
		name     string
		run      func(*testing.T, *store)
		dialects []sqllease.Dialect
	}{
		{"EveryStatementInEveryWay", everyStatementInEveryWay, both},
		{"OneRenewalIsLikeABatch", oneRenewalIsLikeABatch, both},
		{"RefusalsSayWhatToChange", refusalsSayWhatToChange, both},
		{"OneBadRowInABatch", oneBadRowInABatch, both},
		{"FullIsDeclined", fullIsDeclined, both},
		{"LocksPassRecords", locksPassRecords, both},
		{"FarWaitersSeldomWrite", farWaitersSeldomWrite, both},
		{"ReadOnlyAfterAFailover", readOnlyAfterAFailover, both},
		{"PgBouncer", pgBouncer, both[:1]},
		{"PacketLimit", packetLimit, both[1:]},
	}
	eachServer(t, func(t *testing.T, srv *server) {
		for _, c := range cases {
			for _, dialect := range c.dialects {
				if dialect == srv.Dialect {
					t.Run(c.name, func(t *testing.T) { c.run(t, srv.newStore(t)) })
				}
			}
		}
	})
}

// useEveryStatement makes each kind of call through c, in batches where there are any.
func (s *store) useEveryStatement(c client) {
	t, ctx := s.t, s.t.Context()
	t.Logf("with %s and %q", c.Driver, c.Params)
	// A new session sweeps at once, and these are for it to find.
	for _, name := range []string{"a", "b", "c"} {
		s.exec("INSERT INTO LOCKS VALUES ('gone', '" + name + "', 1, '', 0, '', 0, 0)")
		s.exec("INSERT INTO RECORDS VALUES ('gone', '" + name + "', 1, 'x', 'x', 0, 0)")
	}
	p := openSession(t, s.backend(c.open(t)), core.Settings{Namespace: c.Driver + c.Params[max(0, len(c.Params)-100):]})
	permits := p.abilities.(core.PermitSession)
	var renewals []core.RenewRequest
	var touches []core.SwapRequest
	var holders []core.PermitRequest
	for _, key := range []string{"a", "b", "c"} {
		ticket := core.Ticket{Key: key, ID: uint64(key[0])}
		renewals = append(renewals, core.RenewRequest{Ticket: ticket, Epoch: p.ask(key, ticket.ID, true).Epoch})
		must(t, p.swap(core.SwapRequest{Key: key, New: []byte("claim")}).Err)
		must(t, p.swap(core.SwapRequest{Key: key, Old: []byte("claim"), New: []byte("\x00'\\\xff")}).Err)
		if got := p.swap(core.SwapRequest{Key: key, New: []byte("claim")}); string(got.Data) != "\x00'\\\xff" {
			t.Errorf("reading a record: %+v", got)
		}
		touches = append(touches, core.SwapRequest{Key: key, Old: []byte("\x00'\\\xff"), New: []byte("\x00'\\\xff"), Keep: time.Hour})
		must(t, permits.SetPermits(ctx, []core.PermitRequest{{Ticket: ticket, Version: 1, Wanted: 1, Limit: 1}})[0].Err)
		holders = append(holders, core.PermitRequest{Ticket: ticket, Version: 2, Held: 1, Limit: 1})
	}
	must(t, errors.Join(p.Renew(ctx, renewals)...))
	must(t, p.Renew(ctx, renewals[:1])[0])
	for _, got := range p.Swap(ctx, touches) {
		must(t, got.Err)
	}
	for _, got := range permits.SetPermits(ctx, holders) {
		must(t, got.Err)
	}
	must(t, permits.SetPermits(ctx, []core.PermitRequest{{Ticket: holders[0].Ticket, Version: 3}})[0].Err)
	_, err := p.Yield(ctx, core.YieldRequest{Release: core.ReleaseRequest{Ticket: renewals[0].Ticket}, Acquire: queueFor("a", 1)})
	must(t, err)
	p.release("a", 1)
	s.await("SELECT (SELECT count(*) FROM LOCKS WHERE namespace = 'gone') + (SELECT count(*) FROM RECORDS WHERE namespace = 'gone')", 0)
	must(t, p.Close())
}

func everyStatementInEveryWay(_ *testing.T, s *store) {
	for _, way := range s.ways() {
		s.useEveryStatement(way)
	}
}

// A renewal that is alone has a statement of its own.
func oneRenewalIsLikeABatch(t *testing.T, s *store) {
	const past, soon, late = "0000000000000001", "9000000000000000", "9999999999999999"
	p := openSession(t, s.backend(s.db), core.Settings{ID: goldenSession})
	other := core.RenewRequest{Ticket: core.Ticket{Key: "other", ID: 9}, Epoch: p.ask("other", 9, true).Epoch}
	entry := func(id int, deadline string) string {
		return fmt.Sprintf("%s-%016x s %016d %s;", goldenSession, id, 7, deadline)
	}
	inAMinute := fmt.Sprint(time.Now().Add(time.Minute).UnixMicro())
	for name, c := range map[string]struct {
		id               uint64
		epoch            int64
		deadline         string
		want             error
		wantToLastLonger bool
	}{
		"live":             {2, 7, inAMinute, nil, true},
		"renewed since":    {2, 7, late, nil, false},
		"expired":          {2, 7, past, core.ErrLost, false},
		"of another epoch": {2, 8, inAMinute, core.ErrLost, false},
		"not in the queue": {4, 7, inAMinute, core.ErrLost, false},
	} {
		req := core.RenewRequest{Ticket: core.Ticket{Key: "k", ID: c.id}, Epoch: c.epoch}
		for _, reqs := range [][]core.RenewRequest{{req}, {req, other}} {
			before := entry(1, soon) + entry(2, c.deadline) + entry(3, soon)
			s.exec("DELETE FROM LOCKS WHERE name = 'k'")
			s.exec("INSERT INTO LOCKS VALUES ('shop', 'k', 1, '" + before + "', 7, '', 0, " + soon + ")")
			err := p.Renew(t.Context(), reqs)[0]
			after := selectOne[string](s, "SELECT queue FROM LOCKS WHERE name = 'k'")
			deadline := after[70+53 : 70+69]
			if !errors.Is(err, c.want) || after != entry(1, soon)+entry(2, deadline)+entry(3, soon) ||
				deadline < c.deadline || deadline > c.deadline != c.wantToLastLonger {
				t.Errorf("%s, in a batch of %d: got %v, and the queue went from\n%s to\n%s", name, len(reqs), err, before, after)
			}
		}
	}
}

func pgBouncer(t *testing.T, s *store) {
	pgx := client{testsql.StartPgBouncer(t, s.Endpoint), s.Dialect}
	pq := pgx
	pq.Driver = "postgres"
	for _, c := range []client{pgx.with("default_query_exec_mode", "exec"), pq.with("binary_parameters", "yes")} {
		s.useEveryStatement(c)
		must(t, s.lockAtOnce(t.Context(), c))
	}
	// With the drivers' defaults, a call fails once its statement meets another connection.
	for advice, c := range map[string]client{"default_query_exec_mode=exec": pgx, "binary_parameters=yes": pq} {
		var err error
		testserver.Await(t, "a call to fail", func(ctx context.Context) error {
			if err = s.lockAtOnce(ctx, c); err == nil {
				return errors.New("all worked")
			}
			return nil
		})
		wantAdvice(t, err, advice)
	}
}

// lockAtOnce takes and frees keys over several connections, and returns the errors.
func (s *store) lockAtOnce(ctx context.Context, c client) error {
	db := c.open(s.t)
	defer db.Close()
	p := openSession(s.t, s.backend(db), core.Settings{})
	defer p.Close()
	errs := make([]error, 8)
	var wg sync.WaitGroup
	for i := range errs {
		wg.Go(func() {
			for n := 0; n < 5 && errs[i] == nil; n++ {
				req := queueFor(fmt.Sprint(i), uint64(1+i+n*len(errs)))
				if _, errs[i] = p.Acquire(ctx, req); errs[i] == nil {
					errs[i] = p.Release(ctx, core.ReleaseRequest{Ticket: req.Ticket})
				}
			}
		})
	}
	wg.Wait()
	return errors.Join(errs...)
}

func packetLimit(t *testing.T, s *store) {
	setLimit := func(bytes int) { s.exec(fmt.Sprint("SET GLOBAL max_allowed_packet = ", bytes)) }
	setLimit(4 << 20)
	defer setLimit(16 << 20)
	result := bytes.Repeat([]byte(`{"a":"b"},`), 340_000) // with its quotes escaped, 4.8 MB
	interpolating := s.with("interpolateParams", "true")
	for _, wantReplay := range []bool{false, true} {
		got, replayed, err := newLocker(t, s.backend(interpolating.open(t))).Once(t.Context(), "fits", nil,
			func(context.Context) ([]byte, error) { return result, nil })
		if err != nil || replayed != wantReplay || !bytes.Equal(got, result) {
			t.Fatalf("got %d bytes, replayed %v, error %v", len(got), replayed, err)
		}
	}

	db := interpolating.open(t)
	db.SetMaxIdleConns(0)
	p := openSession(t, s.backend(db), core.Settings{})
	wantAdvice(t, p.swap(core.SwapRequest{Key: "k", New: make([]byte, 4<<20)}).Err, "raise max_allowed_packet")
	setLimit(1 << 20) // under a session that has read the limit
	wantAdvice(t, p.swap(core.SwapRequest{Key: "k", New: result}).Err, "raise max_allowed_packet")
}

func (c client) as(user string) client {
	c.User = user
	return c
}

func refusalsSayWhatToChange(t *testing.T, s *store) {
	mistakes := map[client]string{
		s.with(s.pick("default_transaction_read_only", s.mariaDB("tx_read_only", "transaction_read_only")), "1"): "must lead to the primary",
	}
	switch {
	case s.Dialect == sqllease.PostgreSQL:
		mistakes[s.as("nobody")] = "check the DSN's user"
	case s.Oracle:
		s.exec("CREATE USER reader")
		s.exec("GRANT SELECT ON shop.* TO reader")
		s.exec("CREATE USER stranger")
		s.exec("CREATE USER locked ACCOUNT LOCK")
		s.exec("CREATE USER expired PASSWORD EXPIRE")
		mistakes[s.as("locked")], mistakes[s.as("expired")] = "check the DSN's user", "check the DSN's user"
		// The server picks one of three plugins at random for each unknown name, and they refuse differently.
		for i := range 20 {
			mistakes[s.as(fmt.Sprint("nobody", i))] = "check the DSN's user"
		}
		mistakes[s.as("reader")], mistakes[s.as("stranger")] = "needs SELECT, INSERT", "needs SELECT, INSERT"
	default: // This MariaDB has no users.
		mistakes[s.with("sql_mode", "'ORACLE'")] = "set sql_mode without it"
		mistakes[s.with("sql_mode", "'EMPTY_STRING_IS_NULL'")] = "set sql_mode without it"
	}
	for c, advice := range mistakes {
		locker := newLocker(t, s.backend(c.open(t)))
		wantAdvice(t, locker.Do(t.Context(), "k", func(context.Context) error { return errors.New("ran") }, core.LocalOnOutage()), advice)
		_, _, err := locker.Once(t.Context(), "k", nil, func(context.Context) ([]byte, error) { return nil, errors.New("ran") })
		wantAdvice(t, err, advice)
	}
}

func readOnlyAfterAFailover(t *testing.T, s *store) {
	db := s.open(t)
	db.SetMaxOpenConns(1)
	p := openSession(t, s.backend(db), core.Settings{})
	p.ask("k", 1, true)
	// The one connection now leads to a replica, and a new one would lead to the primary.
	_, err := db.ExecContext(t.Context(), s.pick("SET default_transaction_read_only = on", "SET SESSION TRANSACTION READ ONLY"))
	must(t, err)
	_, err = p.Acquire(t.Context(), queueFor("other", 2))
	if wantText(t, err, "read-only"); errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("%v: want an outage, which the Locker rides out", err)
	}
	p.release("k", 1)
}

// failWrites makes updates of one key's row fail, with a SQLSTATE or with a MySQL error number.
func (s *store) failWrites(key, state string, number int) {
	if s.Dialect == sqllease.MySQL {
		s.exec(fmt.Sprintf(`CREATE TRIGGER LOCKS_fail BEFORE UPDATE ON LOCKS FOR EACH ROW
			IF NEW.name = '%s' THEN SIGNAL SQLSTATE '45000' SET MYSQL_ERRNO = %d; END IF`, key, number))
		return
	}
	s.exec(fmt.Sprintf(`CREATE FUNCTION LOCKS_fail() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE SQLSTATE '%s'; END $$`, state))
	s.exec(fmt.Sprintf(`CREATE TRIGGER fail BEFORE UPDATE ON LOCKS FOR EACH ROW WHEN (NEW.name = '%s') EXECUTE FUNCTION LOCKS_fail()`, key))
}

func oneBadRowInABatch(t *testing.T, s *store) {
	p := s.process()
	var held []core.RenewRequest
	for i, key := range strings.Fields("a b bad c d") {
		held = append(held, core.RenewRequest{Ticket: core.Ticket{Key: key, ID: uint64(i + 1)}, Epoch: p.ask(key, uint64(i+1), true).Epoch})
	}
	s.failWrites("bad", "P0001", 1644)
	for i, err := range p.Renew(t.Context(), held) {
		if held[i].Ticket.Key == "bad" {
			wantAdvice(t, err, "rejects this key")
		} else {
			must(t, err)
		}
	}
}

func fullIsDeclined(t *testing.T, s *store) {
	p := s.process()
	p.ask("k", 1, true)
	s.failWrites("k", "53100", 1114) // as a full disk does
	locker := newLocker(t, s.backend(s.db))
	err := locker.Do(t.Context(), "k", func(context.Context) error { return errors.New("ran") })
	if wantText(t, err, "out of disk"); !errors.Is(err, core.ErrDeclined) {
		t.Errorf("%v: want ErrDeclined", err)
	}
	must(t, locker.Do(t.Context(), "other", func(context.Context) error { return nil }))
	s.exec(s.pick("DROP TRIGGER fail ON LOCKS", "DROP TRIGGER LOCKS_fail"))
}

func locksPassRecords(t *testing.T, s *store) {
	db := s.open(t)
	db.SetMaxOpenConns(4)
	p := openSession(t, s.backend(db), core.Settings{})
	must(t, p.swap(core.SwapRequest{Key: "slow", New: []byte("claim")}).Err)
	// A locked row stands for a record that is long on its way.
	blocker, err := s.db.BeginTx(t.Context(), nil)
	must(t, err)
	_, err = blocker.ExecContext(t.Context(), s.sql("UPDATE RECORDS SET live_until = 1"))
	must(t, err)
	var saving sync.WaitGroup
	defer saving.Wait()
	defer func() { must(t, blocker.Rollback()) }()
	for range 20 {
		saving.Go(func() { p.swap(core.SwapRequest{Key: "slow", Old: []byte("claim"), New: []byte("result")}) })
	}
	s.await(s.pick("SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'",
		"SELECT count(*) FROM information_schema.processlist WHERE info LIKE 'UPDATE%RECORDS%'"), 3)

	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	got, err := p.Acquire(ctx, queueFor("k", 1))
	must(t, err)
	must(t, p.Renew(ctx, []core.RenewRequest{{Ticket: core.Ticket{Key: "k", ID: 1}, Epoch: got.Epoch}})[0])
}

func farWaitersSeldomWrite(t *testing.T, s *store) {
	const ahead = 40
	p := s.process()
	for id := range uint64(ahead + 1) {
		if got := p.ask("k", id+1, id == 0); got.Ahead != int(id) {
			t.Fatalf("%d tickets are ahead, want %d", got.Ahead, id)
		}
	}
	time.Sleep(300 * time.Millisecond) // so that both have to write
	before := time.Now()
	p.ask("k", ahead+1, false)
	p.ask("k", 2, false)
	deadline := func(place int) time.Duration {
		text := selectOne[string](s, fmt.Sprintf("SELECT SUBSTRING(queue FROM %d FOR 16) FROM LOCKS", 70*place+54))
		d, err := time.ParseDuration(text + "us")
		must(t, err)
		return d
	}
	if lead := deadline(ahead) - deadline(1); lead+time.Since(before) < time.Second {
		t.Errorf("the last ticket outlasts the second by %v, want over a second", lead)
	}
}
