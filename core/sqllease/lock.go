package sqllease

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/tierlock/tierlock/core"
)

// The numbers in these statements are the offsets and widths of queue.go.
const (
	thisRow  = `namespace = $namespace AND name = $name`
	deadline = `LPAD(CONCAT($now + $ttl), 16, '0')`

	lockColumns = `format, queue, epoch, trace, moved_at, $now`
	readLock    = `SELECT ` + lockColumns + ` FROM $locks WHERE ` + thisRow

	// Parts of a dialect's enqueue. A shared ticket leaves the row's epoch as it
	// is: $exclusive is 1 or 0.
	insertLock = `INSERT INTO $locks (namespace, name, format, queue, epoch, trace, moved_at, expires_at)
		VALUES ($namespace, $name, ` + format + `,
			CONCAT($ticket, $mark, LPAD(CONCAT($now), 16, '0'), ' ', ` + deadline + `, ';'),
			$now * $exclusive, $trace, $now, $now + $ttl)`
	admits = `($locks.format = ` + format + `
		AND POSITION($ticket IN $locks.queue) = 0 AND POSITION($blocker IN $locks.queue) = 0)`
	nextEntry = `$ticket, $mark, LPAD(CONCAT(GREATEST($locks.epoch + 1, $now)), 16, '0'), ' ', ` + deadline + `, ';'`
	nextEpoch = `GREATEST($locks.epoch + $exclusive, $now * $exclusive)`

	// Parts of releasing the ticket $old.
	oldAt         = `POSITION($old IN queue)`
	withoutOld    = `REPLACE(queue, SUBSTRING(queue FROM ` + oldAt + ` FOR 70), '')`
	recordRelease = `trace = CASE WHEN ` + oldAt + ` = 1 AND $oldTrace <> '' THEN $oldTrace ELSE trace END,
		moved_at = CASE WHEN ` + oldAt + ` = 1 THEN $now ELSE moved_at END`
	oldIsLive = thisRow + ` AND format = ` + format + ` AND ` + oldAt + ` > 0
		AND SUBSTRING(queue FROM ` + oldAt + ` + 53 FOR 16) > LPAD(CONCAT($now), 16, '0')`

	release = `UPDATE $locks SET ` + recordRelease + `, queue = ` + withoutOld + ` WHERE ` + oldIsLive

	requeue = `UPDATE $locks SET ` + recordRelease + `,
			queue = CONCAT(` + withoutOld + `, ` + nextEntry + `),
			epoch = ` + nextEpoch + `,
			expires_at = GREATEST(expires_at, $now + $ttl)
		WHERE ` + oldIsLive + ` AND POSITION($ticket IN queue) = 0`

	deleteEntries = `UPDATE $locks SET moved_at = CASE WHEN POSITION($expired IN queue) = 1 THEN $now ELSE moved_at END,
			queue = REPLACE(queue, $expired, '')
		WHERE ` + thisRow + ` AND format = ` + format + ` AND POSITION($expired IN queue) > 0`
)

// An acquireCall is an AcquireRequest and its mode.
type acquireCall struct {
	core.AcquireRequest
	shared bool
	last   sighting // zero unless the ticket has waited
}

func (s *session) Acquire(ctx context.Context, req core.AcquireRequest) (core.AcquireResult, error) {
	return s.acquire(ctx, acquireCall{AcquireRequest: req})
}

func (s *session) AcquireShared(ctx context.Context, req core.AcquireRequest) (core.AcquireResult, error) {
	return s.acquire(ctx, acquireCall{AcquireRequest: req, shared: true})
}

func (s *session) acquire(ctx context.Context, a acquireCall) (core.AcquireResult, error) {
	var q *queue
	var err error
	if last, waiting := s.waiting.LoadAndDelete(a.Ticket.ID); waiting {
		a.last, _ = last.(sighting)
		q, err = s.read(ctx, a.Ticket.Key)
	} else {
		q, err = s.enqueue(ctx, a)
	}
	if err != nil {
		return core.AcquireResult{}, err
	}
	return s.finishAcquire(ctx, a, q)
}

// finishAcquire answers a call from q, after making any writes that the answer needs.
// Usually there are none.
func (s *session) finishAcquire(ctx context.Context, a acquireCall, q *queue) (core.AcquireResult, error) {
	for {
		var err error
		if q, err = s.removeExpired(ctx, a.Ticket.Key, q); err != nil {
			return core.AcquireResult{}, err
		}
		i := q.find(s.ticket(a.Ticket))
		if i < 0 {
			if !a.Queue && q.grantsAhead(len(q.entries), a.shared) > 0 {
				return core.AcquireResult{Trace: q.trace}, nil
			}
			if q, err = s.enqueue(ctx, a); err != nil {
				return core.AcquireResult{}, err
			}
			continue
		}

		result := q.acquireResult(i, a.Trace)
		if !result.Granted && !a.Queue {
			if err := s.Release(ctx, core.ReleaseRequest{Ticket: a.Ticket}); err != nil && !errors.Is(err, core.ErrLost) {
				return core.AcquireResult{}, err
			}
			return core.AcquireResult{Trace: q.trace}, nil
		}
		seen := sighting{q.grantsAhead(i, a.shared), q.now}
		if own := q.entries[i]; own.deadline < q.now+s.lease {
			renewal := s.renewal(core.RenewRequest{Ticket: a.Ticket, Epoch: own.epoch})
			renewed, err := s.exec(ctx, s.renewStatement([]args{renewal}, s.waiterTTL(seen.turns)))
			if err != nil {
				return core.AcquireResult{}, err
			}
			if renewed == 0 {
				if q, err = s.read(ctx, a.Ticket.Key); err != nil {
					return core.AcquireResult{}, err
				}
				continue
			}
		}
		if !result.Granted {
			result.AskWithin = max(result.AskWithin, seen.pauseAfter(a.last))
			s.waiting.Store(a.Ticket.ID, seen)
		}
		return result, nil
	}
}

