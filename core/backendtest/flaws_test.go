package backendtest

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/tierlock/tierlock/core"
)

// A flaw is one way in which a back end can be wrong.
type flaw struct {
	name     string
	caughtBy []string
	settings func(*core.Settings)
	session  func(s *flawed, good complete)
}

var flaws = slices.Concat(lockAndRecordFlaws, permitFlaws, inspectFlaws)

var lockAndRecordFlaws = []flaw{
	{
		name:     "grants every ticket",
		caughtBy: []string{"Exclusion", "ExclusionInARace", "Withdrawal", "LockerExclusion", "LockerBatch", "LockerGivesUp", "LockerLoss"},
		session:  afterAcquire(func(res *core.AcquireResult) { res.Granted, res.Epoch = true, max(res.Epoch, 1) }),
	},
	{
		name:     "gives every grant one epoch",
		caughtBy: []string{"Epochs", "EpochsAfterIdling"},
		session:  afterAcquire(func(res *core.AcquireResult) { res.Epoch = 7 }),
	},
	{
		name:     "queues a ticket that would not wait",
		caughtBy: []string{"TryLeavesNothing"},
		session:  beforeAcquire(func(_ complete, req *core.AcquireRequest) { req.Queue = true }),
	},
	{
		name:     "sends a ticket that asks again to the back",
		caughtBy: []string{"Order", "RepeatedCalls", "WaiterKeepsItsPlace"},
		session: beforeAcquire(func(good complete, req *core.AcquireRequest) {
			_ = good.Release(context.Background(), core.ReleaseRequest{Ticket: req.Ticket})
		}),
	},
	{
		name:     "ignores the case of keys",
		caughtBy: []string{"OddKeys"},
		session:  beforeAcquire(func(_ complete, req *core.AcquireRequest) { req.Ticket.Key = strings.ToLower(req.Ticket.Key) }),
	},
	{
		name:     "trims namespaces",
		caughtBy: []string{"Namespaces", "RecordKeys", "PermitKeys"},
		settings: func(s *core.Settings) { s.Namespace = strings.TrimSpace(s.Namespace) },
	},
	{
		name:     "sends no notices",
		caughtBy: []string{"Notices", "PermitNotices"},
		settings: func(s *core.Settings) { s.Notify = func(core.Notice) {} },
	},
	{
		name:     "ends leases early",
		caughtBy: []string{"ExpiryAfterClose", "ExpiryBesideLiveTickets", "Renewal", "RenewalByAcquire", "RecordLiveness", "PermitExpiry", "PermitRenewal", "LockerPermitsOfADeadProcess"},
		settings: func(s *core.Settings) { s.Lease = s.Lease * 4 / 5 },
	},
	{
		name:     "never ends a lease",
		caughtBy: []string{"ExpiryAfterClose", "DeadWaiters", "SharedExpiry", "LockerLoss", "RecordLiveness", "PermitExpiry", "PermitRenewal", "LockerPermitsOfADeadProcess"},
		settings: func(s *core.Settings) { s.Lease = time.Hour },
	},
	{
		name:     "only pretends to renew",
		caughtBy: []string{"Renewal", "SharedRenewal", "RenewBatch", "Loss"},
		session: func(s *flawed, _ complete) {
			s.renew = func(_ context.Context, reqs []core.RenewRequest) []error { return make([]error, len(reqs)) }
		},
	},
	{
		name:     "keeps every ticket alive while its session makes calls",
		caughtBy: []string{"ExpiryBesideLiveTickets", "Cancellation"},
		session: func(s *flawed, good complete) {
			seen := map[core.Ticket]core.AcquireRequest{}
			s.acquire = func(ctx context.Context, req core.AcquireRequest) (core.AcquireResult, error) {
				seen[req.Ticket] = req
				for _, earlier := range seen {
					_, _ = good.Acquire(ctx, earlier)
				}
				return good.Acquire(ctx, req)
			}
		},
	},
	{
		name:     "frees tickets on Close",
		caughtBy: []string{"ExpiryAfterClose", "CloseSparesOthers"},
		session: func(s *flawed, good complete) {
			var seen []core.Ticket
			beforeAcquire(func(_ complete, req *core.AcquireRequest) { seen = append(seen, req.Ticket) })(s, good)
			s.close = func() error {
				for _, t := range seen {
					_ = good.Release(context.Background(), core.ReleaseRequest{Ticket: t})
				}
				return good.Close()
			}
		},
	},
	{
		name:     "takes readers for writers",
		caughtBy: []string{"Shared", "SharedOrder", "YieldShared", "LockerShared"},
		session:  func(s *flawed, good complete) { s.acquireShared = good.Acquire },
	},
	{
		name:     "always queues after a yield",
		caughtBy: []string{"Yield"},
		session: func(s *flawed, good complete) {
			s.yield = func(ctx context.Context, req core.YieldRequest) (core.YieldResult, error) {
				req.Acquire.Queue = true
				return twoCalls(good)(ctx, req)
			}
		},
	},
	{
		name:     "misses a writer that came and went",
		caughtBy: []string{"Stamps", "StampsAfterIdling", "LockerReadOptimistic"},
		session: func(s *flawed, good complete) {
			s.validate = func(ctx context.Context, key string, _ int64) (bool, error) {
				stamp, err := good.Stamp(ctx, key)
				return stamp != 0, err
			}
		},
	},
	{
		name:     "says that every swap succeeded",
		caughtBy: []string{"Records", "RecordsInARace", "RecordBatch", "LockerOnce"},
		session:  aroundSwap(func(*core.SwapRequest) {}, func(res *core.SwapResult) { res.Swapped = true }),
	},
	{
		name:     "cuts records at 64 KiB",
		caughtBy: []string{"RecordData"},
		session:  aroundSwap(func(req *core.SwapRequest) { req.New = req.New[:min(len(req.New), 1<<16)] }, func(*core.SwapResult) {}),
	},
	{
		name:     "drops records early",
		caughtBy: []string{"RecordRetention"},
		session:  aroundSwap(func(req *core.SwapRequest) { req.Keep /= 2 }, func(*core.SwapResult) {}),
	},
}

