package sqllease

import (
	"database/sql/driver"
	"errors"
	"fmt"
	"regexp"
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
)

// failures is keyed by PostgreSQL's SQLSTATE or MySQL's error number.
var failures = map[string]failure{
	"40001": conflicted, "40P01": conflicted, "55P03": conflicted, // serialization, deadlock, lock_timeout
	"1020": conflicted, "1213": conflicted, "1205": conflicted, // likewise
	"23505": createdMeanwhile, "42P07": createdMeanwhile, "42710": createdMeanwhile,
	"42P01": noTable, "1146": noTable,
	"3F000": noSchema, "1049": noSchema,
	"42703": wrongTable, "1054": wrongTable,
	"42601": wrongDialect, "42883": wrongDialect, "1064": wrongDialect,
	"42501": forbidden, "1142": forbidden, "1143": forbidden,
	"1153": tooLarge,
}

// mysqlNumber finds the number in an error of go-sql-driver/mysql, which offers
// it only as a field. Importing the driver would register it in every program.
var mysqlNumber = regexp.MustCompile(`\bError (\d{4})(?: \(\w{5}\))?: `)

func classify(err error) failure {
	type withState interface {
		error
		SQLState() string
	}
	if err == nil {
		return outage
	}
	if e, ok := errors.AsType[withState](err); ok {
		return failures[e.SQLState()]
	}
	if number := mysqlNumber.FindStringSubmatch(err.Error()); number != nil {
		return failures[number[1]]
	}
	if errors.Is(err, driver.ErrBadConn) {
		return unsent
	}
	return outage
}

// explain adds advice to an error that waiting will not cure, and marks it so
// that the Locker does not take it for an outage.
func (b *Backend) explain(err error) error {
	var advice string
	both := b.tables.locks + " and " + b.tables.records
	switch classify(err) {
	case noTable:
		advice = "the tables " + both + " must exist: call CreateSchema, or run the statements of Schema in a migration"
	case noSchema:
		advice = "the schema for " + both + " must exist: create it, or change WithTablePrefix"
	case wrongTable:
		advice = both + " must have the columns that Schema gives them: if a name is taken, change WithTablePrefix"
	case wrongDialect:
		advice = "the server does not understand " + b.dialect.name + ": check the dialect passed to sqllease.New"
	case forbidden:
		advice = "the database user needs SELECT, INSERT, UPDATE and DELETE on " + both + ", and CREATE for CreateSchema"
	case tooLarge:
		advice = "the record is too large: store less, or raise max_allowed_packet"
	default:
		return fmt.Errorf("sqllease: %w", err)
	}
	return fmt.Errorf("sqllease: %s (%w): %w", advice, errors.ErrUnsupported, err)
}

func unknownFormat(table, found string) error {
	return fmt.Errorf("sqllease: a row of %s has format %s, and this release reads format %s: upgrade tierlock (%w)",
		table, found, format, errors.ErrUnsupported)
}
