package sqllease

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tierlock/tierlock/core"
)

// This file has a session's calls about transactional attempts that run outside their
// transactions. An attempt is alive while the table of records has a row for it in the
// empty namespace, which no Locker can have. The sweep deletes that row like any other.

var _ core.TransactionSession = (*session)(nil)

const (
	insertAlive = `INSERT INTO ` + recordColumns + ` SELECT $none, v.attempt, ` + format + `, $none, $none, 0, $now + $lease FROM $batch v`
	readAlive   = `SELECT 1 FROM $records WHERE ` + thisRow + ` AND expires_at > $now`

	probeRecord = `SELECT 1 FROM $records WHERE ` + thisRow + ` FOR UPDATE NOWAIT`

	// A transaction that has just been evicted needs a moment to let go of its locks.
	probes     = 4
	probePause = 10 * time.Millisecond
)

func (s *session) Claim(ctx context.Context, req core.SwapRequest) core.SwapResult {
	if len(req.Old) == 0 {
		return s.firstClaim(ctx, req)
	}
	switch locked, err := s.locked(ctx, req.Key); {
	case err != nil:
		return core.SwapResult{Err: err}
	case !locked:
		return s.swap(ctx, req)
	}
	req.Old = nil // so that the record is only read
	res := s.swapFrom(ctx, req, "")
	res.Live = !res.Swapped
	return res
}

// firstClaim begins with the write, unless that could wait for a transaction.
func (s *session) firstClaim(ctx context.Context, req core.SwapRequest) core.SwapResult {
	dialect := s.dialect.transactions()
	if s.failsFast.Load() == nil {
		rows, err := query(ctx, s, statement{template: dialect.canFailFast}, ignoreRow)
		if err != nil {
			return core.SwapResult{Err: err}
		}
		s.failsFast.Store(new(len(rows) > 0))
	}
	if *s.failsFast.Load() {
		written, err := s.exec(ctx, statement{template: dialect.insertClaim, args: s.recordArgs(req), noRetry: true})
		if written > 0 || err != nil && classify(err) != conflicted {
			return core.SwapResult{Swapped: err == nil, Err: err}
		}
	}
	return s.swapFrom(ctx, req, "")
}

// locked reports whether a transaction has locked the key's record.
func (s *session) locked(ctx context.Context, key string) (bool, error) {
	for tries := 1; ; tries++ {
		_, err := query(ctx, s, statement{template: probeRecord, args: s.row(key), noRetry: true}, ignoreRow)
		if classify(err) != conflicted {
			return false, err
		}
		if tries == probes {
			return true, nil
		}
		if err := sleep(ctx, probePause); err != nil {
			return false, err
		}
	}
}

func ignoreRow(*sql.Rows, *struct{}) error { return nil }

func (s *session) KeepAlive(ctx context.Context, attempts []string) error {
	// Statements that lock rows in one order do not deadlock.
	for part := range slices.Chunk(slices.Sorted(slices.Values(attempts)), batchSize) {
		rows := make([]args, len(part))
		for i, attempt := range part {
			rows[i] = args{"attempt": []byte(attempt)}
		}
		values := args{"none": []byte{}, "lease": s.lease, "batch": batch{`$attempt AS attempt`, rows}}
		if _, err := s.exec(ctx, statement{template: s.dialect.transactions().keepAlive, args: values, unlimited: true}); err != nil {
			return err
		}
	}
	return nil
}

func (s *session) Alive(ctx context.Context, attempt string) (bool, error) {
	rows, err := query(ctx, s, statement{template: readAlive, args: args{"namespace": []byte{}, "name": []byte(attempt)}}, ignoreRow)
	return len(rows) > 0, err
}

func (s *session) Evict(ctx context.Context, attempt string) error {
	_, err := s.exec(ctx, statement{template: s.dialect.transactions().evict, args: labelArgs(attempt)})
	switch classify(err) {
	case noThread:
		return nil
	case notOwner, forbidden:
		return fmt.Errorf("sqllease: the database user may not end another process's connection (error %s): let all processes connect as one user (%w)",
			errorCode(err), errors.ErrUnsupported)
	default:
		return err
	}
}
