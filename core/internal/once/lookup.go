package once

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/tierlock/tierlock/core/internal/errs"
	"github.com/tierlock/tierlock/core/internal/record"
)

// Those who await an attempt in another process ask at growing intervals.
const (
	firstPoll = 5 * time.Millisecond
	maxPoll   = 250 * time.Millisecond
)

// A lookup is what the store had for a key, or why that isn't known.
type lookup struct {
	record.Record
	err     error
	live    bool          // a running attempt's process is still there
	sent    time.Duration // when it was asked for
	expires time.Duration // when it is trusted no more
	forgets uint64        // the table's count before it was asked for
}

// unknown reports whether an attempt began and will not report a result.
func (l *lookup) unknown() bool {
	return l.State == record.Failed || l.State == record.Running && !l.live && !l.rolledBack()
}

// rolledBack reports whether a transactional attempt has died before its commit.
func (l *lookup) rolledBack() bool { return !l.live && l.Mark() == record.Transactional }

// A keyState is a key's state while calls are using it. The table's mutex guards it.
type keyState struct {
	calls, waiters int
	changed        chan struct{} // made on demand, and closed at the next change
	attempt        *Attempt      // that this process is running or saving
	claiming       bool          // a claim or its withdrawal is in flight
	lookups        uint64        // counts claims and saves, which each give a lookup
	found          *lookup       // the latest
	foundBy        uint64        // and its number
	backoff        time.Duration
	poll           *time.Timer // pending while callers await another process
}

func (s *keyState) wakeLocked() {
	if s.changed != nil {
		close(s.changed)
		s.changed = nil
	}
}

func (s *keyState) watchLocked() <-chan struct{} {
	if s.changed == nil {
		s.changed = make(chan struct{})
	}
	return s.changed
}

// update calls change under the table's mutex, and wakes the key's callers.
func (t *Table) update(key string, s *keyState, change func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	change()
	s.wakeLocked()
	t.retireIfIdleLocked(key, s)
}

func (t *Table) retireIfIdleLocked(key string, s *keyState) {
	if s.calls > 0 || s.claiming || s.attempt != nil {
		return
	}
	if s.poll != nil {
		s.poll.Stop()
	}
	if delete(t.keys, key); len(t.keys) == 0 {
		t.keys = nil
	}
	t.OnIdle()
}

func (c *call) join() {
	t := c.table
	t.mu.Lock()
	defer t.mu.Unlock()
	if c.state = t.keys[c.Key]; c.state == nil {
		if t.keys == nil {
			t.keys = make(map[string]*keyState)
		}
		c.state = new(keyState)
		t.keys[c.Key] = c.state
	}
	c.state.calls++
	c.seen = c.state.lookups
}

func (c *call) leave() {
	t := c.table
	t.mu.Lock()
	defer t.mu.Unlock()
	if c.deadline != nil {
		c.deadline.Stop()
		c.state.waiters--
		t.Waiters.Leave(1)
	}
	c.state.calls--
	t.retireIfIdleLocked(c.Key, c.state)
}

// lookUp learns the key's present state, or claims the key.
func (c *call) lookUp(ctx context.Context) (*Attempt, *lookup, error) {
	for {
		found, changed := c.lookUpLocally()
		switch {
		case found != nil:
			return nil, found, nil
		case changed == nil:
			return c.claim(ctx)
		}
		began := c.table.now()
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, nil, errs.FromContextDuringCall(ctx, c.table.now()-began)
		}
	}
}

// lookUpLocally returns what the process knows of the key, or else a channel on which
// to wait for another call's claim. If it returns neither, this call must claim.
//
// It trusts another call's lookup only if that began after this call last looked: an
// attempt that was running before then may have finished since.
func (c *call) lookUpLocally() (*lookup, <-chan struct{}) {
	t, s := c.table, c.state
	t.mu.Lock()
	defer t.mu.Unlock()
	switch outage := t.Store.Outage(c.Key); {
	case t.closing.Load():
		return &lookup{err: errs.ErrClosed}, nil
	case s.attempt != nil:
		return &s.attempt.running, nil
	case s.found != nil && (s.foundBy > c.seen && !t.overdue(s.found) || t.replayable(s.found)):
		c.seen = s.foundBy
		return s.found, nil
	case outage != nil:
		return &lookup{err: outage}, nil
	case s.claiming:
		return nil, s.watchLocked()
	}
	s.claiming, s.found = true, nil
	s.lookups++
	c.seen = s.lookups
	return nil, nil
}

var errAwaited = errs.TimeoutBecause(errRunning)

// await waits until it is worth looking again at the running attempt that was found.
func (c *call) await(ctx context.Context, found *lookup) error {
	changed, err := c.startWaiting(found)
	if changed == nil {
		return err
	}
	select {
	case <-changed:
		return nil
	case <-c.deadline.C:
		return errAwaited
	case <-ctx.Done():
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			return errAwaited
		}
		return errs.FromContext(ctx)
	}
}

// startWaiting counts the call as a waiter, and returns what to wait on. That is nil
// if the key's state has changed since the lookup.
func (c *call) startWaiting(found *lookup) (<-chan struct{}, error) {
	t, s := c.table, c.state
	t.mu.Lock()
	defer t.mu.Unlock()
	if c.deadline == nil {
		if err := t.Waiters.Admit(s.waiters + 1); err != nil {
			return nil, errs.WithRetryAfter(err, time.Second)
		}
		c.deadline = time.NewTimer(c.Await)
		s.waiters++
	}
	switch {
	case t.closing.Load():
		return nil, errs.ErrClosed
	case s.attempt != nil:
	case s.found != found && !s.claiming:
		return nil, nil
	case s.poll == nil:
		s.backoff = min(max(firstPoll, s.backoff*3/2), maxPoll)
		s.poll = time.AfterFunc(s.backoff-rand.N(s.backoff/4), func() {
			t.mu.Lock()
			defer t.mu.Unlock()
			s.poll = nil
			s.wakeLocked()
		})
	}
	return s.watchLocked(), nil
}
