package core

import (
	"context"
	"sync"
	"time"
)

// A patience is that of a caller who waits for a store call. It ends with the
// caller's context, or at interrupt. A nil one never ends.
type patience struct {
	caller context.Context

	mu          sync.Mutex
	interrupted bool
	cancel      context.CancelFunc // ends the step that is under way
}

func (p *patience) interrupt() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.interrupted = true; p.cancel != nil {
		p.cancel()
	}
}

func (p *patience) ended() bool {
	if p == nil {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.interrupted || p.caller.Err() != nil
}

// during runs step with a context that ends with ctx or with p. That has none of
// the caller's values, since a back end may use it after the caller has returned.
func (p *patience) during(ctx context.Context, step func(context.Context) error) error {
	if p == nil {
		return step(ctx)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if p.caller.Done() != nil {
		defer context.AfterFunc(p.caller, cancel)()
	}
	p.mu.Lock()
	if p.cancel = cancel; p.interrupted {
		cancel()
	}
	p.mu.Unlock()
	return step(ctx)
}

// A timeLimit is a context that calls which start at about the same time share,
// because making one for each costs as much as the rest of a batched call.
type timeLimit struct {
	context.Context
	cancel       context.CancelFunc // never needed: it frees itself when it ends
	made, length time.Duration
}

// limit returns a context that ends at shutdown, or after very nearly d.
func (s *store) limit(d time.Duration) context.Context {
	now := s.locker.now()
	t := s.latestLimit.Load()
	if t == nil || t.length != d || now-t.made > d/256 {
		t = &timeLimit{made: now, length: d}
		t.Context, t.cancel = context.WithTimeout(s.locker.ctx, d)
		s.latestLimit.Store(t)
	}
	return t.Context
}