func beforeAcquire(change func(complete, *core.AcquireRequest)) func(*flawed, complete) {
	return func(s *flawed, good complete) {
		s.acquire = func(ctx context.Context, req core.AcquireRequest) (core.AcquireResult, error) {
			change(good, &req)
			return good.Acquire(ctx, req)
		}
	}
}

func afterAcquire(change func(*core.AcquireResult)) func(*flawed, complete) {
	return func(s *flawed, good complete) {
		s.acquire = func(ctx context.Context, req core.AcquireRequest) (core.AcquireResult, error) {
			res, err := good.Acquire(ctx, req)
			change(&res)
			return res, err
		}
	}
}

func aroundSwap(before func(*core.SwapRequest), after func(*core.SwapResult)) func(*flawed, complete) {
	return func(s *flawed, good complete) {
		s.swap = func(ctx context.Context, reqs []core.SwapRequest) (results []core.SwapResult) {
			for _, req := range reqs {
				before(&req)
				res := good.Swap(ctx, []core.SwapRequest{req})[0]
				after(&res)
				results = append(results, res)
			}
			return results
		}
	}
}

// backend returns an in-process store with the flaw, if f is not zero.
func (f flaw) backend() core.Backend {
	store := core.InProcess()
	return backendFunc(func(settings core.Settings) (core.Session, error) {
		if f.settings != nil {
			f.settings(&settings)
		}
		opened, err := store.Open(settings)
		if err != nil {
			return nil, err
		}
		good := opened.(complete)
		s := &flawed{
			good, inspection{good.Queue, good.PermitQueue, good.SetInstance, good.Peek, good.SwapIdle},
			good.Acquire, good.AcquireShared, good.Renew, twoCalls(good), good.Validate, good.Swap, good.SetPermits, good.Close,
		}
		if f.session != nil {
			f.session(s, good)
		}
		return s, nil
	})
}

// twoCalls supplies Yield, which an in-process store has no use for.
func twoCalls(s complete) func(context.Context, core.YieldRequest) (core.YieldResult, error) {
	return func(ctx context.Context, req core.YieldRequest) (core.YieldResult, error) {
		lost := s.Release(ctx, req.Release) != nil
		acquire := s.Acquire
		if req.Shared {
			acquire = s.AcquireShared
		}
		res, err := acquire(ctx, req.Acquire)
		return core.YieldResult{Lost: lost, Acquire: res}, err
	}
}

type complete interface {
	core.SharedSession
	core.StampSession
	core.InspectSession
	core.InstanceSession
	core.PermitQueueSession
}

// A flawed is a session whose methods can be replaced.
type flawed struct {
	complete
	inspection
	acquire, acquireShared func(context.Context, core.AcquireRequest) (core.AcquireResult, error)
	renew                  func(context.Context, []core.RenewRequest) []error
	yield                  func(context.Context, core.YieldRequest) (core.YieldResult, error)
	validate               func(context.Context, string, int64) (bool, error)
	swap                   func(context.Context, []core.SwapRequest) []core.SwapResult
	setPermits             func(context.Context, []core.PermitRequest) []core.PermitResult
	close                  func() error
}

func (s *flawed) Acquire(ctx context.Context, req core.AcquireRequest) (core.AcquireResult, error) {
	return s.acquire(ctx, req)
}

func (s *flawed) AcquireShared(ctx context.Context, req core.AcquireRequest) (core.AcquireResult, error) {
	return s.acquireShared(ctx, req)
}

func (s *flawed) Renew(ctx context.Context, reqs []core.RenewRequest) []error {
	return s.renew(ctx, reqs)
}

func (s *flawed) Yield(ctx context.Context, req core.YieldRequest) (core.YieldResult, error) {
	return s.yield(ctx, req)
}

func (s *flawed) Validate(ctx context.Context, key string, stamp int64) (bool, error) {
	return s.validate(ctx, key, stamp)
}

func (s *flawed) Swap(ctx context.Context, reqs []core.SwapRequest) []core.SwapResult {
	return s.swap(ctx, reqs)
}

func (s *flawed) SetPermits(ctx context.Context, reqs []core.PermitRequest) []core.PermitResult {
	return s.setPermits(ctx, reqs)
}

func (s *flawed) Close() error { return s.close() }
