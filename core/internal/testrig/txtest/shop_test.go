package txtest

import (
	"bytes"
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	_ "github.com/lib/pq"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/internal/testrig/faultproxy"
	"github.com/tierlock/tierlock/core/internal/testrig/testserver"
	"github.com/tierlock/tierlock/core/internal/testrig/testsql"
	"github.com/tierlock/tierlock/core/sqllease"
)

// shortLease is for a process that is meant to lose it. All others have one that
// outlasts the test.
const shortLease = time.Second

// A shop is a set of tables that one test has to itself. Orders have no unique
// key, so that a second run would show.
type shop struct {
	testsql.Endpoint
	Prefix string

	t  *testing.T
	db *sql.DB // the test's own
}

func newShop(t *testing.T, e testsql.Endpoint) *shop {
	s := &shop{Endpoint: e, Prefix: "t" + strings.ToLower(rand.Text()[:8]), t: t}
	s.db = s.open()
	must(t, s.backend(s.db).CreateSchema(t.Context()))
	for _, text := range []string{
		"CREATE TABLE ORDERS (ref varchar(64))",
		"CREATE TABLE STOCK (id int PRIMARY KEY, sold int)",
		"INSERT INTO STOCK VALUES (1, 0), (2, 0)",
	} {
		must(t, s.exec(s.db, text))
	}
	return s
}

func (s *shop) postgres() bool { return s.Driver != "mysql" }

func (s *shop) open() *sql.DB {
	db, err := sql.Open(s.Driver, s.DSN())
	must(s.t, err)
	db.SetMaxIdleConns(8)
	s.t.Cleanup(func() { db.Close() })
	return db
}

func (s *shop) backend(db *sql.DB) *sqllease.Backend {
	dialect := sqllease.MySQL
	if s.postgres() {
		dialect = sqllease.PostgreSQL
	}
	return sqllease.New(db, dialect, sqllease.WithTablePrefix(s.Prefix))
}

// proxied returns the same shop, reached through a proxy.
func (s *shop) proxied() (*shop, *faultproxy.Proxy) {
	far, proxy := *s, faultproxy.Start(s.t, s.Addr)
	far.Addr = proxy.Addr()
	return &far, proxy
}

func (s *shop) sql(text string) string {
	return strings.NewReplacer("ORDERS", s.Prefix+"_orders", "STOCK", s.Prefix+"_stock", "RECORDS", s.Prefix+"_records").Replace(text)
}

type executor interface {
	Exec(query string, args ...any) (sql.Result, error)
}

func (s *shop) exec(on executor, text string) error {
	_, err := on.Exec(s.sql(text))
	return err
}

func (s *shop) count(text string) (n int) {
	s.t.Helper()
	must(s.t, s.db.QueryRow(s.sql(text)).Scan(&n))
	return n
}

func (s *shop) orders(ref string) int {
	s.t.Helper()
	return s.count("SELECT COUNT(*) FROM ORDERS WHERE ref = '" + ref + "'")
}

func (s *shop) wantOrders(ref string, n int) {
	s.t.Helper()
	want(s.t, "orders for "+ref, s.orders(ref), n)
}

// A process is a Locker with a pool of its own.
type process struct {
	*shop
	*core.Locker
	pool    *sql.DB
	records *sqllease.Backend
	log     logBuffer
}

// process keeps its locks in locks, or in the database if that is nil.
func (s *shop) process(locks core.Backend, opts ...core.Option) *process {
	p := &process{shop: s, pool: s.open()}
	p.records = s.backend(p.pool)
	opts = append([]core.Option{
		core.WithLease(10 * time.Minute), core.WithStoreTimeout(time.Minute), core.WithResultCache(0),
		core.WithLogger(slog.New(slog.NewTextHandler(&p.log, nil))),
	}, opts...)
	if locks == nil {
		locks = p.records
	} else {
		opts = append(opts, core.WithRecords(p.records))
	}
	var err error
	p.Locker, err = core.New(s.Prefix, locks, opts...)
	must(s.t, err)
	s.t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), testserver.Patience)
		defer cancel()
		must(s.t, p.Close(ctx))
		eventually(s.t, "every connection to be given back", func() bool { return p.pool.Stats().InUse == 0 })
	})
	return p
}

