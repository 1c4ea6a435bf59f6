package txtest

import (
	"database/sql"
	"slices"
	"sync"
	"testing"

	"github.com/tierlock/tierlock/core/internal/testrig/faultsuite/checkout"
	"github.com/tierlock/tierlock/core/internal/testrig/testredis"
	"github.com/tierlock/tierlock/core/internal/testrig/testsql"
)

func openRecords(db *sql.DB, driver, prefix string) checkout.Records {
	return (&shop{Endpoint: testsql.Endpoint{Driver: driver}, Prefix: prefix}).backend(db)
}

// TestCheckoutUnderFaults has one store of locks for each database, or both in a long run. Its
// runs mostly wait for leases, so they go side by side whatever -parallel says.
func TestCheckoutUnderFaults(t *testing.T) {
	checkout.Serve(t, openRecords)
	t.Parallel()
	locks := map[string]string{"SQL": "", "Redis": testredis.Start(t, testredis.Config{}).Addr}
	usual := map[string]string{"PostgreSQL": "Redis", "MariaDB": "SQL", "MySQL": "Redis"}
	var databases sync.WaitGroup
	defer databases.Wait()
	for database, start := range testsql.Servers() {
		databases.Go(func() {
			t.Run(database, func(t *testing.T) {
				server := start(t).Endpoint
				var runs sync.WaitGroup
				defer runs.Wait()
				for name, redis := range locks {
					if *everything || checkout.Long() || name == usual[database] {
						runs.Go(func() { t.Run(name, wantBooksRight(checkout.SetUp{Database: server, Redis: redis})) })
					}
				}
				if database == "PostgreSQL" {
					t.Run("catches unknown", wantCaught(checkout.SetUp{Database: server, Flaw: checkout.AtMostOnce}, checkout.NeverUnknown))
					t.Run("catches two orders", wantCaught(checkout.SetUp{Database: server, Flaw: checkout.CommitsApart}, checkout.OneOrder))
				}
			})
		})
	}
}

func wantBooksRight(s checkout.SetUp) func(*testing.T) {
	return func(t *testing.T) {
		violations := checkout.Run(t, openRecords, s)
		for _, v := range violations[:min(len(violations), 10)] {
			t.Errorf("%s: %s", v.Rule, v.Detail)
		}
	}
}

func wantCaught(s checkout.SetUp, rule checkout.Rule) func(*testing.T) {
	return func(t *testing.T) {
		violations := checkout.Run(t, openRecords, s)
		if !slices.ContainsFunc(violations, func(v checkout.Violation) bool { return v.Rule == rule }) {
			t.Errorf("a shop that %s kept the rule that %s: %v", s.Flaw, rule, violations)
		}
	}
}
