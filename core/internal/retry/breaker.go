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

	mu        sync.Mutex
	since     time.Time // when down last became zero, or stopped being
	lastError error
}

func (h *health) remember(err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.lastError = err
}

// change opens s's breaker or, given nil, closes it. It reports false if it was so already.
func (h *health) change(s *shard, outage *error) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if (s.outage.Load() == nil) == (outage == nil) {
		return false
	}
	s.outage.Store(outage)
	if outage != nil && h.down.Add(1) == 1 || outage == nil && h.down.Add(-1) == 0 {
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
		return *outage
	}
	return nil
}

// trip opens s's breaker, until a probe is answered.
func (c *Client) trip(s *shard, outage error) {
	if !c.health.change(s, &outage) {
		return
	}
	began := time.Now()
	c.Tasks.Go(func() {
		c.OnOutage(s.name, outage)
		c.OnProgress()
		if c.awaitRecovery(s) {
			c.health.change(s, nil)
			s.queue.flush()
			c.OnRecovery(s.name, time.Since(began))
		}
	})
}

// awaitRecovery probes until s answers, or reports false at shutdown.
//
// A probe has the whole timeout, since a slow store may need a new connection as well.
// The next does not wait for it, since it may be stuck on a dead one.
func (c *Client) awaitRecovery(s *shard) bool {
	probing, recovered := context.WithCancel(c.Shutdown)
	defer recovered()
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

// Health is what a Client has seen of its store.
type Health struct {
	Available       bool      // every shard is
	Since           time.Time // when Available last changed
	LastError       error
	Calls, Failures int64
}

// Health does no I/O.
func (c *Client) Health() Health {
	h := &c.health
	h.mu.Lock()
	defer h.mu.Unlock()
	failures := c.failures.Load()
	return Health{h.down.Load() == 0, h.since, h.lastError, failures + c.answers.Load(), failures}
}
