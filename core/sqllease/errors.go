package sqllease

import (
	"database/sql/driver"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/tierlock/tierlock/core"
)

// A failure is a kind of error, by what to do about it.
type failure int

const (
	outage           failure = iota // or anything else that may have had an effect
	unsent                          // the connection was dead already
	conflicted                      // rolled back because of a concurrent writer
	createdMeanwhile                // by another CREATE TABLE
	noTable
	noSchema
	wrongTable
	wrongDialect
	forbidden
	tooLarge
	rejected // for a value, by a constraint or a trigger
	cutShort // by the server's limit on a statement's time
	readOnly // as a replica is
	noLogin  // the user, password or database is wrong
	pooled   // a prepared statement was not on the connection that a pooler chose
	unlogged // the binary log's format cannot record the write
	full     // the disk, the memory or a table
	atQuota  // of connections or statements
	aborted  // an earlier statement has failed the transaction
	noSavepoint
	noThread // to kill
	notOwner // of the thread to kill
)

// aboutOneRow reports whether a batch that failed so may work without one of its rows.
func (f failure) aboutOneRow() bool { return f == conflicted || f == rejected || f == tooLarge }

// failures is keyed by PostgreSQL's SQLSTATE or MySQL's error number.
var failures = map[string]failure{
	"40001": conflicted, "40P01": conflicted, "55P03": conflicted, // serialization, deadlock, lock_timeout
	"1020": conflicted, "1213": conflicted, "1205": conflicted, // likewise
	"3572":  conflicted, // NOWAIT
	"25P02": aborted, "1305": noSavepoint, "1094": noThread, "1095": notOwner,
	"23505": createdMeanwhile, "42P07": createdMeanwhile, "42710": createdMeanwhile,
	"42P01": noTable, "1146": noTable,
	"3F000": noSchema, "1049": noSchema, "1046": noSchema,
	"42703": wrongTable, "42804": wrongTable, "42P10": wrongTable, "23502": wrongTable,
	"1054": wrongTable, "1176": wrongTable, "1364": wrongTable,
	"42601": wrongDialect, "42883": wrongDialect, "1064": wrongDialect,
	"42501": forbidden, "1142": forbidden, "1143": forbidden, "1044": forbidden,
	"54000": tooLarge, "1153": tooLarge, "1301": tooLarge, "1118": tooLarge,
	"22001": rejected, "22021": rejected, "23514": rejected, "P0001": rejected, "XX001": rejected,
	"1406": rejected, "1366": rejected, "3819": rejected, "4025": rejected, "1644": rejected,
	"57014": cutShort, "3024": cutShort, "1969": cutShort,
	"25006": readOnly, "1290": readOnly, "1792": readOnly, "1836": readOnly, "1036": readOnly,
	"28000": noLogin, "28P01": noLogin, "3D000": noLogin, "1045": noLogin, "1130": noLogin, "1698": noLogin,
	"3118": noLogin, "4151": noLogin, "3955": noLogin, "1820": noLogin, "1862": noLogin, // a locked account, or an expired password
	"1524":  noLogin, // the user's plugin is not loaded, which MySQL 8.4 also says of some unknown users
	"42P05": pooled, "26000": pooled,
	"1665":  unlogged,
	"53100": full, "53200": full, "1021": full, "1114": full, "1037": full, "1038": full, "1041": full,
	"53300": atQuota, "53400": atQuota, "1040": atQuota, "1203": atQuota, "1226": atQuota, "1461": atQuota,
}

// mysqlNumber finds the number in an error of go-sql-driver/mysql, which offers
// it only as a field. Importing the driver would register it in every program.
var mysqlNumber = regexp.MustCompile(`\bError (\d{4})(?: \(\w{5}\))?: `)

// errorCode returns the SQLSTATE or the number of an error from the server, or "".
func errorCode(err error) string {
	type withState interface {
		error
		SQLState() string
	}
	if err == nil {
		return ""
	}
	if e, ok := errors.AsType[withState](err); ok {
		return e.SQLState()
	}
	if number := mysqlNumber.FindStringSubmatch(err.Error()); number != nil {
		return number[1]
	}
	return ""
}

func classify(err error) failure {
	switch code := errorCode(err); {
	case err == nil:
		return outage
	case code == "08P01" && strings.Contains(err.Error(), "bind message"):
		return pooled // PgBouncer gives its own outages this state too
	case code != "":
		return failures[code]
	}
	if errors.Is(err, driver.ErrBadConn) {
		return unsent
	}
	// The second is go-sql-driver/mysql's own limit.
	if errors.Is(err, errPacketTooLarge) || strings.Contains(err.Error(), "packet for query is too large") {
		return tooLarge
	}
	return outage
}

// explain adds advice to an error that is the server's refusal, and marks it so that
// the Locker does not take it for an outage.
func (b *Backend) explain(err error) error {
	var advice string
	kind, mark := classify(err), errors.ErrUnsupported
	both := b.tables.locks + " and " + b.tables.records
	switch kind {
	case noTable:
		advice = "the tables " + both + " must exist: call CreateSchema, or run the statements of Schema in a migration"
	case noSchema:
		advice = "the schema for " + both + " must exist: create it, or change the DSN or WithTablePrefix"
	case wrongTable:
		advice = both + " must have the columns that Schema gives them: if a name is taken, change WithTablePrefix"
	case wrongDialect:
		advice = "the server does not understand " + b.dialect.name + ": check the dialect passed to sqllease.New"
	case forbidden:
		advice = "the database user needs SELECT, INSERT, UPDATE and DELETE on " + both + ", and CREATE for CreateSchema"
	case tooLarge:
		advice = "the record is too large: store less, or raise max_allowed_packet on the server and maxAllowedPacket in the DSN"
	case rejected:
		advice = "the server rejects this key or value: check what was added to " + both + ", such as a constraint or a trigger"
	case readOnly:
		advice = "the database is read-only: the DSN must lead to the primary, and allow writes"
	case noLogin:
		advice = "the server refuses the login: check the DSN's user, password and database"
	case pooled:
		advice = "a pooler such as PgBouncer does not keep prepared statements: add default_query_exec_mode=exec to pgx's DSN, or binary_parameters=yes to lib/pq's"
	case unlogged:
		advice = "the binary log cannot record this write: set binlog_format to ROW or MIXED"
	case cutShort:
		advice, mark = "the statement passed the server's time limit, as when an open transaction has locked its row", core.ErrDeclined
	case full:
		advice, mark = "the database is out of disk or memory", core.ErrDeclined
	case atQuota:
		advice, mark = "the database is at a limit on connections or statements: raise it, or lower WithMaxConns", core.ErrDeclined
	default:
		return fmt.Errorf("sqllease: %w", err)
	}
	if (kind == readOnly || kind == noLogin) && b.wrote.Load() {
		// The set-up was right, so this is a failover or a change of password, and will pass.
		return fmt.Errorf("sqllease: %s: %w", advice, err)
	}
	return fmt.Errorf("sqllease: %s (%w): %w", advice, mark, err)
}

func unknownFormat(table, found string) error {
	return fmt.Errorf("sqllease: a row of %s has format %s, and this release reads format %s: upgrade tierlock (%w)",
		table, found, format, errors.ErrUnsupported)
}
