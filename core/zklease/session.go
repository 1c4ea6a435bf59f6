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

// config is what a session and its links have in common. It never changes.
type config struct {
	core.Settings
	timing
	backend *Backend
	servers []string
	base    string // the namespace's node
}

// A session serves one Locker through a series of links, one at a time.
type session struct {
	config
	links sync.WaitGroup

	mu     sync.Mutex
	link   *link // the latest, or nil
	closed bool
}

var (
	_ core.SharedSession = (*session)(nil)
	_ core.YieldSession  = (*session)(nil)
)

// latest returns the only link that can have tickets, or nil.
func (s *session) latest() (*link, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, core.ErrClosed
	}
	return s.link, nil
}

// live returns the latest link, or a new one if that has ended.
func (s *session) live() (*link, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, core.ErrClosed
	}
	if s.link != nil {
		cause := context.Cause(s.link.ctx)
		if cause == nil {
			return s.link, nil
		}
		if errors.Is(cause, errors.ErrUnsupported) && time.Since(s.link.born) < refusalPause {
			return nil, cause
		}
	}
	l, err := newLink(&s.config)
	if err != nil {
		return nil, err
	}
	s.link = l
	s.links.Go(l.run)
	return l, nil
}

func (s *session) Acquire(ctx context.Context, req core.AcquireRequest) (core.AcquireResult, error) {
	return s.acquire(ctx, claim{req, false, time.Now()})
}

func (s *session) AcquireShared(ctx context.Context, req core.AcquireRequest) (core.AcquireResult, error) {
	return s.acquire(ctx, claim{req, true, time.Now()})
}

func (s *session) acquire(ctx context.Context, c claim) (core.AcquireResult, error) {
	for ctx.Err() == nil {
		l, err := s.live()
		if err != nil {
			return core.AcquireResult{}, wrap(err)
		}
		// A ticket that has lapsed, alone or with its link, starts again at
		// the end of the queue.
		if res, err := l.acquire(ctx, c); !errors.Is(err, core.ErrLost) {
			return res, wrap(err)
		}
	}
	return core.AcquireResult{}, ctx.Err()
}

func (s *session) Release(ctx context.Context, req core.ReleaseRequest) error {
	l, err := s.latest()
	if err != nil {
		return err
	}
	if l == nil {
		return core.ErrLost
	}
	return wrap(l.release(ctx, l.find(req.Ticket)))
}

func (s *session) Yield(ctx context.Context, req core.YieldRequest) (core.YieldResult, error) {
	c := claim{req.Acquire, req.Shared, time.Now()}
	l, err := s.live()
	if err != nil {
		return core.YieldResult{}, wrap(err)
	}
	old := l.find(req.Release.Ticket)
	if old == nil || !l.trade(ctx, old, c) {
		err = l.release(ctx, old)
	}
	lost := errors.Is(err, core.ErrLost)
	if err != nil && !lost {
		return core.YieldResult{}, wrap(err)
	}
	res, err := s.acquire(ctx, c)
	return core.YieldResult{Lost: lost, Acquire: res}, err
}

func (s *session) Renew(ctx context.Context, reqs []core.RenewRequest) []error {
	l, err := s.latest()
	switch {
	case err != nil:
		return repeat(err, len(reqs))
	case l == nil:
		return repeat(core.ErrLost, len(reqs))
	}
	return l.renew(ctx, reqs)
}

// Close drops the connection and leaves the ZooKeeper session to expire, since
// closing that would delete the nodes of holders that are still running.
func (s *session) Close() error {
	s.mu.Lock()
	s.closed = true
	if s.link != nil {
		s.link.end(core.ErrClosed)
	}
	s.mu.Unlock()
	s.links.Wait()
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
