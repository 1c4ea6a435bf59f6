package redislease

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/core"
)

// A worker younger than this waits for more calls, which then find a goroutine
// whose stack has already grown. An older one ends when it has nothing to send.
const workerLife = time.Second

var errSessionClosed = errors.New("redislease: session is closed")

// A batcher lets calls that are made at the same time share a round trip.
// Workers do the I/O, because go-redis does not stop a read when a context ends.
type batcher struct {
	// send is [sender.send].
	send func(context.Context, *node, []*op) (reached bool)
	// onOrphan is given a notice for each ticket that was stored for a caller who had left.
	onOrphan func(core.Notice)
	// grace is how long after its callers' deadlines a reply is still of use.
	grace  time.Duration
	tasks  *tasks
	shards *shardMap // nil unless the client is a cluster's

	spareCallers sync.Pool // each with one call

	mu       sync.Mutex
	queues   [buckets]*nodeQueues // by bucket; the buckets of one node share them
	arrivals uint64               // counts calls
}

// A call is an op on its way through the batcher. The op belongs to a worker from
// when it is queued until it is answered, and for ever if it is abandoned.
type call struct {
	op

	// The batcher's mutex guards these.
	caller    *caller
	arrival   uint64
	batch     *batch // nil while the call is queued
	answered  bool
	abandoned bool
}

// A caller is a goroutine that waits for some calls.
type caller struct {
	calls    []call
	deadline time.Time     // zero if it has none
	done     chan struct{} // gets one value, when every call is answered

	// The batcher's mutex guards these.
	unanswered int
	wokenBy    *nodeQueue // counts this caller among its waking ones
}

func newCaller(calls int) *caller {
	return &caller{calls: make([]call, calls), done: make(chan struct{}, 1)}
}

// do sets o's answer, which is the error of ctx if that ends first.
func (b *batcher) do(ctx context.Context, o *op) {
	who, ok := b.spareCallers.Get().(*caller)
	if !ok {
		who = newCaller(1)
	}
	c := &who.calls[0]
	c.op = *o
	err := b.await(ctx, who)
	if o.answer = c.answerOr(err); err == nil {
		*c = call{}
		b.spareCallers.Put(who)
	}
}

// doAll is do for many ops.
func (b *batcher) doAll(ctx context.Context, ops []op) {
	if len(ops) == 0 {
		return
	}
	who := newCaller(len(ops))
	for i := range ops {
		who.calls[i].op = ops[i]
	}
	err := b.await(ctx, who)
	for i := range ops {
		ops[i].answer = who.calls[i].answerOr(err)
	}
}

func (c *call) answerOr(err error) answer {
	if c.answered {
		return c.answer
	}
	return answer{err: err}
}

