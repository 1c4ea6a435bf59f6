package sqllease

import (
	"context"
	"database/sql"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"
)

// rowRetention is how long a lock's row outlasts the deadline of its last ticket.
//
// The row remembers the key's last epoch. Once it is gone, only the clock keeps
// epochs rising, and by then the clock is a lease and rowRetention past that epoch.
// Deleting it at release would be unsafe: an INSERT reads the clock before it
// gets the row lock, and could follow a whole later grant with an earlier epoch.
//
// Stamps count on every process that shares the table waiting this long.
const rowRetention = 2 * time.Second

const (
	stale = `format = ` + format + ` AND expires_at < $now - $retention`
	// Rows are found by a separate SELECT, so that no DELETE scans and locks rows in use.
	findStale = `SELECT namespace, name FROM $table WHERE ` + stale + ` LIMIT $limit`
	// sweepSize is how many rows one search finds.
	sweepSize = 16 * batchSize
	// sweepTimeout bounds one search and its deletions.
	sweepTimeout = 30 * time.Second
)

// sweepLoop deletes expired rows until the session closes. It takes those of
// every namespace, as some may have no process left, and begins at once, as a
// process may not live long.
func (s *session) sweepLoop() {
	period := min(max(s.settings.Lease, time.Second), time.Minute)
	failing := false
	for {
		err := s.sweep(s.tables.locks, s.dialect.deleteLocks, rowRetention)
		if err == nil {
			err = s.sweep(s.tables.records, s.dialect.deleteRecords, 0)
		}
		if err != nil && !failing && s.ctx.Err() == nil {
			s.settings.Logger.Warn("tierlock: cannot delete expired rows; will keep trying", "error", err)
		}
		failing = err != nil
		if sleep(s.ctx, period/2+rand.N(period/2)) != nil {
			return
		}
		s.waiting.Clear()
	}
}

func (s *session) sweep(table, deleteBatch string, after time.Duration) error {
	for {
		deleted, err := s.sweepSome(args{"table": fragment(table), "retention": after.Microseconds(), "limit": fragment(strconv.Itoa(sweepSize))}, deleteBatch)
		// Fewer means that none are left, or that another process is deleting them.
		if err != nil || deleted < sweepSize {
			return err
		}
	}
}

func (s *session) sweepSome(values args, deleteBatch string) (deleted int64, err error) {
	ctx, cancel := context.WithTimeout(s.ctx, sweepTimeout)
	defer cancel()
	found, err := query(ctx, s, statement{template: findStale, args: values}, func(rows *sql.Rows, key *args) error {
		var namespace, name []byte
		err := rows.Scan(&namespace, &name)
		*key = args{"namespace": namespace, "name": name}
		return err
	})
	if err != nil {
		return 0, err
	}
	for rows := range slices.Chunk(found, batchSize) {
		values["batch"] = batch{`$namespace AS namespace, $name AS name`, rows}
		n, err := s.exec(ctx, statement{template: deleteBatch, args: values})
		if err != nil {
			return deleted, err
		}
		deleted += n
	}
	return deleted, nil
}
