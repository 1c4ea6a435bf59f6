package locktest

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tierlock/tierlock/core"
)

var (
	errDown         = errors.New("locktest: the store is down")
	errDisconnected = errors.New("locktest: the process is disconnected")
	errKilled       = errors.New("locktest: the process was killed")
)

// A memorySession is a session of [core.InProcess]. Its calls never block, fail only with
// [core.ErrLost], and send their notices before they return.
type memorySession interface {
	core.SharedSession
	core.StampSession
	core.PermitQueueSession
	core.InstanceSession
	core.InspectSession
}

func (s *Store) openMemory(settings core.Settings) memorySession {
	opened, _ := s.memory.Open(settings)
	return opened.(memorySession)
}

// A session passes one Locker's calls on to memory, unless a fault is in the way. It
// remembers what the Locker has there, so that a test can take that away.
type session struct {
	store                *Store
	memory               memorySession
	settings             core.Settings
	disconnected, killed atomic.Bool

	// The store's mutex guards these.
	tickets map[ticket]ticketState
	claims  map[string][]byte // the live records, by key
}

type ticket struct {
	core.Ticket
	permits bool
}

type ticketState struct {
	granted bool // of a semaphore's ticket: it has permits, or may take some without a call
	limit   int
}

func (s *Store) open(settings core.Settings) *session {
	c := &session{store: s, settings: settings, tickets: make(map[ticket]ticketState), claims: make(map[string][]byte)}
	settings.Notify = c.noticeLocked
	c.memory = s.openMemory(settings)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sessions = append(s.sessions, c)
	return c
}

// fault returns what keeps the session from the store, if anything does.
func (c *session) fault() error {
	switch {
	case c.killed.Load():
		return errKilled
	case c.store.down.Load():
		return errDown
	case c.disconnected.Load():
		return errDisconnected
	}
	return nil
}

// call runs f under the store's mutex, unless a fault is in the way.
func call[T any](c *session, f func() (T, error)) (none T, _ error) {
	c.store.mu.Lock()
	defer c.store.unlock()
	if err := c.fault(); err != nil {
		return none, err
	}
	return f()
}

func (c *session) noticeLocked(n core.Notice) {
	t := ticket{n.Ticket, n.Permits}
	if state, ok := c.tickets[t]; ok && (!n.Permits || n.Ahead < state.limit) {
		c.tickets[t] = ticketState{true, state.limit}
	}
	if c.fault() == nil {
		c.store.notices = append(c.store.notices, func() { c.settings.Notify(n) })
	}
}

// expireLocked removes a ticket, as the end of its lease would.
func (c *session) expireLocked(t ticket) {
	if delete(c.tickets, t); t.permits {
		c.memory.SetPermits(context.Background(), []core.PermitRequest{{Ticket: t.Ticket}})
	} else {
		_ = c.memory.Release(context.Background(), core.ReleaseRequest{Ticket: t.Ticket}) // it may have expired already
	}
}

// expireAllLocked does to the session's tickets and claims what a lease of silence would.
func (c *session) expireAllLocked() {
	for t := range c.tickets {
		c.expireLocked(t)
	}
	ctx := context.Background()
	for key, claim := range c.claims {
		if found, _ := c.memory.Peek(ctx, key); bytes.Equal(found.Data, claim) {
			c.memory.Swap(ctx, []core.SwapRequest{{Key: key, Old: claim, New: claim, Keep: found.Keep}})
		}
	}
	clear(c.claims)
}

func (c *session) acquireLocked(ctx context.Context, req core.AcquireRequest, shared bool) (core.AcquireResult, error) {
	acquire := c.memory.Acquire
	if shared {
		acquire = c.memory.AcquireShared
	}
	res, err := acquire(ctx, req)
	if t := (ticket{Ticket: req.Ticket}); res.Granted || req.Queue {
		c.tickets[t] = ticketState{granted: res.Granted}
	} else {
		delete(c.tickets, t)
	}
	return res, err
}

func (c *session) releaseLocked(ctx context.Context, req core.ReleaseRequest) error {
	delete(c.tickets, ticket{Ticket: req.Ticket})
	return c.memory.Release(ctx, req)
}