// await queues who's calls, and waits until all are answered or ctx ends.
func (b *batcher) await(ctx context.Context, who *caller) (err error) {
	if err := ctx.Err(); err != nil {
		return err
	}
	who.deadline, _ = ctx.Deadline()

	b.mu.Lock()
	who.unanswered = len(who.calls)
	for i := range who.calls {
		b.arrivals++
		who.calls[i].caller, who.calls[i].arrival = who, b.arrivals
		b.enqueueLocked(&who.calls[i])
	}
	b.mu.Unlock()

	select {
	case <-who.done:
	case <-ctx.Done():
		err = ctx.Err()
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	if err != nil {
		b.abandonLocked(who)
	}
	if q := who.wokenBy; q != nil {
		who.wokenBy = nil
		q.wakingCallers--
		b.dispatchLocked(q)
	}
	return err
}

// enqueueLocked queues c for its node and lane. One that is queued again keeps its place.
func (b *batcher) enqueueLocked(c *call) {
	var master *redis.Client
	if b.shards != nil {
		master = b.shards.masters[c.bucket].Load()
	}
	if queues := b.queues[c.bucket]; queues == nil || queues.master() != master {
		b.queues[c.bucket] = b.queuesForLocked(master)
	}
	q := &b.queues[c.bucket][c.lane()]
	place := len(q.calls)
	for place > 0 && q.calls[place-1].arrival > c.arrival {
		place--
	}
	q.calls = slices.Insert(q.calls, place, c)
	b.dispatchLocked(q)
}

// queuesForLocked finds or makes the queues of a cluster's master or, given nil,
// of the default node.
func (b *batcher) queuesForLocked(master *redis.Client) *nodeQueues {
	for _, queues := range &b.queues {
		if queues != nil && queues.master() == master {
			return queues
		}
	}
	return newNodeQueues(master)
}

// abandonLocked gives up who's calls that have no answer yet. One that is still
// queued is never sent, and a batch that nobody waits for is cancelled.
func (b *batcher) abandonLocked(who *caller) {
	for i := range who.calls {
		c := &who.calls[i]
		if c.answered {
			continue
		}
		c.abandoned = true
		if sent := c.batch; sent != nil {
			if sent.awaited--; sent.awaited == 0 {
				sent.cancel()
				if sent.queue.lane != lanePayloads { // which still takes up the link
					sent.queue.removeLocked(sent)
				}
				b.dispatchLocked(sent.queue)
			}
		}
	}
}

// dispatchLocked wakes or starts a worker if q may send a batch now, and sets
// q's timer if it may later.
func (b *batcher) dispatchLocked(q *nodeQueue) {
	if len(q.calls) == 0 || q.workerCalled {
		return
	}
	switch at, ok := q.nextStartLocked(); {
	case !ok: // the batch that finishes, or the caller that wakes, dispatches again
	case !at.IsZero() && (q.timerFiresByLocked(at) || time.Until(at) > 0):
		b.setTimerLocked(q, at)
	case q.idleWorkers > 0:
		q.idleWorkers--
		q.workerCalled = true
		q.wake <- struct{}{}
	case b.tasks.start(func() { b.work(q) }):
		q.workerCalled = true
	default:
		for _, c := range q.calls {
			c.err = errSessionClosed
			c.answerLocked(q)
		}
		q.calls = nil
	}
}

// setTimerLocked has q dispatched again, no later than at.
func (b *batcher) setTimerLocked(q *nodeQueue, at time.Time) {
	if q.timerFiresByLocked(at) {
		return
	}
	if q.timerAt = at; q.timer != nil {
		q.timer.Reset(time.Until(at))
		return
	}
	q.timer = time.AfterFunc(time.Until(at), func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		q.timerAt = time.Time{}
		b.dispatchLocked(q)
	})
}

// work is a worker. It sends q's batches, one at a time.
func (b *batcher) work(q *nodeQueue) {
	// One context serves batch after batch. The worker ends if one is cancelled.
	ctx, cancel := context.WithCancel(b.tasks.ctx)
	defer cancel()
	young, stop := context.WithTimeout(ctx, workerLife)
	defer stop()

	b.mu.Lock()
	defer b.mu.Unlock()
	defer b.dispatchLocked(q)
	q.workerCalled = false
	for ctx.Err() == nil {
		next := q.takeLocked(cancel)
		b.dispatchLocked(q)
		if next != nil {
			b.mu.Unlock()
			reached := b.send(next.context(ctx, b.grace), &q.node, next.ops)
			b.mu.Lock()
			if orphans := b.finishLocked(next, reached); len(orphans) > 0 {
				b.mu.Unlock()
				for _, n := range orphans {
					b.onOrphan(n)
				}
				b.mu.Lock()
			}
			continue
		}

		if q.idleWorkers == batchesUnderWay {
			return
		}
		q.idleWorkers++
		b.mu.Unlock()
		woken := q.awaitWake(young)
		b.mu.Lock()
		if !woken && !q.takeWakeLocked() {
			q.idleWorkers--
			return
		}
		q.workerCalled = false
	}
}

// finishLocked gives the callers of a batch their answers, and queues unfinished
// calls again. It returns notices for the tickets that were stored for callers who have left.
func (b *batcher) finishLocked(sent *batch, reached bool) (orphans []core.Notice) {
	sent.queue.finishLocked(sent, reached)
	for _, c := range sent.calls {
		if c.unfinished() {
			c.batch = nil
			b.enqueueLocked(c)
			continue
		}
		if c.abandoned && c.ticket.ID != 0 && c.status.stored() {
			orphans = append(orphans, core.Notice{Ticket: c.ticket, Permits: c.verb == verbPermits})
		}
		c.answerLocked(sent.queue)
	}
	return orphans
}

// answerLocked marks c as answered by q, and wakes its caller if it was the last.
func (c *call) answerLocked(q *nodeQueue) {
	if c.abandoned {
		return
	}
	c.answered = true
	if c.caller.unanswered--; c.caller.unanswered == 0 {
		c.caller.wokenBy = q
		q.wakingCallers++
		c.caller.done <- struct{}{}
	}
}
