package sqllease

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"

	"github.com/tierlock/tierlock/core"
)

// The numbers in these statements are the offsets and widths of semaphore.go.
const (
	// Parts of storing a ticket. $queue is the row's column, and $head the ticket's new
	// entry up to its deadline. Fields are digits of one width, so they compare as text.
	permitAt       = `POSITION(SUBSTRING($head FROM 1 FOR 33) IN $queue)`
	oldPermitEntry = `SUBSTRING($queue FROM ` + permitAt + ` FOR 105)`
	newPermitEntry = `$head, GREATEST(SUBSTRING($queue FROM ` + permitAt + ` + 88 FOR 16), ` + deadline + `), ';'`
	storedPermits  = `CASE
		WHEN ` + permitAt + ` = 0 THEN CONCAT($queue, $head, ` + deadline + `, ';')
		WHEN SUBSTRING($queue FROM ` + permitAt + ` + 34 FOR 20) > SUBSTRING($head FROM 35 FOR 20) THEN $queue
		WHEN SUBSTRING($queue FROM ` + permitAt + ` + 55 FOR 20) < SUBSTRING($head FROM 56 FOR 20)
			THEN CONCAT(REPLACE($queue, ` + oldPermitEntry + `, ''), ` + newPermitEntry + `)
		ELSE REPLACE($queue, ` + oldPermitEntry + `, CONCAT(` + newPermitEntry + `)) END`
	samePermits = `SUBSTRING($queue FROM ` + permitAt + ` + 55 FOR 32) = SUBSTRING($head FROM 56 FOR 32)`

	// Part of a dialect's wantPermits.
	insertSemaphore = `INSERT INTO $locks (namespace, name, format, queue, epoch, trace, moved_at, expires_at)
		VALUES ($namespace, $name, ` + format + `, CONCAT($head, ` + deadline + `, ';'), 0, $trace, $now, $now + $ttl)`

	// Parts of a dialect's holdPermits, where l is a row and v a request.
	holderColumns = `$name AS name, $head AS head, $taken AS taken, $trace AS trace`
	holderTrace   = `CASE WHEN v.trace <> '' THEN v.trace ELSE l.trace END`
	holderMovedAt = `CASE WHEN ` + samePermits + ` THEN l.moved_at ELSE $now END`
	holderIsThere = `l.format = ` + format + ` AND ` + permitAt + ` > 0
		AND SUBSTRING($queue FROM ` + permitAt + ` + 55 FOR 20) >= v.taken`

	removePermits = `UPDATE $locks SET queue = REPLACE(queue, SUBSTRING(queue FROM POSITION($ticket IN queue) FOR 105), ''),
			trace = CASE WHEN $trace <> '' THEN $trace ELSE trace END, moved_at = $now
		WHERE ` + thisRow + ` AND format = ` + format + ` AND POSITION($ticket IN queue) > 0`
)

var _ core.PermitSession = (*session)(nil)

// A permitCall is a request on its way through SetPermits.
type permitCall struct {
	core.PermitRequest
	result *core.PermitResult
	ticket string
	name   []byte         // of the row
	done   bool           // result is final
	last   permitSighting // zero unless it is a lone call for a ticket that has waited
}

// A permitSighting is a waiting ticket as it was last seen.
type permitSighting struct {
	sighting
	state permitState
}

func (c *permitCall) state() permitState { return permitState{c.Turn, c.Held, c.Wanted} }
func (c *permitCall) row() args          { return args{"namespace": []byte{}, "name": c.name} }

func (c *permitCall) fail(err error) {
	if err != nil {
		*c.result, c.done = core.PermitResult{Err: err}, true
	}
}

func (s *session) SetPermits(ctx context.Context, reqs []core.PermitRequest) []core.PermitResult {
	results, calls := make([]core.PermitResult, len(reqs)), make([]*permitCall, len(reqs))
	for i, req := range reqs {
		calls[i] = &permitCall{
			PermitRequest: req, result: &results[i],
			ticket: s.ticket(req.Ticket), name: semaphoreName(s.settings.Namespace, req.Ticket.Key),
		}
	}
	// Holders come first, since their leases are running out. A lone waiter's poll is
	// often just a read.
	if len(calls) == 1 {
		s.poll(ctx, calls[0])
	}
	s.storeHolders(ctx, calls)
	var wg sync.WaitGroup
	for _, c := range calls {
		if !c.done && (c.Held == 0 || c.Wanted > 0) {
			wg.Go(func() { c.fail(s.finishPermits(ctx, c)) })
		}
	}
	wg.Wait()
	return results
}

// poll answers a call by reading, if the ticket is stored as the call would store it,
// and has a lease left.
func (s *session) poll(ctx context.Context, c *permitCall) {
	last, _ := s.waiting.LoadAndDelete(c.Ticket)
	if c.last, _ = last.(permitSighting); c.last.state != c.state() {
		return
	}
	sem, err := s.readSemaphore(ctx, c)
	if err != nil {
		c.fail(err)
	} else if i := sem.find(c.ticket); i >= 0 && sem.entries[i].permitState == c.state() && sem.entries[i].deadline >= sem.now+s.lease {
		s.answer(c, sem, i)
	}
}