func (s *session) Release(ctx context.Context, req core.ReleaseRequest) error {
	s.waiting.Delete(req.Ticket.ID)
	released, err := s.exec(ctx, statement{template: release, args: s.withRelease(s.row(req.Ticket.Key), req)})
	if err == nil && released == 0 {
		return core.ErrLost
	}
	return err
}

func (s *session) Yield(ctx context.Context, req core.YieldRequest) (core.YieldResult, error) {
	a := acquireCall{AcquireRequest: req.Acquire, shared: req.Shared}
	if a.Queue {
		st := s.enqueueStatement(requeue, a)
		s.withRelease(st.args, req.Release)
		q, changed, err := s.change(ctx, a.Ticket.Key, st)
		if err != nil {
			return core.YieldResult{}, err
		}
		if changed {
			result, err := s.finishAcquire(ctx, a, q)
			return core.YieldResult{Acquire: result}, err
		}
	}
	err := s.Release(ctx, req.Release)
	lost := errors.Is(err, core.ErrLost)
	if err != nil && !lost {
		return core.YieldResult{}, err
	}
	result, err := s.acquire(ctx, a)
	return core.YieldResult{Lost: lost, Acquire: result}, err
}

// enqueue appends a ticket unless it is there, or is blocked and may not queue.
func (s *session) enqueue(ctx context.Context, a acquireCall) (*queue, error) {
	q, _, err := s.change(ctx, a.Ticket.Key, s.enqueueStatement(s.dialect.enqueue, a))
	return q, err
}

// enqueueStatement fills in a template that adds a ticket to its queue.
func (s *session) enqueueStatement(template string, a acquireCall) statement {
	values := s.row(a.Ticket.Key)
	values["ticket"], values["trace"], values["ttl"] = s.ticket(a.Ticket), a.Trace, s.ttl
	// The blocker is text that the queue must not contain.
	values["mark"], values["exclusive"], values["blocker"] = exclusiveMark, int64(1), entryEnd
	if a.shared {
		values["mark"], values["exclusive"], values["blocker"] = sharedMark, int64(0), exclusiveMark
	}
	if a.Queue {
		values["blocker"] = values["ticket"]
	}
	// The Locker may have released the ticket before this statement added it.
	onLateResult := func() { s.settings.Notify(core.Notice{Ticket: a.Ticket}) }
	return statement{template: template, args: values, onLateResult: onLateResult}
}

func (s *session) withRelease(values args, req core.ReleaseRequest) args {
	values["old"], values["oldTrace"] = s.ticket(req.Ticket), req.Trace
	return values
}

// removeExpired cuts the expired entries out of a key's row, which was last seen as q.
func (s *session) removeExpired(ctx context.Context, key string, q *queue) (*queue, error) {
	for expired := q.expired(); expired != ""; expired = q.expired() {
		values := s.row(key)
		values["expired"] = expired
		var err error
		if q, _, err = s.change(ctx, key, statement{template: deleteEntries, args: values}); err != nil {
			return nil, err
		}
	}
	return q, nil
}

// change runs a write on a key's row, and returns the row as it was afterwards.
func (s *session) change(ctx context.Context, key string, st statement) (q *queue, changed bool, err error) {
	if s.dialect.returning {
		st.template += ` RETURNING ` + lockColumns
		if q, changed, err = s.queryLock(ctx, st); changed || err != nil {
			s.wrote.CompareAndSwap(false, changed)
			return q, changed, err
		}
	} else {
		n, err := s.exec(ctx, st)
		if err != nil {
			return nil, false, err
		}
		changed = n > 0
	}
	q, err = s.read(ctx, key)
	return q, changed, err
}

func (s *session) read(ctx context.Context, key string) (*queue, error) {
	q, _, err := s.queryLock(ctx, statement{template: readLock, args: s.row(key)})
	return q, err
}

func (s *session) queryLock(ctx context.Context, st statement) (q *queue, found bool, err error) {
	type row struct {
		queue
		format, text string
	}
	rows, err := query(ctx, s, st, func(rows *sql.Rows, r *row) error {
		return rows.Scan(&r.format, &r.text, &r.epoch, &r.trace, &r.movedAt, &r.now)
	})
	if err != nil || len(rows) == 0 {
		return &queue{}, false, err
	}
	r := &rows[0]
	if r.format != format {
		return nil, false, unknownFormat(s.tables.locks, r.format)
	}
	if r.entries, err = parseEntries(r.text); err != nil {
		return nil, false, fmt.Errorf("sqllease: a row of %s is damaged: %w: delete it once nobody holds its key (%w)",
			s.tables.locks, err, errors.ErrUnsupported)
	}
	return &r.queue, true, nil
}

// row returns the values for thisRow.
func (s *session) row(key string) args {
	return args{"namespace": s.namespace, "name": []byte(key)}
}

func (s *session) ticket(t core.Ticket) string { return ticketName(s.settings.ID, t.ID) }
