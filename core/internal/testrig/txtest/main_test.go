package txtest

import (
	"flag"
	"io"
	"log"
	"slices"
	"testing"

	"github.com/go-sql-driver/mysql"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/internal/testrig/testredis"
	"github.com/tierlock/tierlock/core/internal/testrig/testserver"
	"github.com/tierlock/tierlock/core/internal/testrig/testsql"
	"github.com/tierlock/tierlock/core/redislease"
)

var everything = flag.Bool("everything", false, "test every adapter on every database, with locks in both stores")

type shopCase struct {
	name string
	run  func(*testing.T, *shop)
}

// TestTransactions starts each database once. The cases of Once run on all. Those of the
// middleware run with every adapter on PostgreSQL, and with one on each other database.
func TestTransactions(t *testing.T) {
	if c, ok := testserver.Child[child](t); ok {
		c.run(t)
		return
	}
	redis := testredis.Start(t, testredis.Config{})
	stores := []lockStore{
		{"SQL", func() core.Backend { return nil }},
		{"Redis", func() core.Backend { return redislease.New(redis.Client()) }},
	}
	for database, start := range testsql.Servers() {
		t.Run(database, func(t *testing.T) {
			t.Parallel()
			server := start(t).Endpoint
			runCases(t, server, slices.Concat(onceCases, misuseCases, conflictCases, faultCases, evictionCases, poolCases))
			if database == "PostgreSQL" {
				t.Run("libpq", func(t *testing.T) {
					server := server
					server.Driver = "postgres"
					runCases(t, server, slices.Concat(onceCases, misuseCases, conflictCases, connectionCases))
				})
				t.Run("PgBouncer", func(t *testing.T) {
					pooler := testsql.StartPgBouncer(t, server)
					pooler.Params = "&default_query_exec_mode=exec"
					runCases(t, pooler, connectionCases)
				})
			}
			for i, a := range adapters {
				for j, locks := range stores {
					if *everything || (i+j)%2 == 1 && (database == "PostgreSQL" || i < 1) {
						t.Run(a.name+"-"+locks.name, func(t *testing.T) { runCases(t, server, httpCases(a, locks)) })
					}
				}
			}
		})
	}
}

func init() { _ = mysql.SetLogger(log.New(io.Discard, "", 0)) } // it reports each connection that a test breaks

func runCases(t *testing.T, server testsql.Endpoint, cases []shopCase) {
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) { c.run(t, newShop(t, server)) })
	}
}
