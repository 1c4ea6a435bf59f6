// Package patience ends a store call when its caller stops waiting for it.
//
// A context from package context would do, but making one for each call costs
// as much as the rest of a batched call. So the one here is made only for a
// back end that asks for its channel, and [Await] does without.
package patience

import (
	"context"
	"sync"
	"time"
)

// A Patience is that of a caller who waits for store calls, one at a time. It
// ends with the caller's context, or at Interrupt. A nil one never ends.
type Patience struct {
	Caller context.Context

	mu          sync.Mutex // taken before a step's
	interrupted bool
	step        *step // the latest
}

// Full is the patience of a caller who has no context, and whom nobody waits for.
var Full = new(Patience)

type unhurried struct{ *Limit }

// Unhurried reports whether ctx is that of a call made with [Full] patience. Such
// a call may go on until its deadline, even if ctx is cancelled before that.
func Unhurried(ctx context.Context) bool {
	_, ok := ctx.(unhurried)
	return ok
}

// Interrupt ends p, and the step that is under way.
func (p *Patience) Interrupt() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.interrupted = true; p.step != nil {
		p.step.end()
	}
}

// Ended reports whether the caller has stopped waiting.
func (p *Patience) Ended() bool {
	if p == nil || p == Full {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.interrupted || p.Caller.Err() != nil
}

// During runs call with a context that ends with limit or with p. That has none
// of the caller's values, since a back end may use it after the caller has returned.
func (p *Patience) During(limit *Limit, call func(context.Context) error) error {
	switch p {
	case nil:
		return call(limit)
	case Full:
		return call(unhurried{limit})
	}
	s := &step{limit: limit}
	defer s.end()
	p.mu.Lock()
	if p.step = s; !p.interrupted {
		s.caller = p.Caller
	}
	p.mu.Unlock()
	return call(s)
}

// Await receives from wake, which has room for one value, or returns the error
// of ctx when that ends. After an error wake may be left with a value in it.
func Await(ctx context.Context, wake chan struct{}) error {
	switch ctx := ctx.(type) {
	case *step:
		return ctx.await(wake)
	case unhurried:
		return Await(ctx.Limit, wake)
	case *Limit:
		if ctx.await(wake, nil) {
			return nil
		}
		return ctx.Err()
	}
	select {
	case <-wake:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Wake ends an [Await] on wake, now or to come. It does not block.
func Wake(wake chan struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// A step is the context of one call.
type step struct {
	limit *Limit

	mu     sync.Mutex
	caller context.Context // nil once the step has ended
	wake   chan struct{}   // of the goroutine in await, if there is one
	real   context.Context // nil until it is needed
	cancel context.CancelFunc
	unhook func() bool // from the caller's context
}

func (s *step) endedLocked() bool { return s.caller == nil }

func (s *step) end() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.caller = nil
	if s.real != nil {
		s.cancel()
	}
	if s.unhook != nil {
		s.unhook()
	}
	if s.wake != nil {
		Wake(s.wake)
	}
}

func (s *step) await(wake chan struct{}) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.endedLocked() {
		return s.errLocked()
	}
	gone := s.caller.Done()
	s.wake = wake
	s.mu.Unlock()
	woken := s.limit.await(wake, gone)
	s.mu.Lock()
	if s.wake = nil; woken && !s.endedLocked() {
		return nil
	}
	s.caller = nil
	return s.errLocked()
}

func (s *step) realLocked() context.Context {
	if s.real == nil {
		s.real, s.cancel = context.WithCancel(s.limit)
		if s.endedLocked() || s.caller.Err() != nil {
			s.cancel()
		} else if s.caller.Done() != nil {
			s.unhook = context.AfterFunc(s.caller, s.cancel)
		}
	}
	return s.real
}

func (s *step) errLocked() error {
	if !s.endedLocked() && s.caller.Err() == nil && s.limit.Err() == nil {
		return nil
	}
	real := s.realLocked()
	if s.limit.Err() == nil {
		s.cancel() // AfterFunc may not have got to it yet
	}
	<-real.Done()
	return real.Err()
}

func (s *step) Err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.errLocked()
}

func (s *step) Done() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.realLocked().Done()
}

func (s *step) Deadline() (time.Time, bool) { return s.limit.Deadline() }

// Value gives package context the real context, which it asks for only after
// calling Done, or getting an error from Err.
func (s *step) Value(key any) any {
	s.mu.Lock()
	ctx := s.real
	s.mu.Unlock()
	if ctx == nil {
		ctx = s.limit
	}
	return ctx.Value(key)
}

// String keeps package fmt out of fields that a mutex guards.
func (s *step) String() string { return "tierlock store call" }
