package sqllease

import (
	"encoding/hex"
	"os"
	"strconv"
	"strings"
)

// A Dialect is the kind of database behind a [database/sql.DB].
type Dialect int

const (
	// PostgreSQL works with pgx's stdlib driver and with lib/pq.
	PostgreSQL Dialect = iota + 1
	// MySQL is MySQL and MariaDB, with go-sql-driver/mysql. Setting
	// interpolateParams=true in the DSN saves a round trip per statement.
	MySQL
)

var dialects = map[Dialect]*dialect{PostgreSQL: &postgres, MySQL: &mysql}

// A dialect holds the SQL that differs between databases. The rest stands beside
// the code that runs it. All of it is templates for [Backend.bind].
type dialect struct {
	name  string
	quote string // around an identifier
	// now is the start of the statement in microseconds since 1970, whatever
	// the connection's time zone is.
	now string
	// Placeholders by type of argument. "#" stands for its number.
	hex, text, integer, blob string

	createLocks, createRecords string
	// settings selects whether statements commit by themselves, the most
	// bytes that one may have, and the sql_mode.
	settings string
	// returning says that a write can end in RETURNING, which saves a read.
	returning bool

	enqueue, renew, deleteLocks               string
	wantPermits, holdPermits                  string
	insertRecord, touchRecords, deleteRecords string
	setInstance                               string
}

// tables holds quoted names.
type tables struct{ locks, records string }

func (d *dialect) table(schema, name string) string {
	if schema == "" {
		return d.quote + name + d.quote
	}
	return d.quote + schema + d.quote + "." + d.quote + name + d.quote
}

// args gives the values of a template's $names: string, int64, []byte or one of
// the types below.
type args map[string]any

type (
	// A fragment is a template itself. It never holds a caller's text.
	fragment string
	// A blob is sent as it is. Keys and digests travel as hex instead, so that
	// no character set conversion alters them before a comparison.
	blob []byte
	// A batch is a derived table: one SELECT of the fragment for each row.
	batch struct {
		columns fragment
		rows    []args
	}
)

// bind turns a template into SQL with placeholders, and the values for them.
// Besides those in a, a template may name $now, $locks and $records.
func (b *Backend) bind(template string, a args) (string, []any) {
	bound := binder{Backend: b}
	text := bound.expand(template, a)
	return text, bound.values
}

type binder struct {
	*Backend
	values []any
}

func (b *binder) expand(template string, a args) string {
	return os.Expand(template, func(name string) string {
		switch name {
		case "now":
			return b.dialect.now
		case "locks":
			return b.tables.locks
		case "records":
			return b.tables.records
		}
		switch value := a[name].(type) {
		case fragment:
			return b.expand(string(value), a)
		case batch:
			selects := make([]string, len(value.rows))
			for i, row := range value.rows {
				selects[i] = "SELECT " + b.expand(string(value.columns), row)
			}
			return "(" + strings.Join(selects, " UNION ALL ") + ")"
		case string:
			return b.placeholder(b.dialect.text, value)
		case int64:
			return b.placeholder(b.dialect.integer, value)
		case []byte:
			return b.placeholder(b.dialect.hex, hex.EncodeToString(value))
		case blob:
			return b.placeholder(b.dialect.blob, []byte(value))
		default:
			panic("sqllease: no value for $" + name)
		}
	})
}

func (b *binder) placeholder(form string, value any) string {
	b.values = append(b.values, value)
	return strings.Replace(form, "#", strconv.Itoa(len(b.values)), 1)
}
