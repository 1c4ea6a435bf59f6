package sqllease

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tierlock/tierlock/core"
)

// Parts of a dialect's renew, where l is a row and v a request.
const (
	renewalColumns = `$name AS name, $ticket AS ticket, $epoch AS epoch`

	renewalAt   = `POSITION($ticket IN l.queue)`
	oldDeadline = `SUBSTRING(l.queue FROM ` + renewalAt + ` + 53 FOR 16)`
	renewable   = `l.format = ` + format + ` AND ` + renewalAt + ` > 0
		AND SUBSTRING(l.queue FROM ` + renewalAt + ` + 36 FOR 16) = $epoch
		AND ` + oldDeadline + ` > LPAD(CONCAT($now), 16, '0')`
	// A statement that was held up must not undo a later one: hence GREATEST.
	renewedQueue = `REPLACE(l.queue, SUBSTRING(l.queue FROM ` + renewalAt + ` FOR 69),
		CONCAT(SUBSTRING(l.queue FROM ` + renewalAt + ` FOR 53), GREATEST(` + oldDeadline + `, ` + deadline + `)))`
	// MySQL counts only the rows that changed, so this always changes.
	renewedExpiry = `GREATEST(l.expires_at + 1, $now + $ttl)`

	// renewOne joins nothing. For a join, MariaDB puts the new queue in a temporary
	// table while it has the row locked, which holds up the others who wait for that row.
	renewOne = `UPDATE $locks l SET queue = ` + renewedQueue + `, expires_at = ` + renewedExpiry + ` WHERE ` + thisRow + ` AND ` + renewable
)

// batchSize is the most rows that one statement names.
const batchSize = 128

func (s *session) Renew(ctx context.Context, reqs []core.RenewRequest) []error {
	errs := make([]error, len(reqs))
	s.inBatches(ctx, len(reqs),
		func(i int) string { return reqs[i].Ticket.Key },
		func(batch []int) statement {
			rows := make([]args, len(batch))
			for n, i := range batch {
				rows[n] = s.renewal(reqs[i])
			}
			st := s.renewStatement(rows, s.ttl)
			st.unlimited = true
			return st
		},
		func(i int, err error) {
			if errs[i] = err; err == nil {
				errs[i] = core.ErrLost
			}
		})
	return errs
}

func (s *session) renewal(req core.RenewRequest) args {
	return args{"name": []byte(req.Ticket.Key), "ticket": s.ticket(req.Ticket), "epoch": fmt.Sprintf("%016d", req.Epoch)}
}

func (s *session) renewStatement(rows []args, ttl int64) statement {
	values := args{"namespace": s.namespace, "ttl": ttl}
	if len(rows) == 1 {
		maps.Copy(values, rows[0])
		return statement{template: renewOne, args: values}
	}
	values["batch"], values["ticket"], values["epoch"] = batch{renewalColumns, rows}, fragment("v.ticket"), fragment("v.epoch")
	return statement{template: s.dialect.renew, args: values}
}

// inBatches carries out requests 0 to n-1, each of which changes its key's row or
// nothing, and is safe to repeat. It calls failed for each that met an error, and
// with a nil error for each that changed nothing.
//
// MySQL tells only how many rows a statement changed, so a batch that changed
// some but not all is run again in halves. So is one whose error may be about
// one row, which keeps a busy or bad row from costing the others their answers.
func (s *session) inBatches(ctx context.Context, n int, key func(int) string, build func([]int) statement, failed func(int, error)) {
	var try func(batch []int)
	try = func(batch []int) {
		st := build(batch)
		st.noRetry = len(batch) > 1
		changed, err := s.exec(ctx, st)
		switch {
		case err == nil && changed >= int64(len(batch)):
		case len(batch) > 1 && (changed > 0 || classify(err).aboutOneRow()):
			try(batch[:len(batch)/2])
			try(batch[len(batch)/2:])
		default:
			for _, i := range batch {
				failed(i, err)
			}
		}
	}

	// Processes that lock rows in one order seldom deadlock.
	order := make([]int, n)
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(a, b int) int { return strings.Compare(key(a), key(b)) })
	for batch := range slices.Chunk(order, batchSize) {
		try(batch)
	}
}
