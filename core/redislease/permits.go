package redislease

import (
	"context"
	"strconv"
	"time"

	"github.com/tierlock/tierlock/core"
)

var _ core.PermitSession = (*session)(nil)

func (s *session) SetPermits(ctx context.Context, reqs []core.PermitRequest) []core.PermitResult {
	ops := make([]op, len(reqs))
	for i, req := range reqs {
		ops[i] = s.newOp(permitsKind, req.Ticket.Key, verbPermits, ticketName(s.id, req.Ticket.ID), permitFields(req), req.Trace)
		if req.Held+req.Wanted > 0 {
			ops[i].ticket = req.Ticket
		}
	}
	s.batcher.doAll(ctx, ops)
	results := make([]core.PermitResult, len(reqs))
	for i, req := range reqs {
		switch a := &ops[i].answer; {
		case a.err != nil:
			results[i].Err = a.err
		case a.status == statusGone && (req.Held > 0 || !ops[i].mayHaveRun):
			results[i].Err = core.ErrLost
		case req.Wanted > 0:
			ahead := int(a.number)
			results[i] = core.PermitResult{Ahead: ahead, AskWithin: time.Duration(a.millis) * time.Millisecond, Trace: a.text}
			if ahead+req.Held+req.Wanted > req.Limit { // a session that never waits needs no subscription
				results[i].Notifies = s.notifies(ops[i].bucket)
			}
		}
	}
	return results
}

// permitFields is the part of a semaphore's ticket that its session sets, and then the turn
// that it must have had. See lua/permits.lua.
func permitFields(req core.PermitRequest) string {
	b := strconv.AppendUint(make([]byte, 0, 64), req.Version, 10)
	b = strconv.AppendUint(append(b, ','), req.Turn, 10)
	for _, n := range [...]int{req.Held, req.Wanted, req.Limit} {
		b = strconv.AppendInt(append(b, ','), int64(n), 10)
	}
	return string(strconv.AppendUint(append(b, ' '), req.Taken, 10))
}
