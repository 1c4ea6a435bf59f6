package retry

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tierlock/tierlock/core/internal/errs"
)

// Each shard has a breaker. It opens when a call fails and the shard answered nothing
// meanwhile, and closes when a probe gets through.
//
// Breaker libraries probe with a caller's request, which then waits out a timeout.
// This one probes in the background, so every caller is refused at once.

// In an outage the pause between probes doubles from this to errs.ProbeInterval.
const firstProbe = 100 * time.Millisecond

// health sums up the breakers of all shards.
type health struct {
	down atomic.Int32 // shards; it changes under mu

	mu          sync.Mutex
	since       time.Time // when down last became zero, or stopped being
	lastError   error
	lastErrorAt time.Time
}

func (h *health) remember(err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.lastError, h.lastErrorAt = err, time.Now()
}

// An outage is one spell for which a shard's breaker is open.
type outage struct {
	err error              // what callers get
	end context.CancelFunc // stops its probes
}

// change replaces s's outage, of which one of the two is nil. It reports false if s no longer has from.
func (h *health) change(s *shard, from, to *outage) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !s.outage.CompareAndSwap(from, to) {
		return false
	}
	if to != nil && h.down.Add(1) == 1 || to == nil && h.down.Add(-1) == 0 {
		h.since = time.Now()
	}
	return true
}

// Outage returns an error that matches errs.ErrUnavailable while key's shard is down.
func (c *Client) Outage(key string) error {
	if c.health.down.Load() == 0 {
		return nil
	}
	if outage := c.shardOf(key).outage.Load(); outage != nil {
		return outage.err
	}
	return nil
}

// check probes s while a call is stalling in its second try too, unless s has answered
// another since that call's count of answers. A quiet process has no other way to tell
// trouble with one key or value from an outage.
func (c *Client) check(s *shard, answers int64) {
	if s.lastAnswer.Load() > answers || s.outage.Load() != nil || s.checking.Swap(true) {
		return
	}
	c.Tasks.Go(func() {
		defer s.checking.Store(false)
		if key, ok := c.ProbeKey(s.name); ok {
			_ = c.Try(key, &c.secondTry, func(ctx context.Context) error { return c.Probe(ctx, key) })
		}
	})
}

// trip opens s's breaker, until a probe is answered.
func (c *Client) trip(s *shard, err error) {
	probing, end := context.WithCancel(c.Shutdown)
	o := &outage{err, end}
	if !c.health.change(s, nil, o) {
		end()
		return
	}
	began := time.Now()
	c.Tasks.Go(func() {
		defer end()
		c.OnOutage(s.name, err)
		c.OnProgress()
		if c.awaitRecovery(probing, s, end) {
			c.health.change(s, o, nil)
			s.small.flush()
			s.large.flush()
			c.OnRecovery(s.name, time.Since(began))
		}
	})
}

// awaitRecovery probes until s answers, or reports false at shutdown.
//
// A probe has the whole timeout, since a slow store may need a new connection as well.
// The next does not wait for it, since it may be stuck on a dead one.
func (c *Client) awaitRecovery(probing context.Context, s *shard, recovered func()) bool {
	for pause := firstProbe; ; pause = min(2*pause, errs.ProbeInterval) {
		select {
		case <-time.After(pause - rand.N(pause/3)):
		case <-probing.Done():
			return c.Shutdown.Err() == nil
		}
		key, ok := c.ProbeKey(s.name)
		if !ok { // another server has taken its keys over
			return true
		}
		c.Tasks.Go(func() {
			if reached(c.Try(key, &c.whole, func(ctx context.Context) error { return c.Probe(ctx, key) })) {
				recovered()
			}
		})
	}
}

// Ping probes key's shard as [Client.Do] would, even if its breaker is open. An answer closes that.
func (c *Client) Ping(key string) error {
	s := c.shardOf(key)
	o := s.outage.Load()
	err := c.Do(key, func(ctx context.Context) error { return c.Probe(ctx, key) })
	if o != nil && reached(err) {
		c.health.change(s, o, nil)
		o.end()
	}
	return err
}

// Health is what a Client has seen of its store.
type Health struct {
	Available       bool      // every shard is
	Since           time.Time // when Available last changed
	LastError       error
	LastErrorAt     time.Time
	Calls, Failures int64
}

// Health does no I/O.
func (c *Client) Health() Health {
	h := &c.health
	h.mu.Lock()
	defer h.mu.Unlock()
	failures := c.failures.Load()
	return Health{h.down.Load() == 0, h.since, h.lastError, h.lastErrorAt, failures + c.answers.Load(), failures}
}
