package redislease

import (
	"context"
	"slices"
	"time"
)

const (
	// A batch smaller than this waits for the callers who have just been answered,
	// as their next calls are moments away. A caller who is alone never waits.
	smallBatch = 64
	// A small batch also waits for one under way that has over this many times its
	// callers. Or else the last to wake would have every second round trip to itself.
	largeBatchRatio = 4

	// With two batches under way, Redis works on one while Go makes the next.
	// One that has taken stallAfter no longer counts as under way, so a dead
	// connection delays only its own calls.
	batchesUnderWay = 2
	stallAfter      = 20 * time.Millisecond

	// After a batch of payloads has taken slowPayload, they go one at a time: two would
	// only take twice as long. One that is abandoned still counts, until it ends or has
	// taken deadPayload. Or else each timeout would put more on a link that has too much.
	slowPayload = 250 * time.Millisecond
	deadPayload = 5 * time.Second

	// go-redis dials five times for one command. So a node that could not be
	// reached gets one batch at a time and, after paceAfter, one in each
	// paceEvery, which keeps it under ten attempts a second.
	paceAfter = 300 * time.Millisecond
	paceEvery = 650 * time.Millisecond
)

// A nodeQueue holds the calls for one lane of one node, and decides when they may be sent.
// The batcher's mutex guards all but node, lane and wake.
type nodeQueue struct {
	node
	lane lane
	// wake calls an idle worker. It holds a value only while workerCalled is set.
	wake chan struct{}

	calls         []*call  // not yet sent, in order of arrival
	batches       []*batch // sent, and awaited by somebody or of payloads; oldest first
	lastStart     time.Time
	downSince     time.Time
	paced         bool
	slow          bool // the last payloads to reach the node took slowPayload
	wakingCallers int  // have their answers, and have yet to run

	workerCalled bool // a worker is about to look at calls
	idleWorkers  int  // wait on wake, and have not been called
	timer        *time.Timer
	timerAt      time.Time // zero if the timer is not set
}

// A batch is the calls that a worker has taken from a queue, to send together.
type batch struct {
	queue   *nodeQueue
	calls   []*call
	ops     []*op // of calls
	callers int
	started time.Time
	// deadline is the latest of the callers', or zero if one has none.
	deadline time.Time
	cancel   context.CancelFunc

	awaited int // calls not abandoned; the batcher's mutex guards it
}

// nextStartLocked returns the earliest time for the next batch, which is zero if it
// may start at once. It reports false if a batch must finish, or a caller wake, first.
func (q *nodeQueue) nextStartLocked() (time.Time, bool) {
	switch n := len(q.batches); {
	case q.lane == lanePayloads && (n == laneLimits[q.lane].batches || n > 0 && q.slow):
		if i := slices.IndexFunc(q.batches, (*batch).abandoned); i >= 0 {
			return q.batches[i].started.Add(deadPayload), true
		}
		return time.Time{}, false
	case n == laneLimits[q.lane].batches, q.wakingCallers > 0 && len(q.calls) < smallBatch:
		return time.Time{}, false
	case q.paced, n > 0 && q.down.Load():
		return q.lastStart.Add(paceEvery), true
	case n >= batchesUnderWay:
		return q.batches[n-batchesUnderWay].started.Add(stallAfter), true
	case n > 0 && len(q.calls)*largeBatchRatio < min(q.batches[n-1].callers, smallBatch):
		return q.batches[n-1].started.Add(stallAfter), true
	default:
		return time.Time{}, true
	}
}

// takeLocked returns the next batch, or nil if none may start or nothing is queued.
func (q *nodeQueue) takeLocked(cancel context.CancelFunc) *batch {
	if len(q.calls) == 0 {
		return nil
	}
	now := time.Now()
	q.batches = slices.DeleteFunc(q.batches, func(b *batch) bool { return b.abandoned() && now.Sub(b.started) >= deadPayload })
	if at, ok := q.nextStartLocked(); !ok || at.After(now) {
		return nil
	}
	room := min(len(q.calls), laneLimits[q.lane].ops)
	b := &batch{queue: q, calls: make([]*call, 0, room), ops: make([]*op, 0, room), started: now, cancel: cancel}
	taken, size := 0, 0
	for _, c := range q.calls {
		if !c.abandoned {
			if size += c.size(); len(b.calls) == room || (size > maxBatchBytes && len(b.calls) > 0) {
				break
			}
			b.add(c)
		}
		taken++
	}
	q.calls = slices.Delete(q.calls, 0, taken)
	if len(q.calls) == 0 && cap(q.calls) > 4*maxBatchOps {
		q.calls = nil // free the memory of a burst
	}
	if b.awaited = len(b.calls); b.awaited == 0 {
		return nil
	}
	q.batches, q.lastStart = append(q.batches, b), now
	return b
}

func (b *batch) add(c *call) {
	n, deadline := len(b.calls), c.caller.deadline
	if n == 0 || b.calls[n-1].caller != c.caller {
		b.callers++
	}
	if n == 0 || deadline.IsZero() || !b.deadline.IsZero() && deadline.After(b.deadline) {
		b.deadline = deadline
	}
	c.batch = b
	b.calls, b.ops = append(b.calls, c), append(b.ops, &c.op)
}

func (b *batch) abandoned() bool { return b.awaited == 0 }

// context returns ctx with a deadline grace after b's, if b has one.
func (b *batch) context(ctx context.Context, grace time.Duration) context.Context {
	if b.deadline.IsZero() {
		return ctx
	}
	return &deadlineContext{ctx, b.deadline.Add(grace)}
}

// A deadlineContext has a deadline for go-redis to put on the socket, where the
// client has no timeouts but its contexts'. It needs no timer of its own,
// because a batch is cancelled when its last caller leaves, which is earlier.
type deadlineContext struct {
	context.Context
	deadline time.Time
}

func (c *deadlineContext) Deadline() (time.Time, bool) { return c.deadline, true }

// removeLocked stops counting b as under way.
func (q *nodeQueue) removeLocked(b *batch) {
	if i := slices.Index(q.batches, b); i >= 0 {
		q.batches = slices.Delete(q.batches, i, i+1)
	}
}

// finishLocked removes b, and notes whether it reached the node.
func (q *nodeQueue) finishLocked(b *batch, reached bool) {
	q.removeLocked(b)
	switch {
	case reached:
		q.down.Store(false)
		q.paced, q.slow = false, q.lane == lanePayloads && time.Since(b.started) >= slowPayload
	case b.abandoned():
		// An abandoned batch says nothing: it may have been cancelled, or
		// have waited on one dead connection while others worked.
	case !q.down.Swap(true):
		q.downSince = time.Now()
	default:
		q.paced = time.Since(q.downSince) >= paceAfter
	}
}

// timerFiresByLocked reports whether q's timer is set for no later than at.
func (q *nodeQueue) timerFiresByLocked(at time.Time) bool {
	return !q.timerAt.IsZero() && !q.timerAt.After(at)
}

// awaitWake reports whether an idle worker was called before ctx ended.
func (q *nodeQueue) awaitWake(ctx context.Context) bool {
	select {
	case <-q.wake:
		return true
	case <-ctx.Done():
		return false
	}
}

// takeWakeLocked reports whether a worker was called while it was about to end.
func (q *nodeQueue) takeWakeLocked() bool {
	select {
	case <-q.wake:
		return true
	default:
		return false
	}
}
