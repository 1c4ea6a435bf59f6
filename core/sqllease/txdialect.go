package sqllease

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
)

// A txDialect holds what differs between databases in an attempt's transaction.
//
// The transaction is labelled with the attempt as it begins. By that label a retry in
// another process finds and ends it. And since a *sql.Tx notices neither a COMMIT
// statement nor the server's own rollback, the label shows that it is still the same one.
type txDialect struct {
	label   []string // these follow BEGIN
	restore string   // undoes what of them outlasts the transaction, if anything
	evict   string

	// insertClaim writes a claim if there is no record. If a transaction has locked the
	// row it fails with a conflict, on a server for which canFailFast selects a row.
	insertClaim, canFailFast string
	keepAlive                string

	// endsAtConflict says that a deadlock ends the transaction, and does not just fail it.
	endsAtConflict bool

	// Both return errEnded if the label is gone.
	write func(ctx context.Context, t *transaction, values args) (replaced bool, err error)
	check func(ctx context.Context, t *transaction) error
}

func (d *dialect) transactions() *txDialect {
	if d == &postgres {
		return &postgresTransactions
	}
	return &mysqlTransactions
}

func label(attempt string) string { return "tierlock " + attempt }

// labelArgs has the label as a literal, because SET and KILL take no placeholders.
func labelArgs(attempt string) args {
	return args{"label": fragment("'" + label(attempt) + "'")}
}

var postgresTransactions = txDialect{
	// Unlike a SELECT or a SAVEPOINT, this lets the function begin with SET TRANSACTION.
	label: []string{`SET LOCAL application_name = $label`},
	evict: `SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = $label`,

	// The settings last for this statement. The commit of the work flushes the log,
	// and so the claim too.
	insertClaim: `INSERT INTO ` + recordColumns + ` SELECT ` + recordRow + `
		WHERE set_config('lock_timeout', '20ms', true) <> '' AND set_config('synchronous_commit', 'off', true) <> ''
		ON CONFLICT DO NOTHING`,
	canFailFast: `SELECT 1`,
	keepAlive:   insertAlive + ` ON CONFLICT (namespace, name) DO UPDATE SET expires_at = GREATEST($records.expires_at, $now + $lease)`,

	write: writePostgres,
	check: checkPostgres,
}

// An UPDATE would do, but under SERIALIZABLE it takes a predicate lock on a page of the
// index, and requests with nothing in common would fail each other. A row that this
// inserts, for want of the claim, has a live_until of 0, and is rolled back.
const replacePostgres = `INSERT INTO ` + recordColumns + `
	SELECT $namespace, $name, ` + format + `, $data, $digest, 0, $now + $keep
	WHERE current_setting('application_name') = $label
	ON CONFLICT (namespace, name) DO UPDATE
	SET data = EXCLUDED.data, digest = EXCLUDED.digest, live_until = $now + $live, expires_at = EXCLUDED.expires_at
	WHERE $records.format = ` + format + ` AND $records.digest = $old
	RETURNING live_until <> 0`

func writePostgres(ctx context.Context, t *transaction, values args) (replaced bool, err error) {
	values["label"] = label(t.attempt)
	text, bound := t.bind(replacePostgres, values)
	if err = t.tx.QueryRowContext(ctx, text, bound...).Scan(&replaced); errors.Is(err, sql.ErrNoRows) {
		return false, checkPostgres(ctx, t)
	}
	return replaced, err
}

func checkPostgres(ctx context.Context, t *transaction) error {
	var name string
	err := t.tx.QueryRowContext(ctx, `SELECT current_setting('application_name')`).Scan(&name)
	if err == nil && name != label(t.attempt) {
		return errEnded
	}
	return err
}

var mysqlTransactions = txDialect{
	// With autocommit on, whatever followed a deadlock would be committed at once.
	label:   []string{`SET autocommit = 0, @tierlock = GET_LOCK($label, 0)`, `SAVEPOINT tierlock`},
	restore: `SET autocommit = 1, @tierlock = RELEASE_LOCK($label)`,
	evict:   `KILL IS_USED_LOCK($label)`,

	// Only MariaDB reads these comments.
	insertClaim: `/*M! SET STATEMENT innodb_lock_wait_timeout = 0 FOR */ INSERT IGNORE INTO ` + recordValues,
	canFailFast: `SELECT 1 FROM DUAL WHERE 0 /*M! + 1 */`,
	keepAlive:   insertAlive + ` ON DUPLICATE KEY UPDATE expires_at = GREATEST($records.expires_at, $now + $lease)`,

	endsAtConflict: true,
	write:          writeMySQL,
	check:          checkMySQL,
}

const replaceMySQL = `UPDATE $records SET ` + recordChanges + ` WHERE ` + thisRow + ` AND format = ` + format + ` AND digest = $old`

func writeMySQL(ctx context.Context, t *transaction, values args) (replaced bool, err error) {
	if err := releaseSavepoint(ctx, t); err != nil {
		return false, err
	}
	text, bound := t.bind(replaceMySQL, values)
	changed, err := t.execOn(ctx, t.tx, text, bound)
	return changed > 0, err
}

// checkMySQL can tell a deadlock from a COMMIT only if it was the last statement's error.
func checkMySQL(ctx context.Context, t *transaction) error {
	var level, code, message string
	err := t.tx.QueryRowContext(ctx, `SHOW ERRORS LIMIT 1`).Scan(&level, &code, &message)
	switch {
	case err == nil && failures[code] == conflicted:
		return fmt.Errorf("error %s: %s", code, message)
	case err != nil && !errors.Is(err, sql.ErrNoRows):
		return err
	}
	return releaseSavepoint(ctx, t)
}

func releaseSavepoint(ctx context.Context, t *transaction) error {
	err := t.send(ctx, t.tx, `RELEASE SAVEPOINT tierlock`)
	if classify(err) == noSavepoint {
		return errEnded
	}
	return err
}
