package core

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

const (
	choreBatch = 256 // how many are in flight at once
	chorePause = 250 * time.Millisecond
)

// A chore is a store call that nobody waits for, and that is worth repeating
// until a certain time: taking back a ticket or a claim.
type chore struct {
	op    operation
	call  func(context.Context) error
	until time.Duration
}

// chores are done by one goroutine, which runs only while there are some, and
// leaves the store alone during an outage.
type chores struct {
	mu      sync.Mutex
	todo    []chore
	working bool
	failing bool          // the last batch was not all done
	nudge   chan struct{} // ends the goroutine's pause
}

// releaseLater releases a ticket as soon as the store allows. After two leases it
// has expired, even if the call that made it was slow to arrive.
func (s *store) releaseLater(t Ticket) {
	s.later(opRelease, 2*s.locker.lease, func(ctx context.Context) error {
		if err := s.session.Release(ctx, ReleaseRequest{Ticket: t}); !errors.Is(err, ErrLost) {
			return err
		}
		return nil
	})
}

func (s *store) later(op operation, within time.Duration, call func(context.Context) error) {
	c, l := &s.chores, s.locker
	if l.ctx.Err() != nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.todo = append(c.todo, chore{op, call, l.now() + within})
	if !c.working {
		c.working, c.nudge = true, make(chan struct{}, 1)
		nudge := c.nudge
		l.tasks.Go(func() { s.doChores(nudge) })
	}
}

// hurry has the chores tried now, as the store is back.
func (c *chores) hurry() {
	c.mu.Lock()
	defer c.mu.Unlock()
	select {
	case c.nudge <- struct{}{}:
	default:
	}
}

// owes reports whether there are chores that the store is likely to take.
func (s *store) owes() bool {
	s.chores.mu.Lock()
	defer s.chores.mu.Unlock()
	return s.chores.working && !s.chores.failing && s.outage() == nil
}

func (s *store) doChores(nudge <-chan struct{}) {
	l := s.locker
	var failed []chore
	for {
		batch, more := s.nextChores(failed)
		l.progressed()
		if !more {
			return
		}
		if failed = s.attempt(batch); len(failed) == 0 && len(batch) > 0 {
			continue
		}
		select {
		case <-time.After(chorePause):
		case <-nudge:
		case <-l.ctx.Done():
			return
		}
	}
}

// nextChores puts back those that failed and takes a batch, which is empty during
// an outage. It reports false when none are left.
func (s *store) nextChores(failed []chore) (batch []chore, more bool) {
	c, now := &s.chores, s.locker.now()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.failing = len(failed) > 0
	c.todo = slices.DeleteFunc(append(c.todo, failed...), func(c chore) bool { return c.until <= now })
	if len(c.todo) == 0 {
		c.todo, c.working, c.failing = nil, false, false
		return nil, false
	}
	if s.outage() == nil {
		n := min(len(c.todo), choreBatch)
		batch, c.todo = c.todo[:n:n], c.todo[n:]
	}
	return batch, true
}

// attempt tries chores side by side, so that a back end can batch them, and
// returns those that failed.
func (s *store) attempt(batch []chore) (failed []chore) {
	errs := make([]error, len(batch))
	var wg sync.WaitGroup
	for i, c := range batch {
		wg.Go(func() { errs[i] = s.try(nil, c.op, s.firstTry(), c.call) })
	}
	wg.Wait()
	for i, err := range errs {
		if !answered(err) {
			failed = append(failed, batch[i])
		}
	}
	return failed
}