// order does the work in the call's transaction.
func (p *process) order(ctx context.Context, ref string) (*sql.Tx, error) {
	tx, err := p.records.Tx(ctx)
	if err != nil {
		return nil, err
	}
	return tx, p.exec(tx, "INSERT INTO ORDERS VALUES ('"+ref+"')")
}

// A step is what a function does after its order.
type step func(context.Context, *sql.Tx) error

// An outcome is what Once returned.
type outcome struct {
	t        *testing.T
	result   string
	replayed bool
	err      error
}

// buy orders under key, takes the step if there is one, and returns result.
func (p *process) buy(key, result string, then step, opts ...core.OnceOption) outcome {
	return p.once(p.t.Context(), key, func(ctx context.Context) ([]byte, error) {
		tx, err := p.order(ctx, key)
		if err == nil && then != nil {
			err = then(ctx, tx)
		}
		return []byte(result), err
	}, append(opts, core.Transactional())...)
}

func (p *process) once(ctx context.Context, key string, fn func(context.Context) ([]byte, error), opts ...core.OnceOption) outcome {
	result, replayed, err := p.Once(ctx, key, nil, fn, opts...)
	return outcome{p.t, string(result), replayed, err}
}

// retry is buy, repeated for as long as the key is busy.
func (p *process) retry(key, result string, then step, opts ...core.OnceOption) outcome {
	return p.buy(key, result, then, append(opts, core.AwaitResult(testserver.Patience))...)
}

func (p *process) statement(text string) step {
	return func(_ context.Context, tx *sql.Tx) error { return p.exec(tx, text) }
}

func (o outcome) wantRan(result string) {
	o.t.Helper()
	want(o.t, "outcome", o, outcome{o.t, result, false, nil})
}

func (o outcome) wantReplay(result string) {
	o.t.Helper()
	want(o.t, "outcome", o, outcome{o.t, result, true, nil})
}

func (o outcome) wantError(target error, mentions ...string) {
	o.t.Helper()
	wantError(o.t, o.err, target, mentions...)
	want(o.t, "result", o.result, "")
	want(o.t, "unknown", errors.Is(o.err, core.ErrOutcomeUnknown), errors.Is(target, core.ErrOutcomeUnknown))
}

func (o outcome) String() string { return fmt.Sprintf("(%q, %v, %v)", o.result, o.replayed, o.err) }

// A gate stops one function until the test opens it, or ends.
type gate struct {
	entered chan struct{}
	opened  context.Context
	open    context.CancelFunc
}

func newGate(t *testing.T) *gate {
	g := &gate{entered: make(chan struct{}, 16)}
	g.opened, g.open = context.WithCancel(t.Context())
	return g
}

func (g *gate) pass(context.Context, *sql.Tx) error {
	g.entered <- struct{}{}
	<-g.opened.Done()
	return nil
}

func background[T any](f func() T) <-chan T {
	done := make(chan T, 1)
	go func() { done <- f() }()
	return done
}

func receive[T any](t *testing.T, from <-chan T) T {
	t.Helper()
	select {
	case value := <-from:
		return value
	case <-time.After(testserver.Patience):
		t.Fatal("gave up waiting")
		panic("unreachable")
	}
}

type logBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *logBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func (p *process) wantLogged(text string) {
	p.t.Helper()
	if log := p.log.String(); !strings.Contains(log, text) {
		p.t.Errorf("the log lacks %q:\n%s", text, log)
	}
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for began := time.Now(); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Since(began) > testserver.Patience {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func want[T comparable](t *testing.T, what string, got, wanted T) {
	t.Helper()
	if got != wanted {
		t.Errorf("%s: got %.500v, want %.500v", what, fmt.Sprint(got), fmt.Sprint(wanted))
	}
}

func wantError(t *testing.T, err, target error, mentions ...string) {
	t.Helper()
	if !errors.Is(err, target) {
		t.Errorf("got %v, want %v", err, target)
		return
	}
	for _, text := range mentions {
		if !strings.Contains(err.Error(), text) {
			t.Errorf("%q does not mention %q", err, text)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
