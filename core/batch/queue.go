package batch

import (
	"context"
	"slices"
	"time"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/internal/hooks"
)

// A queue has the callers who wait for one key. It lasts while there are any, and
// all that time exactly one batch waits for the key on their behalf.
type queue[In, Out any] struct {
	key     string
	calls   []*call[In, Out] // in order of arrival, among some that were left out
	waiting int
	next    *batch[In, Out]
	expiry  *time.Timer // ends the waits that have no deadline
}

// enqueue adds c to its key's queue. A caller that holds the key gets a queue of
// its own: the others are waiting for it to unlock. So does one that has no room to
// wait, and is served only if the key is free.
func (b *Batcher[In, Out]) enqueue(c *call[In, Out]) {
	b.mu.Lock()
	defer b.mu.Unlock()
	q := b.queues[c.Key]
	switch {
	case c.Reenters:
		q = b.newQueueLocked(guardOnly{context.Background(), c.Context.Value(core.ContextKey)}, c.Key)
	case !c.Counted:
		q = b.newQueueLocked(context.Background(), c.Key)
	case q == nil:
		if q = b.newQueueLocked(context.Background(), c.Key); b.queues == nil {
			b.queues = make(map[string]*queue[In, Out])
		}
		b.queues[c.Key] = q
	}
	c.queue = q
	if _, ok := c.Context.Deadline(); !ok {
		c.expires = time.Now().Add(hooks.DefaultWait)
	}
	q.calls = append(q.calls, c)
	q.waiting++
}

// guardOnly is a context that has a caller's guard, and nothing else of the caller's.
type guardOnly struct {
	context.Context
	guard any // the caller's value for core.ContextKey
}

func (c guardOnly) Value(key any) any {
	if key == core.ContextKey {
		return c.guard
	}
	return nil
}

func (b *Batcher[In, Out]) newQueueLocked(ctx context.Context, key string) *queue[In, Out] {
	q := &queue[In, Out]{key: key}
	q.expiry = time.AfterFunc(hooks.DefaultWait, func() { b.expire(q) })
	q.next = b.startBatch(ctx, q)
	return q
}

// removeLocked counts one caller fewer, and retires the queue after the last.
func (b *Batcher[In, Out]) removeLocked(q *queue[In, Out]) {
	if q.waiting--; q.waiting > 0 {
		return
	}
	q.expiry.Stop()
	if b.queues[q.key] == q {
		if delete(b.queues, q.key); len(b.queues) == 0 {
			b.queues = nil
		}
	}
}

// leaveOutLocked ends the wait of a caller whom no batch has taken.
func (b *Batcher[In, Out]) leaveOutLocked(c *call[In, Out]) {
	c.state = leftOut
	if b.removeLocked(c.queue); c.queue.waiting == 0 {
		c.withdraws = c.queue.next
	}
}

// compactLocked forgets the calls that were left out, once they are the majority.
func (q *queue[In, Out]) compactLocked() {
	if len(q.calls) > 2*q.waiting {
		q.calls = slices.DeleteFunc(q.calls, func(c *call[In, Out]) bool { return c.state != waiting })
	}
}

// takeLocked removes the first n callers who still want an answer, or all of them.
func (b *Batcher[In, Out]) takeLocked(q *queue[In, Out], n int) []*call[In, Out] {
	taken := make([]*call[In, Out], 0, min(n, q.waiting))
	for len(taken) < n && q.waiting > 0 {
		c := q.calls[0]
		q.calls[0], q.calls = nil, q.calls[1:]
		switch {
		case c.state != waiting:
		case c.Context.Err() != nil: // its goroutine has yet to notice
			c.state = leftOut
			b.removeLocked(q)
		default:
			taken = append(taken, c)
			b.removeLocked(q)
		}
	}
	return taken
}

// sweepLocked refuses the callers who would not be served in time.
func (b *Batcher[In, Out]) sweepLocked(q *queue[In, Out], sweep hooks.Sweep) {
	for _, c := range q.calls {
		if c.state != waiting {
			continue
		}
		if c.err = sweep(&c.Caller); c.err != nil {
			c.state = answered
			b.removeLocked(q)
			close(c.done)
		}
	}
	q.compactLocked()
}

// expire ends the default waits that have run out, and sets the timer for the next.
func (b *Batcher[In, Out]) expire(q *queue[In, Out]) {
	b.mu.Lock()
	defer b.mu.Unlock()
	next := hooks.DefaultWait
	for _, c := range q.calls {
		if c.state != waiting || c.expires.IsZero() {
			continue
		}
		if left := time.Until(c.expires); left > 0 {
			next = left
			break
		}
		b.leaveOutLocked(c)
		close(c.done)
	}
	if q.compactLocked(); q.waiting > 0 {
		q.expiry.Reset(next)
	}
}
