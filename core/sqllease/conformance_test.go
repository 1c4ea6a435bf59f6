package sqllease_test

import (
	"testing"
	"time"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/backendtest"
	"github.com/tierlock/tierlock/core/sqllease"
)

// TestConformance has its processes take turns among ways of connecting, so each
// way must work, and must agree with the others about time and keys.
func TestConformance(t *testing.T) {
	t.Parallel()
	eachServer(t, func(t *testing.T, srv *server) {
		s := srv.newStore(t)
		ways := srv.ways()
		backends := make(chan core.Backend, len(ways))
		for _, way := range ways {
			backends <- s.backend(way.open(t))
		}
		backendtest.Run(t, backendtest.Harness{
			Lease: time.Second,
			Backend: func(*testing.T, time.Duration) core.Backend {
				b := <-backends
				backends <- b
				return b
			},
		})
	})
}

// ways returns settings that applications use and that must not matter.
func (c client) ways() []client {
	if c.Dialect == sqllease.PostgreSQL {
		const isolation = "default_transaction_isolation"
		pq := c
		pq.Driver = "postgres"
		return []client{
			c,
			c.with(isolation, "serializable").with("timezone", "Pacific/Kiritimati"),
			c.with(isolation, "repeatable read").with("timezone", "America/Adak").with("default_query_exec_mode", "simple_protocol"),
			c.with("default_query_exec_mode", "exec").with("lock_timeout", "1ms"),
			pq.with(isolation, "serializable").with("bytea_output", "escape"),
		}
	}
	return []client{
		c,
		c.with("interpolateParams", "true").with("time_zone", "'+13:00'").isolated("SERIALIZABLE"),
		c.with("clientFoundRows", "true").with("time_zone", "'-11:00'").isolated("READ-UNCOMMITTED"),
		c.with("charset", "latin1").with("sql_mode", "'ANSI,NO_BACKSLASH_ESCAPES'").with("interpolateParams", "true"),
		c.with("sql_mode", c.mariaDB("'TRADITIONAL,SIMULTANEOUS_ASSIGNMENT'", "'TRADITIONAL'")).isolated("READ-COMMITTED"),
		c.with("sql_safe_updates", "1").with("sql_mode", "'ANSI_QUOTES'"),
	}
}

func (c client) isolated(level string) client {
	return c.with(c.mariaDB("tx_isolation", "transaction_isolation"), "'"+level+"'")
}

func (c client) mariaDB(yes, no string) string {
	if c.Oracle {
		return no
	}
	return yes
}
