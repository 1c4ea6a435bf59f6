package sqllease

import (
	"bytes"
	"context"
	"crypto/sha256"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/tierlock/tierlock/core"
)

// Records are compared by the SHA-256 of their data, so a large one crosses the
// network once.
const (
	recordColumns = `$records (namespace, name, format, data, digest, live_until, expires_at)`
	recordRow     = `$namespace, $name, ` + format + `, $data, $digest, $now + $live, $now + $keep`
	recordValues  = recordColumns + ` VALUES (` + recordRow + `)`
	recordChanges = `data = $data, digest = $digest, live_until = $now + $live, expires_at = $now + $keep`

	replaceRecord = `UPDATE $records SET ` + recordChanges + `
		WHERE ` + thisRow + ` AND format = ` + format + ` AND (digest = $old OR digest = $digest OR expires_at <= $now)`

	readRecord = `SELECT format, data, digest, live_until - $now, expires_at - $now FROM $records WHERE ` + thisRow

	// Parts of a dialect's touchRecords, where l is a row and v a request.
	touchColumns = `$name AS name, $digest AS digest, $live AS live, $keep AS keep`
	touchable    = `l.format = ` + format + ` AND l.digest = v.digest`
)

const (
	// swapWorkers is how many records one call writes at once.
	swapWorkers = 4
	// statementRoom is more than a statement needs besides a record's data.
	statementRoom = 8 << 10
)

func (s *session) Swap(ctx context.Context, reqs []core.SwapRequest) []core.SwapResult {
	results := make([]core.SwapResult, len(reqs))

	// Requests that only prolong a record go first, in batches. Those that
	// then find another record, or none, join the rest.
	var touches []int
	rest := make(chan int, len(reqs))
	for i, req := range reqs {
		if bytes.Equal(req.Old, req.New) {
			touches = append(touches, i)
			results[i].Swapped = true
		} else {
			rest <- i
		}
	}
	s.inBatches(ctx, len(touches),
		func(t int) string { return reqs[touches[t]].Key },
		func(part []int) statement {
			rows := make([]args, len(part))
			for n, t := range part {
				rows[n] = s.recordArgs(reqs[touches[t]])
			}
			return statement{template: s.dialect.touchRecords, args: args{"namespace": s.namespace, "batch": batch{touchColumns, rows}}, unlimited: true}
		},
		func(t int, err error) {
			if results[touches[t]] = (core.SwapResult{Err: err}); err == nil {
				rest <- touches[t]
			}
		})
	close(rest)

	var workers sync.WaitGroup
	for range min(len(rest), swapWorkers) {
		workers.Go(func() {
			for i := range rest {
				results[i] = s.swap(ctx, reqs[i])
			}
		})
	}
	workers.Wait()
	return results
}

func (s *session) swap(ctx context.Context, req core.SwapRequest) core.SwapResult {
	if len(req.Old) > 0 {
		return s.swapFrom(ctx, req, replaceRecord)
	}
	return s.swapFrom(ctx, req, s.dialect.insertRecord)
}

// swapFrom is swap that begins with the given write or, if that is empty, with a read.
func (s *session) swapFrom(ctx context.Context, req core.SwapRequest, write string) core.SwapResult {
	limit, err := s.checkServer(ctx)
	if err == nil {
		err = fits(req.New, limit)
	}
	if err != nil {
		return core.SwapResult{Err: err}
	}

	values := s.recordArgs(req)
	for {
		if write != "" {
			if written, err := s.exec(ctx, statement{template: write, args: values}); written > 0 || err != nil {
				return core.SwapResult{Swapped: err == nil, Err: err}
			}
		}
		found, err := s.readRecord(ctx, req.Key)
		switch {
		case err != nil:
			return core.SwapResult{Err: err}
		case found == nil:
			write = s.dialect.insertRecord
		case !found.Found, len(found.Data) > 0 && (bytes.Equal(found.Data, req.Old) || bytes.Equal(found.Data, req.New)):
			write = replaceRecord
		default:
			return core.SwapResult{Data: found.Data, Live: found.Live, Keep: found.Keep}
		}
	}
}

// readRecord returns nil if key has no row. A row that has expired is not Found, and one
// that is damaged has no Data.
func (s *session) readRecord(ctx context.Context, key string) (*core.PeekResult, error) {
	readAt := time.Now()
	found, err := query(ctx, s, statement{template: readRecord, args: s.row(key)}, func(rows *sql.Rows, r *record) error {
		return rows.Scan(&r.format, &r.data, &r.digest, &r.live, &r.keep)
	})
	if err != nil || len(found) == 0 {
		return nil, err
	}
	r := found[0]
	switch {
	case r.format != format:
		return nil, fmt.Errorf("%w: %w", core.ErrOutcomeUnknown, unknownFormat(s.tables.records, r.format))
	case r.keep <= 0:
		return &core.PeekResult{}, nil
	case !bytes.Equal(digest(r.data), r.digest):
		r.data = nil
	}
	return &core.PeekResult{Found: true, Data: r.data, Live: r.live > 0, Keep: max(micros(r.keep-1)-time.Since(readAt), 0)}, nil
}

// fits returns an error unless a statement of limit bytes has room for data.
func fits(data []byte, limit int64) error {
	if int64(len(data))+statementRoom > limit {
		return fmt.Errorf("sqllease: a record of %d bytes does not fit in a statement of %d: store less or, on MySQL, raise max_allowed_packet (%w)",
			len(data), limit, errors.ErrUnsupported)
	}
	return nil
}

type record struct {
	format       string
	data, digest []byte
	live, keep   int64 // microseconds left
}

func (s *session) recordArgs(req core.SwapRequest) args {
	values := s.row(req.Key)
	values["data"], values["digest"], values["old"] = blob(req.New), digest(req.New), digest(req.Old)
	values["keep"], values["live"] = ceilMicros(req.Keep), notLive
	if req.Live {
		values["live"] = s.lease
	}
	return values
}

// notLive puts live_until a day back rather than at the present, which a reader
// whose statement began a moment earlier would take for the future.
const notLive = int64(-24 * time.Hour / time.Microsecond)

func digest(data []byte) []byte {
	sum := sha256.Sum256(data)
	return sum[:]
}
