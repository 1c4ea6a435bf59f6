package retry

import (
	"slices"
	"sync"
	"time"

	"github.com/tierlock/tierlock/core/internal/errs"
)

const (
	maxInFlight = 256
	queuePause  = 250 * time.Millisecond
)

// A retryQueue has one shard's calls that nobody waits for, and that are worth repeating for a
// while, such as taking back a ticket or a claim. One goroutine makes them. It runs
// only while there are some, and leaves the store alone during an outage.
type retryQueue struct {
	mu      sync.Mutex
	calls   []queuedCall
	running bool
	failing bool          // some of the last batch were not answered
	wake    chan struct{} // ends the goroutine's pause
}

type queuedCall struct {
	key   string
	call  Call
	until time.Time
}

// Enqueue has a call about key tried in the background until it is answered, for up to d. It does not block.
func (c *Client) Enqueue(key string, d time.Duration, call Call) {
	if c.Shutdown.Err() != nil {
		return
	}
	s := c.shardOf(key)
	q := &s.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	q.calls = append(q.calls, queuedCall{key, call, time.Now().Add(d)})
	if !q.running {
		q.running, q.wake = true, make(chan struct{}, 1)
		wake := q.wake
		c.Tasks.Go(func() { c.drainQueue(s, wake) })
	}
}

// Pending reports whether there are queued calls that the store is likely to answer.
func (c *Client) Pending() bool {
	for s := range c.shards.each {
		if s.outage.Load() == nil && s.queue.pending() {
			return true
		}
	}
	return false
}

func (q *retryQueue) pending() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.running && !q.failing
}

// flush has the calls tried now, as the store is back.
func (q *retryQueue) flush() {
	q.mu.Lock()
	defer q.mu.Unlock()
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

func (c *Client) drainQueue(s *shard, wake <-chan struct{}) {
	var failed []queuedCall
	for {
		batch, more := s.nextBatch(failed)
		c.OnProgress()
		if !more {
			return
		}
		if failed = c.tryAll(batch); len(failed) == 0 && len(batch) > 0 {
			continue
		}
		select {
		case <-time.After(queuePause):
		case <-wake:
		case <-c.Shutdown.Done():
			return
		}
	}
}

// nextBatch puts back the calls that failed and takes a batch, which is empty during
// an outage. It reports false when no calls are left.
func (s *shard) nextBatch(failed []queuedCall) (batch []queuedCall, more bool) {
	q, now := &s.queue, time.Now()
	q.mu.Lock()
	defer q.mu.Unlock()
	q.failing = len(failed) > 0
	q.calls = slices.DeleteFunc(append(q.calls, failed...), func(c queuedCall) bool { return !now.Before(c.until) })
	if len(q.calls) == 0 {
		q.calls, q.running, q.failing = nil, false, false
		return nil, false
	}
	if s.outage.Load() == nil {
		n := min(len(q.calls), maxInFlight)
		batch, q.calls = q.calls[:n:n], q.calls[n:]
	}
	return batch, true
}

// tryAll tries calls side by side, so that a back end can send them together, and
// returns those that failed.
func (c *Client) tryAll(batch []queuedCall) (failed []queuedCall) {
	results := make([]error, len(batch))
	var wg sync.WaitGroup
	for i, queued := range batch {
		wg.Go(func() { results[i] = c.Try(queued.key, &c.secondTry, queued.call) })
	}
	wg.Wait()
	for i, err := range results {
		if !errs.Answered(err) {
			failed = append(failed, batch[i])
		}
	}
	return failed
}
