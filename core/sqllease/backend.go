// Package sqllease keeps tierlock's leases and Once records in PostgreSQL, MySQL
// or MariaDB, through the application's own [sql.DB] and driver.
//
// Leases are timed by the database's clock. They and the records hold as long as
// the database keeps what it committed, which a failover to an asynchronous
// replica does not. Fencing tokens rise even then, unless the clock steps back.
//
// Each change is one statement that commits by itself. No transaction stays open
// and no connection is tied to a lock, so a pool of one connection is enough.
// But renewals do need a free connection, and locks are lost if the application
// keeps them all for seconds. So give this package a small pool of its own.
//
// The exception is [Backend.Tx], which commits a Once result together with the
// application's work. Its Backend needs a pool that can do that work.
//
// A database does not announce a release, so a process that waits for a key asks
// for it again, more often the nearer its turn is.
package sqllease

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"regexp"
	"sync/atomic"

	"github.com/tierlock/tierlock/core"
)

// A Backend is a [core.Backend] with every optional ability. It is safe for
// concurrent use, and any number of Lockers may share one.
type Backend struct {
	db      *sql.DB
	dialect *dialect
	tables  tables
	slots   *slots
	err     error // what is wrong with the arguments of New
	// wrote says that the database has taken a write from this Backend.
	wrote atomic.Bool
}

// An Option changes a default of [New].
type Option func(*options)

type options struct {
	prefix   string
	maxConns int
}

// WithTablePrefix names the tables prefix_locks and prefix_records. The default
// is "tierlock". A schema, or in MySQL a database, may come first, as in
// "ops.tierlock"; it must exist. Names are quoted, so letter case matters.
func WithTablePrefix(prefix string) Option {
	return func(o *options) { o.prefix = prefix }
}

// WithMaxConns limits how many of the pool's connections the Backend uses at
// once. The default is 16. Renewals never wait behind other statements for one
// of these, so each Locker may use one more, and another for its permits.
// Records get at most three quarters of them, or of the pool if that is smaller,
// which leaves the rest to locks.
func WithMaxConns(n int) Option {
	return func(o *options) { o.maxConns = n }
}

// New returns a back end on db, which stays the caller's and must lead to the
// primary server. It does no I/O. A bad argument is reported by [core.New],
// [Backend.Schema] and [Backend.CreateSchema].
func New(db *sql.DB, d Dialect, opts ...Option) *Backend {
	o := options{prefix: "tierlock", maxConns: 16}
	for _, opt := range opts {
		opt(&o)
	}
	b := &Backend{db: db, dialect: dialects[d]}
	name := prefixSyntax.FindStringSubmatch(o.prefix)
	switch {
	case b.dialect == nil:
		b.err = fmt.Errorf("sqllease: unknown dialect %d: pass sqllease.PostgreSQL or sqllease.MySQL", d)
	case name == nil:
		b.err = fmt.Errorf(`sqllease: bad table prefix %q: use 1 to 48 ASCII letters, digits, "_" and "-", without quotes, as in "tierlock" or, with a schema, "ops.tierlock"`, o.prefix)
	case o.maxConns < 1:
		b.err = fmt.Errorf("sqllease: WithMaxConns(%d): allow at least 1", o.maxConns)
	default:
		b.tables = tables{locks: b.dialect.table(name[1], name[2]+"_locks"), records: b.dialect.table(name[1], name[2]+"_records")}
		b.slots = newSlots(db, o.maxConns)
	}
	return b
}

var prefixSyntax = regexp.MustCompile(`^(?:([\w-]{1,63})\.)?([\w-]{1,48})$`)

// Schema returns the statements that [Backend.CreateSchema] runs, for a
// migration tool. Each ends in a semicolon. For this alone, db may be nil.
func (b *Backend) Schema() ([]string, error) {
	if b.err != nil {
		return nil, b.err
	}
	locks, _ := b.bind(b.dialect.createLocks, nil)
	records, _ := b.bind(b.dialect.createRecords, nil)
	return []string{locks, records}, nil
}

// CreateSchema creates the tables that do not exist yet. Any number of processes
// may call it at once, and while the tables are in use.
func (b *Backend) CreateSchema(ctx context.Context) error {
	if err := b.usable(); err != nil {
		return err
	}
	for _, template := range []string{b.dialect.createLocks, b.dialect.createRecords} {
		create, _ := b.bind(template, nil)
		_, err := b.db.ExecContext(ctx, create)
		if classify(err) == createdMeanwhile {
			// PostgreSQL's IF NOT EXISTS misses a table that is still being
			// created. It reports the conflict once the other CREATE has committed.
			_, err = b.db.ExecContext(ctx, create)
		}
		if err != nil {
			return b.explain(fmt.Errorf("create tables: %w", err))
		}
	}
	return nil
}

// Open implements [core.Backend]. Applications do not call it.
func (b *Backend) Open(settings core.Settings) (core.Session, error) {
	if err := b.usable(); err != nil {
		return nil, err
	}
	if !sessionSyntax.MatchString(settings.ID) {
		return nil, fmt.Errorf("sqllease: session ID %q must be 16 lower-case hex digits", settings.ID)
	}
	return newSession(b, settings), nil
}

var sessionSyntax = regexp.MustCompile(`^[0-9a-f]{16}$`)

func (b *Backend) usable() error {
	if b.err == nil && b.db == nil {
		return errors.New("sqllease: the *sql.DB is nil: pass New the result of sql.Open")
	}
	return b.err
}
