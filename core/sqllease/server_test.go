package sqllease_test

import (
	"cmp"
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"log/slog"
	"net/url"
	"strings"
	"testing"
	"time"

	_ "github.com/go-sql-driver/mysql"
	_ "github.com/jackc/pgx/v5/stdlib"
	_ "github.com/lib/pq"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/internal/testrig/testserver"
	"github.com/tierlock/tierlock/core/internal/testrig/testsql"
	"github.com/tierlock/tierlock/core/sqllease"
)

// A server is a real database, and how to connect to it.
type server struct {
	*testserver.Process
	client
}

// A client says how to connect to a server.
type client struct {
	testsql.Endpoint
	Dialect sqllease.Dialect
}

// servers returns how to start each kind of database.
func servers() map[string]func(testing.TB) *server {
	starts := map[string]func(testing.TB) *server{}
	for name, start := range testsql.Servers() {
		starts[name] = func(tb testing.TB) *server {
			srv, dialect := start(tb), sqllease.PostgreSQL
			if srv.Driver == "mysql" {
				dialect = sqllease.MySQL
			}
			return &server{srv.Process, client{srv.Endpoint, dialect}}
		}
	}
	return starts
}

func eachServer(t *testing.T, test func(*testing.T, *server)) {
	for name, start := range servers() {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, start(t))
		})
	}
}

func (c client) pick(postgres, mysql string) string {
	if c.Dialect == sqllease.PostgreSQL {
		return postgres
	}
	return mysql
}

// with sets a parameter of the driver, or a variable of each connection.
func (c client) with(name, value string) client {
	c.Params += "&" + name + "=" + strings.ReplaceAll(url.QueryEscape(value), "+", "%20")
	return c
}

func (c client) at(addr string) client {
	c.Addr = addr
	return c
}

func (c client) open(tb testing.TB) *sql.DB {
	db, err := sql.Open(c.Driver, c.DSN())
	must(tb, err)
	db.SetMaxIdleConns(16)
	tb.Cleanup(func() { db.Close() })
	return db
}

// A store is a pair of tables that one test has to itself.
type store struct {
	client
	t      *testing.T
	db     *sql.DB
	prefix string
}

func (c client) newStore(t *testing.T) *store {
	s := &store{client: c, t: t, db: c.open(t), prefix: "t" + strings.ToLower(rand.Text()[:8])}
	must(t, s.backend(s.db).CreateSchema(t.Context()))
	return s
}

func (s *store) backend(db *sql.DB, opts ...sqllease.Option) *sqllease.Backend {
	return sqllease.New(db, s.Dialect, append(opts, sqllease.WithTablePrefix(s.prefix))...)
}

// sql fills in LOCKS and RECORDS.
func (s *store) sql(text string) string {
	return strings.NewReplacer("LOCKS", s.prefix+"_locks", "RECORDS", s.prefix+"_records").Replace(text)
}

func (s *store) exec(text string) {
	s.t.Helper()
	_, err := s.db.ExecContext(s.t.Context(), s.sql(text))
	must(s.t, err)
}

func selectOne[T any](s *store, text string) (value T) {
	s.t.Helper()
	must(s.t, s.db.QueryRowContext(s.t.Context(), s.sql(text)).Scan(&value))
	return value
}

// await waits until a query counts want rows.
func (s *store) await(count string, want int) {
	s.t.Helper()
	testserver.Await(s.t, count, func(ctx context.Context) error {
		var got int
		if err := s.db.QueryRowContext(ctx, s.sql(count)).Scan(&got); err != nil || got == want {
			return err
		}
		return fmt.Errorf("got %d, want %d", got, want)
	})
}

type abilities interface {
	core.SharedSession
	core.YieldSession
	core.StampSession
	core.TransactionSession
	core.InstanceSession
}

// A process is a session that fails the test at an unexpected error.
type process struct {
	abilities
	t       *testing.T
	notices chan core.Notice
}

// openSession opens b with settings, whose zero fields get defaults.
func openSession(t *testing.T, b core.Backend, settings core.Settings) *process {
	p := &process{t: t, notices: make(chan core.Notice, 100)}
	settings.Namespace = cmp.Or(settings.Namespace, "shop")
	settings.ID = cmp.Or(settings.ID, fmt.Sprintf("%x", rand.Text()[:8]))
	settings.Lease = cmp.Or(settings.Lease, 10*time.Minute)
	settings.Logger = cmp.Or(settings.Logger, slog.New(slog.DiscardHandler))
	settings.Notify = func(n core.Notice) { p.notices <- n }
	session, err := b.Open(settings)
	must(t, err)
	t.Cleanup(func() { must(t, session.Close()) })
	p.abilities = session.(abilities)
	return p
}

func (s *store) process() *process { return openSession(s.t, s.backend(s.db), core.Settings{}) }

func queueFor(key string, id uint64) core.AcquireRequest {
	return core.AcquireRequest{Ticket: core.Ticket{Key: key, ID: id}, Queue: true}
}

func (p *process) ask(key string, id uint64, wantGranted bool) core.AcquireResult {
	p.t.Helper()
	result, err := p.Acquire(p.t.Context(), queueFor(key, id))
	must(p.t, err)
	if result.Granted != wantGranted {
		p.t.Fatalf("ticket %d on %q: granted is %v, want %v", id, key, result.Granted, wantGranted)
	}
	return result
}

func (p *process) release(key string, id uint64) {
	p.t.Helper()
	must(p.t, p.Release(p.t.Context(), core.ReleaseRequest{Ticket: core.Ticket{Key: key, ID: id}}))
}

func (p *process) swap(req core.SwapRequest) core.SwapResult {
	req.Keep = cmp.Or(req.Keep, time.Hour)
	return p.Swap(p.t.Context(), []core.SwapRequest{req})[0]
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}