// storeHolders stores the tickets that hold permits, many to a statement.
func (s *session) storeHolders(ctx context.Context, calls []*permitCall) {
	var holders []*permitCall
	for _, c := range calls {
		if c.done {
			continue
		}
		if s.waiting.Delete(c.Ticket); c.Held > 0 {
			holders = append(holders, c)
		}
	}
	if len(holders) == 0 {
		return
	}
	// Any of these may be a renewal, so one call at a time does not wait for a slot.
	unlimited := s.storingHolders.CompareAndSwap(false, true)
	if unlimited {
		defer s.storingHolders.Store(false)
	}
	s.inBatches(ctx, len(holders),
		func(i int) string { return string(holders[i].name) },
		func(indexes []int) statement {
			rows := make([]args, len(indexes))
			for n, i := range indexes {
				c := holders[i]
				rows[n] = args{"name": c.name, "head": permitHead(c.ticket, c.PermitRequest), "taken": fmt.Sprintf("%020d", c.Taken), "trace": c.Trace}
			}
			return statement{template: s.dialect.holdPermits, unlimited: unlimited, args: args{
				"namespace": []byte{}, "ttl": s.ttl, "batch": batch{holderColumns, rows},
				"queue": fragment("l.queue"), "head": fragment("v.head"),
			}}
		},
		func(i int, err error) {
			if err == nil {
				err = core.ErrLost
			}
			holders[i].fail(err)
		})
}

// finishPermits stores or removes a ticket that holds nothing, and counts the permits
// that are ahead of one that wants some.
func (s *session) finishPermits(ctx context.Context, c *permitCall) error {
	values := c.row()
	values["trace"] = c.Trace
	if c.Held+c.Wanted == 0 {
		values["ticket"] = c.ticket
		removed, err := s.exec(ctx, statement{template: removePermits, args: values})
		if err == nil && removed == 0 {
			return core.ErrLost
		}
		return err
	}
	values["head"], values["queue"] = permitHead(c.ticket, c.PermitRequest), fragment("$locks.queue")
	values["ttl"] = s.waiterTTL(c.last.turns)
	// The Locker may have removed the ticket before this statement added it.
	onLateResult := func() { s.settings.Notify(core.Notice{Ticket: c.Ticket, Permits: true}) }
	for {
		if c.Held == 0 {
			if _, err := s.exec(ctx, statement{template: s.dialect.wantPermits, args: values, onLateResult: onLateResult}); err != nil {
				return err
			}
		}
		sem, err := s.readSemaphore(ctx, c)
		if err != nil {
			return err
		}
		if i := sem.find(c.ticket); i >= 0 {
			s.answer(c, sem, i)
			return nil
		}
		if c.Held > 0 {
			return core.ErrLost
		}
	}
}

// answer gives c the count for its ticket, which is at place i.
func (s *session) answer(c *permitCall, sem *semaphore, i int) {
	*c.result, c.done = sem.count(i, c.PermitRequest), true
	seen := sighting{turnsToWait(c.result.Ahead, c.Limit), sem.now}
	c.result.AskWithin = max(c.result.AskWithin, seen.pauseAfter(c.last.sighting))
	s.waiting.Store(c.Ticket, permitSighting{seen, c.state()})
}

// readSemaphore returns the row of a call's semaphore, after cutting out what has expired.
func (s *session) readSemaphore(ctx context.Context, c *permitCall) (*semaphore, error) {
	for {
		sem, err := s.querySemaphore(ctx, c.name)
		if err != nil {
			return nil, err
		}
		expired := sem.expired()
		if expired == "" {
			return sem, nil
		}
		values := c.row()
		values["expired"] = expired
		if _, err := s.exec(ctx, statement{template: deleteEntries, args: values}); err != nil {
			return nil, err
		}
	}
}

// querySemaphore returns the row with this name as it is.
func (s *session) querySemaphore(ctx context.Context, name []byte) (*semaphore, error) {
	type row struct {
		semaphore
		format, text string
	}
	rows, err := query(ctx, s, statement{template: readLock, args: args{"namespace": []byte{}, "name": name}}, func(rows *sql.Rows, r *row) error {
		return rows.Scan(&r.format, &r.text, new(int64), &r.trace, &r.movedAt, &r.now)
	})
	if err != nil || len(rows) == 0 {
		return &semaphore{}, err
	}
	r := &rows[0]
	if r.format != format {
		return nil, unknownFormat(s.tables.locks, r.format)
	}
	if r.entries, err = parsePermitEntries(r.text); err != nil {
		return nil, fmt.Errorf("sqllease: the row %s of %s is damaged: %w: delete it once nobody holds its permits (%w)",
			name, s.tables.locks, err, errors.ErrUnsupported)
	}
	return &r.semaphore, nil
}
