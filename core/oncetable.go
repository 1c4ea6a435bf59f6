package core

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/tierlock/tierlock/core/internal/pool"
	"github.com/tierlock/tierlock/core/internal/record"
)

const (
	// Those who await an attempt in another process ask at growing intervals.
	firstOncePoll = 5 * time.Millisecond
	maxOncePoll   = 250 * time.Millisecond

	// What a cached result takes beyond its key and bytes, and a guess at the total.
	resultOverhead = 400
	typicalResult  = 2048
)

// The onceTable is the local tier of Once. Duplicates within a process share one
// question to the store, and need none while the attempt runs here.
type onceTable struct {
	results *pool.Pool[*finding] // nil if there is no cache

	mu    sync.Mutex
	slots map[string]*slot // nil when empty, which frees it after a burst
}

// A slot is a key's state while calls are using it. The table's mutex guards it.
type slot struct {
	users, waiters int
	changed        chan struct{} // made on demand, and closed at the next change
	attempt        *attempt      // that this process is running or saving
	asking         bool          // a question or a withdrawal is in flight
	asked          uint64        // counts questions
	found          *finding      // the latest answer
	foundBy        uint64        // and its question
	backoff        time.Duration
	poll           *time.Timer // pending while callers await another process
}

func (t *onceTable) init(cacheBytes int64) (err error) {
	if cacheBytes > 0 {
		t.results, err = pool.New[*finding](cacheBytes/typicalResult+1, cacheBytes)
	}
	return err
}

func (t *onceTable) close() {
	if t.results != nil {
		t.results.Close()
	}
}

func (t *onceTable) cached(key string, now time.Duration) *finding {
	if t.results != nil {
		if f, ok := t.results.Get(key); ok && now < f.expires {
			return f
		}
	}
	return nil
}

// cache keeps a finished result. It waits for Ristretto, so that a retry which
// follows at once finds it.
func (t *onceTable) cache(key string, f *finding, now time.Duration) {
	if t.results != nil && f.State == record.Done && now < f.expires {
		t.results.Put(key, f, int64(len(key)+len(f.Result)+resultOverhead), f.expires-now)
		t.results.Wait()
	}
}

func (t *onceTable) empty() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.slots) == 0
}

func (t *onceTable) wakeAll() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, s := range t.slots {
		s.wakeLocked()
	}
}

func (s *slot) wakeLocked() {
	if s.changed != nil {
		close(s.changed)
		s.changed = nil
	}
}

func (s *slot) watchLocked() <-chan struct{} {
	if s.changed == nil {
		s.changed = make(chan struct{})
	}
	return s.changed
}

// changeSlot calls change under the table's mutex, wakes the slot's callers, and
// removes the slot if nothing needs it any more.
func (l *Locker) changeSlot(key string, s *slot, change func()) {
	l.onces.mu.Lock()
	defer l.onces.mu.Unlock()
	change()
	s.wakeLocked()
	l.tidySlotLocked(key, s)
}

func (l *Locker) tidySlotLocked(key string, s *slot) {
	if s.users > 0 || s.asking || s.attempt != nil {
		return
	}
	if s.poll != nil {
		s.poll.Stop()
	}
	t := &l.onces
	if delete(t.slots, key); len(t.slots) == 0 {
		t.slots = nil
	}
	l.progressed()
}

func (c *onceCall) join() {
	t := &c.locker.onces
	t.mu.Lock()
	defer t.mu.Unlock()
	if c.slot = t.slots[c.key]; c.slot == nil {
		if t.slots == nil {
			t.slots = make(map[string]*slot)
		}
		c.slot = new(slot)
		t.slots[c.key] = c.slot
	}
	c.slot.users++
	c.seen = c.slot.asked
}

func (c *onceCall) leave() {
	l := c.locker
	l.onces.mu.Lock()
	defer l.onces.mu.Unlock()
	if c.deadline != nil {
		c.deadline.Stop()
		c.slot.waiters--
		l.waiters.Add(-1)
	}
	c.slot.users--
	l.tidySlotLocked(c.key, c.slot)
}

// find learns the key's present state, or claims the key. It trusts another
// caller's answer only if the question was asked after this call last looked:
// an attempt that was running before that may have finished since.
func (c *onceCall) find(ctx context.Context) (*attempt, *finding, error) {
	l, s := c.locker, c.slot
	for {
		l.onces.mu.Lock()
		var (
			f       *finding
			changed <-chan struct{}
			outage  = l.records.outage()
		)
		switch {
		case l.closing.Load():
			f = &finding{err: ErrClosed}
		case s.attempt != nil:
			f = &s.attempt.running
		case s.found != nil && (s.foundBy > c.seen || s.found.State == record.Done && l.now() < s.found.expires):
			f, c.seen = s.found, s.foundBy
		case outage != nil:
			f = &finding{err: outage}
		case s.asking:
			changed = s.watchLocked()
		default:
			s.asking, s.found = true, nil
			s.asked++
			c.seen = s.asked
			l.onces.mu.Unlock()
			return c.claim(ctx)
		}
		l.onces.mu.Unlock()
		if changed == nil {
			return nil, f, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, nil, contextError(ctx)
		}
	}
}

var errAwaited = &refusal{fmt.Errorf("%w: %w", ErrTimeout, errRunning), time.Second}

// pause waits until it is worth looking again at the running attempt that f found.
func (c *onceCall) pause(ctx context.Context, f *finding) error {
	changed, err := c.park(f)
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
		return contextError(ctx)
	}
}

// park counts the call as a waiter, and returns what to wait on. That is nil if
// the slot has changed since f was found.
func (c *onceCall) park(f *finding) (<-chan struct{}, error) {
	l, s := c.locker, c.slot
	l.onces.mu.Lock()
	defer l.onces.mu.Unlock()
	if c.deadline == nil {
		c.deadline = time.NewTimer(c.await)
		s.waiters++
		if total := l.waiters.Add(1); s.waiters > l.keyWaiters || total > int64(l.totalWaiters) {
			return nil, &refusal{fmt.Errorf("%w: the limits are %d for one key and %d in all", ErrOverloaded, l.keyWaiters, l.totalWaiters), time.Second}
		}
	}
	switch {
	case l.closing.Load():
		return nil, ErrClosed
	case s.attempt != nil:
	case s.found != f && !s.asking:
		return nil, nil
	case s.poll == nil:
		s.backoff = min(max(firstOncePoll, s.backoff*3/2), maxOncePoll)
		s.poll = time.AfterFunc(s.backoff-rand.N(s.backoff/4), func() {
			l.onces.mu.Lock()
			defer l.onces.mu.Unlock()
			s.poll = nil
			s.wakeLocked()
		})
	}
	return s.watchLocked(), nil
}
