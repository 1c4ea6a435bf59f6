package sqllease

// MySQL's assignments see the columns assigned before them, unless MariaDB's
// SIMULTANEOUS_ASSIGNMENT is on. Every statement here and in lock.go orders them
// so that both readings agree.
var mysql = dialect{
	name:    "MySQL",
	quote:   "`",
	now:     `TIMESTAMPDIFF(MICROSECOND, '1970-01-01 00:00:00', UTC_TIMESTAMP(6))`,
	hex:     `UNHEX(?)`,
	text:    `CAST(? AS BINARY)`,
	integer: `CAST(? AS SIGNED)`,
	blob:    `?`,

	createLocks: `CREATE TABLE IF NOT EXISTS $locks (
    namespace  VARBINARY(128)  NOT NULL,
    name       VARBINARY(1024) NOT NULL,
    format     SMALLINT        NOT NULL,
    queue      MEDIUMBLOB      NOT NULL,
    epoch      BIGINT          NOT NULL,
    trace      VARBINARY(64)   NOT NULL,
    moved_at   BIGINT          NOT NULL,
    expires_at BIGINT          NOT NULL,
    PRIMARY KEY (namespace, name)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;`,

	createRecords: `CREATE TABLE IF NOT EXISTS $records (
    namespace  VARBINARY(128)  NOT NULL,
    name       VARBINARY(1024) NOT NULL,
    format     SMALLINT        NOT NULL,
    data       LONGBLOB        NOT NULL,
    digest     BINARY(32)      NOT NULL,
    live_until BIGINT          NOT NULL,
    expires_at BIGINT          NOT NULL,
    PRIMARY KEY (namespace, name),
    KEY (expires_at)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;`,

	// The quotes make it a syntax error in PostgreSQL, which gets the right advice.
	settings: "SELECT @@autocommit = 1 AS `autocommit`, @@max_allowed_packet, @@sql_mode",

	enqueue: insertLock + `
		ON DUPLICATE KEY UPDATE
			trace = IF(` + admits + ` AND queue = '', $trace, trace),
			queue = IF(` + admits + `, CONCAT(queue, ` + nextEntry + `), queue),
			epoch = IF(` + admitted + `, ` + nextEpoch + `, epoch),
			expires_at = IF(` + admitted + `, GREATEST(expires_at, $now + $ttl), expires_at)`,

	renew: joinsBatch + `UPDATE $batch v STRAIGHT_JOIN $locks l ` + byKey + ` ON l.namespace = $namespace AND l.name = v.name
		SET l.queue = ` + renewedQueue + `, l.expires_at = ` + renewedExpiry + ` WHERE ` + renewable,

	wantPermits: insertSemaphore + `
		ON DUPLICATE KEY UPDATE
			trace = IF(format = ` + format + ` AND queue = '', $trace, trace),
			moved_at = IF(format <> ` + format + ` OR ` + samePermits + `, moved_at, $now),
			queue = IF(format = ` + format + `, ` + storedPermits + `, queue),
			expires_at = IF(format = ` + format + `, GREATEST(expires_at, $now + $ttl), expires_at)`,

	holdPermits: joinsBatch + `UPDATE $batch v STRAIGHT_JOIN $locks l ` + byKey + ` ON l.namespace = $namespace AND l.name = v.name
		SET l.trace = ` + holderTrace + `, l.moved_at = ` + holderMovedAt + `,
			l.queue = ` + storedPermits + `, l.expires_at = ` + renewedExpiry + ` WHERE ` + holderIsThere,

	deleteLocks: joinsBatch + `DELETE $locks FROM $batch v STRAIGHT_JOIN $locks ` + byKey + `
		ON $locks.namespace = v.namespace AND $locks.name = v.name WHERE ` + stale,

	setInstance: insertInstance + ` ON DUPLICATE KEY UPDATE expires_at = GREATEST(expires_at, $now + $keep)`,

	// ON DUPLICATE KEY would do, but with clientFoundRows its count of rows is
	// the same whether or not it inserted.
	insertRecord: `INSERT IGNORE INTO ` + recordValues,

	touchRecords: joinsBatch + `UPDATE $batch v STRAIGHT_JOIN $records l ` + byKey + ` ON l.namespace = $namespace AND l.name = v.name
		SET l.live_until = $now + v.live, l.expires_at = $now + v.keep WHERE ` + touchable,

	deleteRecords: joinsBatch + `DELETE $records FROM $batch v STRAIGHT_JOIN $records ` + byKey + `
		ON $records.namespace = v.namespace AND $records.name = v.name WHERE ` + stale,
}

const (
	// joinsBatch begins a write that scans its batch, and finds each row by its key. With
	// sql_safe_updates, MariaDB takes that for a scan of the table. Only it reads this comment.
	joinsBatch = `/*M! SET STATEMENT sql_safe_updates = 0 FOR */ `
	// InnoDB locks each row that a write reads, so a batch must never scan.
	byKey = `FORCE INDEX (PRIMARY)`
	// admitted is admits, for use after the queue may have been assigned.
	admitted = `(` + admits + ` OR POSITION($ticket IN queue) > 0)`
)
