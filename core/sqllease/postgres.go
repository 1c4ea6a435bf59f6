package sqllease

var postgres = dialect{
	name:    "PostgreSQL",
	quote:   `"`,
	now:     `(EXTRACT(EPOCH FROM statement_timestamp()) * 1000000)::bigint`,
	hex:     `decode($#::text, 'hex')`,
	text:    `$#::text`,
	integer: `$#::bigint`,
	blob:    `$#::bytea`,

	// With one index and room in each page, a busy row is updated in place
	// and its old versions are pruned without waiting for a vacuum.
	createLocks: `CREATE TABLE IF NOT EXISTS $locks (
    namespace  bytea    NOT NULL,
    name       bytea    NOT NULL,
    format     smallint NOT NULL,
    queue      text     NOT NULL,
    epoch      bigint   NOT NULL,
    trace      text     NOT NULL,
    moved_at   bigint   NOT NULL,
    expires_at bigint   NOT NULL,
    PRIMARY KEY (namespace, name)
) WITH (fillfactor = 50);`,

	// UNIQUE is there for its index. A separate CREATE INDEX would block
	// writers each time it ran, even with IF NOT EXISTS.
	createRecords: `CREATE TABLE IF NOT EXISTS $records (
    namespace  bytea    NOT NULL,
    name       bytea    NOT NULL,
    format     smallint NOT NULL,
    data       bytea    NOT NULL,
    digest     bytea    NOT NULL,
    live_until bigint   NOT NULL,
    expires_at bigint   NOT NULL,
    PRIMARY KEY (namespace, name),
    UNIQUE (expires_at, namespace, name)
);`,

	// A driver may need twice a value's size, and a message holds 1 GiB.
	settings:  `SELECT true, (500 * 1024 * 1024)::bigint, ''`,
	returning: true,

	enqueue: insertLock + `
		ON CONFLICT (namespace, name) DO UPDATE SET
			trace = CASE WHEN $locks.queue = '' THEN $trace ELSE $locks.trace END,
			queue = CONCAT($locks.queue, ` + nextEntry + `),
			epoch = ` + nextEpoch + `,
			expires_at = GREATEST($locks.expires_at, $now + $ttl)
		WHERE ` + admits,

	renew: `UPDATE $locks l SET queue = ` + renewedQueue + `, expires_at = ` + renewedExpiry + `
		FROM $batch v WHERE l.namespace = $namespace AND l.name = v.name AND ` + renewable,

	wantPermits: insertSemaphore + `
		ON CONFLICT (namespace, name) DO UPDATE SET
			trace = CASE WHEN $locks.queue = '' THEN $trace ELSE $locks.trace END,
			moved_at = CASE WHEN ` + samePermits + ` THEN $locks.moved_at ELSE $now END,
			queue = ` + storedPermits + `,
			expires_at = GREATEST($locks.expires_at, $now + $ttl)
		WHERE $locks.format = ` + format,

	holdPermits: `UPDATE $locks l SET trace = ` + holderTrace + `, moved_at = ` + holderMovedAt + `,
			queue = ` + storedPermits + `, expires_at = ` + renewedExpiry + `
		FROM $batch v WHERE l.namespace = $namespace AND l.name = v.name AND ` + holderIsThere,

	deleteLocks: `DELETE FROM $locks l USING $batch v
		WHERE l.namespace = v.namespace AND l.name = v.name AND ` + stale,

	setInstance: insertInstance + `
		ON CONFLICT (namespace, name) DO UPDATE SET expires_at = GREATEST($locks.expires_at, $now + $keep)`,

	insertRecord: `INSERT INTO ` + recordValues + ` ON CONFLICT DO NOTHING`,

	touchRecords: `UPDATE $records l SET live_until = $now + v.live, expires_at = $now + v.keep
		FROM $batch v WHERE l.namespace = $namespace AND l.name = v.name AND ` + touchable,

	deleteRecords: `DELETE FROM $records l USING $batch v
		WHERE l.namespace = v.namespace AND l.name = v.name AND ` + stale,
}
