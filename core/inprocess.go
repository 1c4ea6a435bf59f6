package core

import (
	"context"
	"time"

	"github.com/tierlock/tierlock/core/internal/memstore"
	"github.com/tierlock/tierlock/core/internal/record"
	"github.com/tierlock/tierlock/core/internal/rwqueue"
)

// InProcess returns a back end in this process's memory, with every ability but
// transactions. It is for a service that runs as one process, and for tests, to which
// package locktest adds faults. Lockers that are given the same one behave as separate
// processes would; two that get their own share nothing. Its [Locker.Once] records end
// with the process.
func InProcess() Backend { return memoryBackend{memstore.New()} }

type memoryBackend struct{ store *memstore.Store }

func (b memoryBackend) Open(s Settings) (Session, error) {
	session := b.store.Open(s.Namespace, s.Lease, func(n memstore.Notice) {
		s.Notify(Notice{
			Ticket: Ticket{n.Key, n.Ticket}, Epoch: n.Epoch, Trace: n.Trace,
			Permits: n.Permits, Version: n.Version, Ahead: n.Ahead,
		})
	})
	session.ID = s.ID
	return memorySession{session}, nil
}

// A memorySession puts package memstore in the terms of a [Session].
type memorySession struct{ store *memstore.Session }

func (s memorySession) Acquire(_ context.Context, req AcquireRequest) (AcquireResult, error) {
	return AcquireResult(s.store.Acquire(req.Ticket.Key, req.Ticket.ID, rwqueue.Exclusive, req.Queue, req.Trace)), nil
}

func (s memorySession) AcquireShared(_ context.Context, req AcquireRequest) (AcquireResult, error) {
	return AcquireResult(s.store.Acquire(req.Ticket.Key, req.Ticket.ID, rwqueue.Shared, req.Queue, req.Trace)), nil
}

func (s memorySession) Renew(_ context.Context, reqs []RenewRequest) []error {
	results := make([]error, len(reqs))
	for i, req := range reqs {
		if !s.store.Renew(req.Ticket.Key, req.Ticket.ID, req.Epoch, req.Trace) {
			results[i] = ErrLost
		}
	}
	return results
}

func (s memorySession) Release(_ context.Context, req ReleaseRequest) error {
	if !s.store.Release(req.Ticket.Key, req.Ticket.ID, req.Trace) {
		return ErrLost
	}
	return nil
}

func (s memorySession) Stamp(_ context.Context, key string) (int64, error) {
	return s.store.Stamp(key), nil
}

func (s memorySession) Validate(_ context.Context, key string, stamp int64) (bool, error) {
	return s.store.Validate(key, stamp), nil
}

func (s memorySession) Swap(_ context.Context, reqs []SwapRequest) []SwapResult {
	results := make([]SwapResult, len(reqs))
	for i, req := range reqs {
		results[i] = SwapResult(s.store.Swap(record.SwapRequest(req)))
	}
	return results
}

func (s memorySession) SetPermits(_ context.Context, reqs []PermitRequest) []PermitResult {
	results := make([]PermitResult, len(reqs))
	for i, req := range reqs {
		res := s.store.SetPermits(req.Ticket.Key, req.Ticket.ID, memstore.PermitRequest{
			Version: req.Version, Turn: req.Turn, Held: req.Held, Wanted: req.Wanted, Limit: req.Limit, Trace: req.Trace,
		})
		results[i] = PermitResult{Ahead: res.Ahead, Notifies: true, AskWithin: res.AskWithin, Trace: res.Trace}
		if res.Lost {
			results[i].Err = ErrLost
		}
	}
	return results
}

func (s memorySession) Queue(_ context.Context, key string) ([]QueuedTicket, error) {
	return queuedTickets(s.store.Queue(key)), nil
}

func (s memorySession) PermitQueue(_ context.Context, key string) ([]QueuedTicket, error) {
	return queuedTickets(s.store.PermitQueue(key)), nil
}

func queuedTickets(tickets []memstore.QueuedTicket) (queue []QueuedTicket) {
	for _, t := range tickets {
		queue = append(queue, QueuedTicket(t))
	}
	return queue
}

func (s memorySession) SetInstance(_ context.Context, name string, keep time.Duration) error {
	s.store.SetInstance(name, keep)
	return nil
}

func (s memorySession) Instances(_ context.Context, key string, sessions []string) ([]string, error) {
	return s.store.Instances(key, sessions), nil
}

func (s memorySession) Peek(_ context.Context, key string) (PeekResult, error) {
	return PeekResult(s.store.Peek(key)), nil
}

func (s memorySession) SwapIdle(_ context.Context, req SwapRequest) (bool, error) {
	return s.store.SwapIdle(record.SwapRequest(req)), nil
}

func (memorySession) Close() error { return nil }
