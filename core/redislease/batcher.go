package redislease

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/core"
)

// A worker stays this long for the next call, which then finds a goroutine
// whose stack has already grown.
const workerLinger = time.Second

var errSessionClosed = errors.New("redislease: session is closed")

// A call is an op on its way through the batcher. Its op belongs to a worker
// from when it is queued until it is answered, and for ever if it is abandoned.
type call struct {
	op
	// ticket is the one that the op may put in the store.
	ticket core.Ticket
	// detour is set by the sender, in place of an answer, if the key is on another node.
	detour *redis.Client

	// The batcher's mutex guards these.
	caller    *caller
	flight    *flight
	answered  bool
	abandoned bool
}

// A caller waits for some calls.
type caller struct {
	deadline time.Time // zero if it has none
	left     int
	done     chan struct{} // gets one value, when no call is left
	// lane is the one that answered last, until the caller has woken.
	lane *lane
}

// A single is a caller with one call. It is used again unless it was abandoned.
type single struct {
	caller
	calls [1]call
}

// A batcher lets calls that are made at the same time share a round trip.
// Workers do the I/O, because go-redis does not stop a read when a context ends.
type batcher struct {
	// send gives each call of a flight an answer or a detour.
	send func(context.Context, *flight)
	// orphaned is told of a ticket whose caller left before it was stored.
	orphaned func(core.Ticket)
	// grace is how long after its callers' deadlines a reply is still of use.
	grace time.Duration
	tasks *tasks

	spares sync.Pool // of singles

	mu    sync.Mutex
	route [buckets]*lane
}

func (b *batcher) laneLocked(node *redis.Client) *lane {
	for _, l := range &b.route {
		if l != nil && l.node == node {
			return l
		}
	}
	return &lane{node: node, wake: make(chan struct{}, 1)}
}

// do waits until every call is answered or ctx ends. Use [call.result] afterwards.
func (b *batcher) do(ctx context.Context, calls []call) error {
	if err := ctx.Err(); err != nil || len(calls) == 0 {
		return err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.awaitLocked(ctx, &caller{done: make(chan struct{}, 1)}, calls)
}

// single returns an empty call, to fill in and pass to [batcher.one].
func (b *batcher) single() *single {
	if s, ok := b.spares.Get().(*single); ok {
		return s
	}
	return &single{caller: caller{done: make(chan struct{}, 1)}}
}

// one is do for a single, which is not the caller's afterwards.
func (b *batcher) one(ctx context.Context, s *single, a *answer) {
	c, err := &s.calls[0], ctx.Err()
	b.mu.Lock()
	defer b.mu.Unlock()
	if err == nil {
		err = b.awaitLocked(ctx, &s.caller, s.calls[:])
	}
	if *a = c.result(err); err == nil && c.answered {
		*c = call{}
		b.spares.Put(s)
	}
}

// awaitLocked queues calls, and unlocks to wait for them.
func (b *batcher) awaitLocked(ctx context.Context, who *caller, calls []call) (err error) {
	who.left = len(calls)
	who.deadline, _ = ctx.Deadline()
	for i := range calls {
		calls[i].caller = who
		b.enqueueLocked(&calls[i])
	}

	b.mu.Unlock()
	select {
	case <-who.done:
	case <-ctx.Done():
		err = ctx.Err()
	}
	b.mu.Lock()

	if l := who.lane; l != nil {
		who.lane = nil
		l.waking--
		b.staffLocked(l)
	}
	if err != nil {
		b.abandonLocked(calls)
	}
	return err
}

// result is c's answer, given what [batcher.do] returned.
func (c *call) result(err error) answer {
	if c.answered {
		return c.answer
	}
	return answer{err: err}
}

func (c *call) answerLocked(l *lane) {
	if c.abandoned {
		return
	}
	c.answered = true
	if c.caller.left--; c.caller.left == 0 {
		c.caller.lane = l
		l.waking++
		c.caller.done <- struct{}{}
	}
}

func (b *batcher) routeLocked(c *call) *lane {
	if b.route[c.bucket] == nil {
		b.route[c.bucket] = b.laneLocked(nil)
	}
	return b.route[c.bucket]
}

func (b *batcher) enqueueLocked(c *call) {
	l := b.routeLocked(c)
	l.queue = append(l.queue, c)
	b.staffLocked(l)
}

// abandonLocked gives up the calls that have no answer yet. One that is still queued
// is never sent, and a flight that nobody wants is not retried.
func (b *batcher) abandonLocked(calls []call) {
	for i := range calls {
		c := &calls[i]
		if c.answered {
			continue
		}
		c.abandoned = true
		if f := c.flight; f != nil {
			if f.wanted--; f.wanted == 0 {
				f.cancel()
				f.lane.forgetLocked(f)
				b.staffLocked(f.lane)
			}
		}
	}
}

// staffLocked sees to it that somebody will take what is in l's queue.
func (b *batcher) staffLocked(l *lane) {
	if len(l.queue) == 0 || l.coming {
		return
	}
	switch at, ok := l.opensLocked(); {
	case !ok:
	case !at.IsZero() && (l.alarmBy(at) || time.Until(at) > 0):
		b.setAlarmLocked(l, at)
	case l.parked > 0:
		l.parked--
		l.coming = true
		l.wake <- struct{}{}
	case b.tasks.start(func() { b.work(l) }):
		l.coming = true
	default:
		for _, c := range l.queue {
			c.err = errSessionClosed
			c.answerLocked(l)
		}
		l.queue = nil
	}
}

// setAlarmLocked has l looked at again, no later than at.
func (b *batcher) setAlarmLocked(l *lane, at time.Time) {
	if l.alarmBy(at) {
		return
	}
	if l.alarmAt = at; l.alarm != nil {
		l.alarm.Reset(time.Until(at))
		return
	}
	l.alarm = time.AfterFunc(time.Until(at), func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		l.alarmAt = time.Time{}
		b.staffLocked(l)
	})
}

