package retry

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tierlock/tierlock/core/internal/errs"
)

const (
	maxInFlight = 256
	queuePause  = 250 * time.Millisecond
	// A large job may take this many times the timeout. Nobody waits for it, and one
	// that is too slow for the link would be sent again and again.
	largeJobTimeouts = 8
)

// A Subject is what a [Job] is about. Tickets and records have keys of their own.
type Subject struct {
	Key    string
	Record bool
}

// A Job is a call that nobody waits for, and that is worth repeating for a while, such
// as taking back a ticket or a claim.
type Job struct {
	Subject
	Size   int           // of what it sends, if that may be large
	Within time.Duration // after this it is given up
	Call   Call
}

type queuedJob struct {
	Job
	until time.Time
	over  atomic.Bool // it was answered, or given up
}

// A retryQueue has one shard's small jobs, or its large ones. One goroutine makes their
// calls. It runs only while there are some, and leaves the store alone during an outage.
type retryQueue struct {
	mu      sync.Mutex
	jobs    []*queuedJob
	running bool
	failing bool          // some of the last batch were not answered
	wake    chan struct{} // ends the goroutine's pause
}

// Enqueue has a job tried in the background until it is answered. It does not block.
func (c *Client) Enqueue(job Job) {
	if c.Shutdown.Err() != nil {
		return
	}
	s := c.shardOf(job.Key)
	q, limit := &s.small, &c.secondTry
	if job.Size >= windowUnit {
		q, limit = &s.large, &c.largeJob
	}
	queued := &queuedJob{Job: job, until: time.Now().Add(job.Within)}
	c.backlog.add(queued)

	q.mu.Lock()
	defer q.mu.Unlock()
	q.jobs = append(q.jobs, queued)
	if !q.running {
		q.running, q.wake = true, make(chan struct{}, 1)
		wake := q.wake
		c.Tasks.Go(func() { c.drainQueue(s, q, limit, wake) })
	}
}

// Settle makes the calls of a subject's jobs now, as part of the try that ctx belongs to.
// A call that follows then cannot find what an earlier one has yet to take back or to save.
func (c *Client) Settle(ctx context.Context, about Subject) error {
	for _, job := range c.backlog.of(about) {
		if err := job.Call(ctx); !errs.Answered(err) {
			return err
		}
		c.backlog.end(job)
	}
	return nil
}

// Pending reports whether there are jobs that the store is likely to answer.
func (c *Client) Pending() bool {
	for s := range c.shards.each {
		if s.outage.Load() == nil && (s.small.pending() || s.large.pending()) {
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

// flush has the jobs tried now, as the store is back.
func (q *retryQueue) flush() {
	q.mu.Lock()
	defer q.mu.Unlock()
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

func (c *Client) drainQueue(s *shard, q *retryQueue, limit *TimeLimit, wake <-chan struct{}) {
	var failed []*queuedJob
	for {
		batch, more := c.nextBatch(s, q, failed)
		c.OnProgress()
		if !more {
			return
		}
		if failed = c.tryAll(batch, limit); len(failed) == 0 && len(batch) > 0 {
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

// nextBatch puts back the jobs that failed and takes a batch, which is empty during
// an outage. It reports false when no jobs are left.
func (c *Client) nextBatch(s *shard, q *retryQueue, failed []*queuedJob) (batch []*queuedJob, more bool) {
	now := time.Now()
	q.mu.Lock()
	defer q.mu.Unlock()
	q.failing = len(failed) > 0
	q.jobs = slices.DeleteFunc(append(q.jobs, failed...), func(job *queuedJob) bool {
		if !now.Before(job.until) {
			c.backlog.end(job)
		}
		return job.over.Load()
	})
	if len(q.jobs) == 0 {
		q.jobs, q.running, q.failing = nil, false, false
		return nil, false
	}
	if s.outage.Load() == nil {
		n := min(len(q.jobs), maxInFlight)
		batch = slices.Clone(q.jobs[:n])
		q.jobs = slices.Delete(q.jobs, 0, n)
	}
	return batch, true
}

// tryAll tries jobs side by side, so that a back end can send them together, and
// returns those that failed.
func (c *Client) tryAll(batch []*queuedJob, limit *TimeLimit) (failed []*queuedJob) {
	var wg sync.WaitGroup
	for _, job := range batch {
		wg.Go(func() {
			if errs.Answered(c.Try(job.Key, limit, job.Call)) {
				c.backlog.end(job)
			}
		})
	}
	wg.Wait()
	return slices.DeleteFunc(batch, func(job *queuedJob) bool { return job.over.Load() })
}

// A backlog finds the jobs of all queues by subject. Its mutex is taken last.
type backlog struct {
	size atomic.Int64 // spares calls the mutex while there are none

	mu   sync.Mutex
	jobs map[Subject][]*queuedJob // nil when empty, which frees it after an outage
}

func (b *backlog) add(job *queuedJob) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.size.Add(1) == 1 {
		b.jobs = make(map[Subject][]*queuedJob)
	}
	b.jobs[job.Subject] = append(b.jobs[job.Subject], job)
}

func (b *backlog) of(about Subject) []*queuedJob {
	if b.size.Load() == 0 {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.jobs[about])
}

func (b *backlog) end(job *queuedJob) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if job.over.Swap(true) {
		return
	}
	switch rest := slices.DeleteFunc(b.jobs[job.Subject], func(other *queuedJob) bool { return other == job }); {
	case b.size.Add(-1) == 0:
		b.jobs = nil
	case len(rest) == 0:
		delete(b.jobs, job.Subject)
	default:
		b.jobs[job.Subject] = rest
	}
}
