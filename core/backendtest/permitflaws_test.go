package backendtest

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tierlock/tierlock/core"
)

// A setFunc carries out one request of SetPermits.
type setFunc func(core.PermitRequest) core.PermitResult

var permitFlaws = []flaw{
	{
		name:     "counts no permits",
		caughtBy: []string{"PermitCounts", "PermitCountsAtRandom", "PermitsInARace", "PermitBatch", "LockerLimit", "LockerLimitUnderLoad", "LockerMixedLimits", "LockerPermitLoss"},
		session:  afterSet(func(_ core.PermitRequest, res *core.PermitResult) { res.Ahead = 0 }),
	},
	{
		name:     "cuts a count off at the limit",
		caughtBy: []string{"PermitCountsFarBack"},
		session:  afterSet(func(req core.PermitRequest, res *core.PermitResult) { res.Ahead = min(res.Ahead, req.Limit) }),
	},
	{
		name:     "overlooks what later tickets hold",
		caughtBy: []string{"PermitCounts", "PermitCountsAtRandom", "PermitsOnTheMove"},
		session:  beforeSet(func(req *core.PermitRequest) { req.Held, req.Wanted = 0, req.Held+req.Wanted }),
	},
	{
		name:     "leaves a ticket in its place for a new turn",
		caughtBy: []string{"PermitCounts", "PermitCountsAtRandom"},
		session:  beforeSet(func(req *core.PermitRequest) { req.Turn = 1 }),
	},
	{
		name:     "takes each request for a new turn",
		caughtBy: []string{"PermitCounts", "PermitVersions"},
		session: func(s *flawed, good complete) {
			var turn atomic.Uint64
			beforeSet(func(req *core.PermitRequest) { req.Turn = turn.Add(1) })(s, good)
		},
	},
	{
		name:     "counts too few permits in a notice",
		caughtBy: []string{"PermitNotices"},
		settings: func(s *core.Settings) {
			notify := s.Notify
			s.Notify = func(n core.Notice) { n.Ahead = 0; notify(n) }
		},
	},
	{
		name:     "rounds versions",
		caughtBy: []string{"PermitVersions"},
		session:  beforeSet(func(req *core.PermitRequest) { req.Version = uint64(float64(req.Version)) }),
	},
	{
		name:     "ignores the case of a semaphore's key",
		caughtBy: []string{"PermitKeys"},
		session:  beforeSet(func(req *core.PermitRequest) { req.Ticket.Key = strings.ToLower(req.Ticket.Key) }),
	},
	{
		name:     "brings back a lost ticket",
		caughtBy: []string{"PermitVersions", "PermitBatch", "PermitExpiry"},
		session: aroundSet(func(set setFunc, req core.PermitRequest) core.PermitResult {
			if res := set(req); !errors.Is(res.Err, core.ErrLost) {
				return res
			}
			return setAnew(set, req)
		}),
	},
	{
		name:     "moves a ticket in two steps",
		caughtBy: []string{"PermitsOnTheMove"},
		session: aroundSet(func(set setFunc, req core.PermitRequest) core.PermitResult {
			if req.Turn == 1 {
				return set(req)
			}
			set(core.PermitRequest{Ticket: req.Ticket})
			time.Sleep(time.Millisecond)
			return setAnew(set, req)
		}),
	},
	{
		name:     "counts before it stores",
		caughtBy: []string{"PermitsInARace"},
		session: aroundSet(func(set setFunc, req core.PermitRequest) core.PermitResult {
			res := set(req)
			set(core.PermitRequest{Ticket: req.Ticket})
			time.Sleep(time.Millisecond)
			set(req)
			return res
		}),
	},
	{
		name:     "keeps a semaphore in the queue of the lock",
		caughtBy: []string{"PermitsApartFromLocks", "LockerPermitsApartFromLocks"},
		session: func(s *flawed, good complete) {
			beforeSet(func(req *core.PermitRequest) {
				_, _ = good.Acquire(context.Background(), core.AcquireRequest{Ticket: req.Ticket, Queue: true})
			})(s, good)
		},
	},
}

// setAnew stores a ticket that is not there, even if it holds permits.
func setAnew(set setFunc, req core.PermitRequest) core.PermitResult {
	first := req
	first.Held, first.Wanted = 0, req.Held+req.Wanted
	set(first)
	return set(req)
}

func aroundSet(around func(setFunc, core.PermitRequest) core.PermitResult) func(*flawed, complete) {
	return func(s *flawed, good complete) {
		s.setPermits = func(ctx context.Context, reqs []core.PermitRequest) (results []core.PermitResult) {
			set := func(req core.PermitRequest) core.PermitResult {
				return good.SetPermits(ctx, []core.PermitRequest{req})[0]
			}
			for _, req := range reqs {
				results = append(results, around(set, req))
			}
			return results
		}
	}
}

func beforeSet(change func(*core.PermitRequest)) func(*flawed, complete) {
	return aroundSet(func(set setFunc, req core.PermitRequest) core.PermitResult {
		change(&req)
		return set(req)
	})
}

func afterSet(change func(core.PermitRequest, *core.PermitResult)) func(*flawed, complete) {
	return aroundSet(func(set setFunc, req core.PermitRequest) core.PermitResult {
		res := set(req)
		change(req, &res)
		return res
	})
}
