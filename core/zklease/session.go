package zklease

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/tierlock/tierlock/core"
)

// refusalPause is how long a server's refusal of a session is repeated to
// callers before the server is asked again.
const refusalPause = time.Second

// config is what a session and its zkSessions have in common. It never changes.
type config struct {
	core.Settings
	timing
	backend *Backend
	servers []string
	base    string // the namespace's node
}

// A session serves one Locker through a series of zkSessions, one at a time.
type session struct {
	config
	running sync.WaitGroup

	mu        sync.Mutex
	zkSession *zkSession // the latest, or nil
	closed    bool
}

var (
	_ core.SharedSession = (*session)(nil)
	_ core.YieldSession  = (*session)(nil)
)

// latest returns the only zkSession that can have tickets, or nil.
func (s *session) latest() (*zkSession, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, core.ErrClosed
	}
	return s.zkSession, nil
}

// usable returns the latest zkSession, or a new one if that has ended.
func (s *session) usable() (*zkSession, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, core.ErrClosed
	}
	if s.zkSession != nil {
		cause := context.Cause(s.zkSession.ctx)
		if cause == nil {
			return s.zkSession, nil
		}
		if errors.Is(cause, errors.ErrUnsupported) && time.Since(s.zkSession.created) < refusalPause {
			return nil, cause
		}
	}
	z, err := newZKSession(&s.config)
	if err != nil {
		return nil, err
	}
	s.zkSession = z
	s.running.Go(z.run)
	return z, nil
}

func (s *session) Acquire(ctx context.Context, req core.AcquireRequest) (core.AcquireResult, error) {
	return s.acquire(ctx, acquireCall{AcquireRequest: req, start: time.Now()})
}

func (s *session) AcquireShared(ctx context.Context, req core.AcquireRequest) (core.AcquireResult, error) {
	return s.acquire(ctx, acquireCall{AcquireRequest: req, shared: true, start: time.Now()})
}

func (s *session) acquire(ctx context.Context, c acquireCall) (core.AcquireResult, error) {
	for ctx.Err() == nil {
		z, err := s.usable()
		if err != nil {
			return core.AcquireResult{}, wrap(err)
		}
		// A ticket that has expired, alone or with its zkSession, starts again at
		// the end of the queue.
		if res, err := z.acquire(ctx, c); !errors.Is(err, core.ErrLost) {
			return res, wrap(err)
		}
	}
	return core.AcquireResult{}, ctx.Err()
}

func (s *session) Release(ctx context.Context, req core.ReleaseRequest) error {
	z, err := s.latest()
	if err != nil {
		return err
	}
	if z == nil {
		return core.ErrLost
	}
	return wrap(z.release(ctx, z.find(req.Ticket)))
}

func (s *session) Yield(ctx context.Context, req core.YieldRequest) (core.YieldResult, error) {
	c := acquireCall{AcquireRequest: req.Acquire, shared: req.Shared, start: time.Now()}
	z, err := s.usable()
	if err != nil {
		return core.YieldResult{}, wrap(err)
	}
	old := z.find(req.Release.Ticket)
	if old == nil || !z.replaceTicket(ctx, old, c) {
		err = z.release(ctx, old)
	}
	lost := errors.Is(err, core.ErrLost)
	if err != nil && !lost {
		return core.YieldResult{}, wrap(err)
	}
	res, err := s.acquire(ctx, c)
	return core.YieldResult{Lost: lost, Acquire: res}, err
}

func (s *session) Renew(ctx context.Context, reqs []core.RenewRequest) []error {
	z, err := s.latest()
	switch {
	case err != nil:
		return repeat(err, len(reqs))
	case z == nil:
		return repeat(core.ErrLost, len(reqs))
	}
	return z.renew(ctx, reqs)
}

// Close drops the connection and leaves the ZooKeeper session to expire, since
// closing that would delete the nodes of holders that are still running.
func (s *session) Close() error {
	s.mu.Lock()
	s.closed = true
	if s.zkSession != nil {
		s.zkSession.end(core.ErrClosed)
	}
	s.mu.Unlock()
	s.running.Wait()
	return nil
}

// wrap says where an error came from. A loss is reported bare: its cause was
// logged once, for all the tickets that it took.
func wrap(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, core.ErrLost):
		return core.ErrLost
	}
	return fmt.Errorf("zklease: %w", err)
}