// work sends l's flights for as long as there are any.
func (b *batcher) work(l *lane) {
	linger := time.NewTimer(workerLinger)
	defer linger.Stop()
	// One context serves flight after flight, until one of them is given up.
	ctx, cancel := context.WithCancel(b.tasks.ctx)
	defer cancel()

	b.mu.Lock()
	defer b.mu.Unlock()
	l.coming = false
	for ctx.Err() == nil {
		f := l.takeLocked(cancel)
		b.staffLocked(l)
		if f != nil {
			b.flyLocked(ctx, f)
		} else if l.parked == batchesUnderWay || !b.parkLocked(l, linger) {
			break
		}
	}
	b.staffLocked(l)
}

// parkLocked unlocks, waits, and reports whether the worker was sent for.
func (b *batcher) parkLocked(l *lane, linger *time.Timer) (woken bool) {
	l.parked++
	b.mu.Unlock()
	linger.Reset(workerLinger)
	select {
	case <-l.wake:
		woken = true
	case <-linger.C:
	case <-b.tasks.ctx.Done():
	}
	b.mu.Lock()
	if !woken {
		select {
		case <-l.wake: // it came meanwhile
		default:
			l.parked--
			return false
		}
	}
	l.coming = false
	return true
}

// A deadlineContext has a deadline for go-redis to put on the socket, where the
// client has no timeouts but its contexts'. It needs no timer of its own,
// because a flight is cancelled when its last caller leaves.
type deadlineContext struct {
	context.Context
	deadline time.Time
}

func (c *deadlineContext) Deadline() (time.Time, bool) { return c.deadline, true }

// flyLocked unlocks to send f, and then gives the answers to its callers.
func (b *batcher) flyLocked(ctx context.Context, f *flight) {
	b.mu.Unlock()
	if !f.deadline.IsZero() {
		ctx = &deadlineContext{ctx, f.deadline.Add(b.grace)}
	}
	b.send(ctx, f)
	b.mu.Lock()

	f.lane.landLocked(f)
	var orphans []core.Ticket
	for _, c := range f.calls {
		if c.detour != nil {
			b.route[c.bucket] = b.laneLocked(c.detour)
			c.flight, c.detour = nil, nil
			b.enqueueLocked(c)
			continue
		}
		if c.abandoned && c.ticket.ID != 0 && c.status.stored() {
			orphans = append(orphans, c.ticket)
		}
		c.answerLocked(f.lane)
	}
	if len(orphans) > 0 {
		b.mu.Unlock()
		defer b.mu.Lock()
		for _, t := range orphans {
			b.orphaned(t)
		}
	}
}
