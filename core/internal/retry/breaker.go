package retry

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tierlock/tierlock/core/internal/errs"
)

// In an outage the pause between probes doubles from this to errs.ProbeInterval.
const firstProbe = 100 * time.Millisecond

// A breaker knows whether a store is down. It opens when a call fails and nothing
// was answered meanwhile, and closes when a probe gets through.
//
// Breaker libraries probe with a caller's request, which then waits out a timeout.
// This one probes in the background, so every caller is refused at once.
type breaker struct {
	outage atomic.Pointer[error] // what callers get; nil while the store is up

	mu        sync.Mutex
	since     time.Time // of the last change
	lastError error
}

func (b *breaker) remember(err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.lastError = err
}

// change opens or closes the breaker, and returns how long it had been otherwise.
func (b *breaker) change(from, to *error) (lasted time.Duration, changed bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.outage.CompareAndSwap(from, to) {
		return 0, false
	}
	lasted, b.since = time.Since(b.since), time.Now()
	return lasted, true
}

// Outage returns an error that matches errs.ErrUnavailable while the store is down.
func (c *Client) Outage() error {
	if outage := c.breaker.outage.Load(); outage != nil {
		return *outage
	}
	return nil
}

// trip opens the breaker, until a probe is answered.
func (c *Client) trip(outage error) {
	if _, changed := c.breaker.change(nil, &outage); !changed {
		return
	}
	c.Tasks.Go(func() {
		c.OnOutage(outage)
		c.OnProgress()
		if c.awaitRecovery() {
			lasted, _ := c.breaker.change(&outage, nil)
			c.queue.flush()
			c.OnRecovery(lasted)
		}
	})
}

// awaitRecovery probes until the store answers, or reports false at shutdown.
func (c *Client) awaitRecovery() bool {
	last := time.Now()
	for pause := firstProbe; c.Sleep(pause - rand.N(pause/3) - time.Since(last)); pause = min(2*pause, errs.ProbeInterval) {
		last = time.Now()
		if errs.Answered(c.Try(&c.firstTry, c.Probe)) {
			return true
		}
	}
	return false
}

// Health is what a Client has seen of its store.
type Health struct {
	Available       bool
	Since           time.Time // when Available last changed
	LastError       error
	Calls, Failures int64
}

// Health does no I/O.
func (c *Client) Health() Health {
	c.breaker.mu.Lock()
	defer c.breaker.mu.Unlock()
	failures := c.failures.Load()
	return Health{c.Outage() == nil, c.breaker.since, c.breaker.lastError, failures + c.answers.Load(), failures}
}
