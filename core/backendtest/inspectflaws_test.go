package backendtest

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/tierlock/tierlock/core"
)

var inspectFlaws = []flaw{
	{
		name:     "refuses every ticket",
		caughtBy: []string{"LockerPing"},
		session: func(s *flawed, _ complete) {
			s.acquire = func(context.Context, core.AcquireRequest) (core.AcquireResult, error) {
				return core.AcquireResult{}, errors.ErrUnsupported
			}
		},
	},
	{
		name:     "lists a queue backwards",
		caughtBy: []string{"Queue", "LockerQueue"},
		session: func(s *flawed, good complete) {
			s.queue = func(ctx context.Context, key string) ([]core.QueuedTicket, error) {
				tickets, err := good.Queue(ctx, key)
				slices.Reverse(tickets)
				return tickets, err
			}
		},
	},
	{
		name:     "lists only a semaphore's first ticket",
		caughtBy: []string{"PermitQueue", "PermitQueueExpiry", "LockerPermitQueue"},
		session: func(s *flawed, good complete) {
			s.permitQueue = func(ctx context.Context, key string) ([]core.QueuedTicket, error) {
				tickets, err := good.PermitQueue(ctx, key)
				return tickets[:min(len(tickets), 1)], err
			}
		},
	},
	{
		name:     "trims the key of a queue",
		caughtBy: []string{"QueueKeys"},
		session: func(s *flawed, good complete) {
			s.queue = func(ctx context.Context, key string) ([]core.QueuedTicket, error) {
				return good.Queue(ctx, strings.TrimSpace(key))
			}
		},
	},
	{
		name:     "keeps tickets and names for an hour",
		caughtBy: []string{"QueueExpiry", "PermitQueueExpiry", "InstanceLifetime", "PeekProlongsNothing"},
		settings: func(s *core.Settings) { s.Lease = time.Hour },
		session:  beforeSetInstance(func(_ *string, keep *time.Duration) { *keep = time.Hour }),
	},
	{
		name:     "takes names for UTF-8",
		caughtBy: []string{"Instances", "LockerQueue"},
		session:  beforeSetInstance(func(name *string, _ *time.Duration) { *name = strings.ToValidUTF8(*name, "?") }),
	},
	{
		name:     "drops names early",
		caughtBy: []string{"InstanceLifetime"},
		session:  beforeSetInstance(func(_ *string, keep *time.Duration) { *keep /= 10 }),
	},
	{
		name:     "writes back a record that is looked at",
		caughtBy: []string{"Peek", "PeekProlongsNothing", "LockerInspect"},
		session: func(s *flawed, good complete) {
			s.peek = func(ctx context.Context, key string) (core.PeekResult, error) {
				res, err := good.Peek(ctx, key)
				if res.Found {
					good.Swap(ctx, []core.SwapRequest{write(key, "", string(res.Data))})
				}
				return res, err
			}
		},
	},
	{
		name:     "replaces a live record",
		caughtBy: []string{"SwapIdle"},
		session: func(s *flawed, good complete) {
			s.swapIdle = func(ctx context.Context, req core.SwapRequest) (bool, error) {
				return good.Swap(ctx, []core.SwapRequest{req})[0].Swapped, nil
			}
		},
	},
	{
		name:     "only pretends to replace an idle record",
		caughtBy: []string{"SwapIdle", "LockerInspect", "LockerForget"},
		session: func(s *flawed, _ complete) {
			s.swapIdle = func(context.Context, core.SwapRequest) (bool, error) { return true, nil }
		},
	},
}

func beforeSetInstance(change func(*string, *time.Duration)) func(*flawed, complete) {
	return func(s *flawed, good complete) {
		s.setInstance = func(ctx context.Context, name string, keep time.Duration) error {
			change(&name, &keep)
			return good.SetInstance(ctx, name, keep)
		}
	}
}

// inspection has the methods of a [flawed] that serve an operator.
type inspection struct {
	queue, permitQueue func(context.Context, string) ([]core.QueuedTicket, error)
	setInstance        func(context.Context, string, time.Duration) error
	peek               func(context.Context, string) (core.PeekResult, error)
	swapIdle           func(context.Context, core.SwapRequest) (bool, error)
}

func (s *flawed) Queue(ctx context.Context, key string) ([]core.QueuedTicket, error) {
	return s.queue(ctx, key)
}

func (s *flawed) PermitQueue(ctx context.Context, key string) ([]core.QueuedTicket, error) {
	return s.permitQueue(ctx, key)
}

func (s *flawed) SetInstance(ctx context.Context, name string, keep time.Duration) error {
	return s.setInstance(ctx, name, keep)
}

func (s *flawed) Peek(ctx context.Context, key string) (core.PeekResult, error) {
	return s.peek(ctx, key)
}

func (s *flawed) SwapIdle(ctx context.Context, req core.SwapRequest) (bool, error) {
	return s.swapIdle(ctx, req)
}