func (c *session) Acquire(ctx context.Context, req core.AcquireRequest) (core.AcquireResult, error) {
	return call(c, func() (core.AcquireResult, error) { return c.acquireLocked(ctx, req, false) })
}

func (c *session) AcquireShared(ctx context.Context, req core.AcquireRequest) (core.AcquireResult, error) {
	return call(c, func() (core.AcquireResult, error) { return c.acquireLocked(ctx, req, true) })
}

func (c *session) Release(ctx context.Context, req core.ReleaseRequest) error {
	_, err := call(c, func() (struct{}, error) { return struct{}{}, c.releaseLocked(ctx, req) })
	return err
}

func (c *session) Yield(ctx context.Context, req core.YieldRequest) (core.YieldResult, error) {
	return call(c, func() (res core.YieldResult, err error) {
		res.Lost = c.releaseLocked(ctx, req.Release) != nil
		res.Acquire, err = c.acquireLocked(ctx, req.Acquire, req.Shared)
		return res, err
	})
}

func (c *session) Renew(ctx context.Context, reqs []core.RenewRequest) []error {
	results, err := call(c, func() ([]error, error) { return c.memory.Renew(ctx, reqs), nil })
	if err != nil {
		return slices.Repeat([]error{err}, len(reqs))
	}
	return results
}

func (c *session) SetPermits(ctx context.Context, reqs []core.PermitRequest) []core.PermitResult {
	results, err := call(c, func() (results []core.PermitResult, _ error) {
		for i, req := range reqs { // one by one, so that a notice finds the tickets before it
			res := c.memory.SetPermits(ctx, reqs[i:i+1])[0]
			if t := (ticket{req.Ticket, true}); res.Err == nil && req.Held+req.Wanted > 0 {
				c.tickets[t] = ticketState{req.Held > 0 || res.Ahead < req.Limit, req.Limit}
			} else {
				delete(c.tickets, t)
			}
			results = append(results, res)
		}
		return results, nil
	})
	if err != nil {
		return slices.Repeat([]core.PermitResult{{Err: err}}, len(reqs))
	}
	return results
}

func (c *session) Swap(ctx context.Context, reqs []core.SwapRequest) []core.SwapResult {
	results, err := call(c, func() ([]core.SwapResult, error) {
		results := c.memory.Swap(ctx, reqs)
		for i, req := range reqs {
			if results[i].Swapped && req.Live {
				c.claims[req.Key] = bytes.Clone(req.New)
			} else if results[i].Swapped {
				delete(c.claims, req.Key)
			}
		}
		return results, nil
	})
	if err != nil {
		return slices.Repeat([]core.SwapResult{{Err: err}}, len(reqs))
	}
	return results
}

func (c *session) SwapIdle(ctx context.Context, req core.SwapRequest) (bool, error) {
	return call(c, func() (bool, error) { return c.memory.SwapIdle(ctx, req) })
}

func (c *session) Peek(ctx context.Context, key string) (core.PeekResult, error) {
	return call(c, func() (core.PeekResult, error) { return c.memory.Peek(ctx, key) })
}

func (c *session) Stamp(ctx context.Context, key string) (int64, error) {
	return call(c, func() (int64, error) { return c.memory.Stamp(ctx, key) })
}

func (c *session) Validate(ctx context.Context, key string, stamp int64) (bool, error) {
	return call(c, func() (bool, error) { return c.memory.Validate(ctx, key, stamp) })
}

func (c *session) PermitQueue(ctx context.Context, key string) ([]core.QueuedTicket, error) {
	return call(c, func() ([]core.QueuedTicket, error) { return c.memory.PermitQueue(ctx, key) })
}

func (c *session) Queue(ctx context.Context, key string) ([]core.QueuedTicket, error) {
	return call(c, func() ([]core.QueuedTicket, error) { return c.memory.Queue(ctx, key) })
}

func (c *session) SetInstance(ctx context.Context, name string, keep time.Duration) error {
	_, err := call(c, func() (struct{}, error) { return struct{}{}, c.memory.SetInstance(ctx, name, keep) })
	return err
}

func (c *session) Instances(ctx context.Context, key string, sessions []string) ([]string, error) {
	return call(c, func() ([]string, error) { return c.memory.Instances(ctx, key, sessions) })
}

func (c *session) Close() error { return c.memory.Close() }
