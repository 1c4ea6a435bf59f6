package redislease

import (
	"context"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/core"
)

// A session turns core's requests into ops, and their answers into results.
type session struct {
	client redis.UniversalClient
	id     string
	names  names
	notify func(core.Notice)
	// waitsForAcks says that a grant counts only once replicas have it.
	waitsForAcks bool

	tasks    *tasks
	warnings *warnings
	batcher  *batcher
	listener *listener
	shards   *shardMap // nil unless the client is a cluster's
}

var (
	_ core.SharedSession = (*session)(nil)
	_ core.YieldSession  = (*session)(nil)
	_ core.StampSession  = (*session)(nil)
	_ core.RecordSession = (*session)(nil)
)

func newSession(b *Backend, settings core.Settings) *session {
	s := &session{
		client:       b.client,
		id:           settings.ID,
		names:        newNames(b.prefix, settings.Namespace),
		notify:       settings.Notify,
		waitsForAcks: b.acks != nil,
		tasks:        newTasks(),
		warnings:     &warnings{logger: settings.Logger, prefix: b.prefix},
	}
	sender := &sender{
		client:   b.client,
		acks:     b.acks,
		names:    s.names,
		counter:  s.names.counter(),
		program:  newProgram(s.names, settings.Lease),
		warnings: s.warnings,
	}
	if cluster, ok := b.client.(clusterClient); ok {
		s.shards = &shardMap{slots: newSlotLoader(cluster, s.tasks), names: s.names}
		sender.cluster, sender.shards = cluster, s.shards
	}
	sender.bySlot.Store(b.bySlot || s.shards != nil)
	s.batcher = &batcher{
		send:     sender.send,
		onOrphan: s.notifyIfOpen,
		grace:    settings.Lease,
		shards:   s.shards,
		tasks:    s.tasks,
	}
	s.listener = &listener{
		channel:   s.names.channel(s.id),
		tasks:     s.tasks,
		warnings:  s.warnings,
		onMessage: s.receiveNotice,
		onGap:     func() { s.notifyIfOpen(core.Notice{}) },
	}
	return s
}

// A clusterSession is a session whose keys are on several masters.
type clusterSession struct{ *session }

var _ core.ShardSession = clusterSession{}

func (s clusterSession) Shard(key string) string { return s.shards.name(bucketOf(key)) }

// millis rounds d up to whole milliseconds, and to at least one.
func millis(d time.Duration) int64 { return max(d-1, 0).Milliseconds() + 1 }

// newOp makes an op on the lock, record or semaphore, as kind says, that core calls key.
func (s *session) newOp(kind, key string, v verb, args ...string) (o op) {
	o.bucket = bucketOf(key)
	o.key = s.names.key(o.bucket, kind, key)
	o.set(v, args...)
	return o
}

func (s *session) Acquire(ctx context.Context, req core.AcquireRequest) (core.AcquireResult, error) {
	return s.acquire(ctx, req, false)
}

func (s *session) AcquireShared(ctx context.Context, req core.AcquireRequest) (core.AcquireResult, error) {
	return s.acquire(ctx, req, true)
}

func (s *session) acquire(ctx context.Context, req core.AcquireRequest, shared bool) (core.AcquireResult, error) {
	o := s.newOp(lockKind, req.Ticket.Key, acquireVerb(shared, req.Queue), ticketName(s.id, req.Ticket.ID), req.Trace)
	o.ticket = req.Ticket
	s.batcher.do(ctx, &o)
	return s.acquireResult(&o)
}

func acquireVerb(shared, queue bool) verb {
	switch {
	case shared && queue:
		return verbQueueShared
	case shared:
		return verbTryShared
	case queue:
		return verbQueue
	default:
		return verbTry
	}
}

func (s *session) acquireResult(a *op) (core.AcquireResult, error) {
	if a.err != nil {
		return core.AcquireResult{}, a.err
	}
	result := core.AcquireResult{Granted: a.status == statusGranted, Epoch: a.number, Trace: a.text}
	if a.status == statusWaiting {
		result.Notifies = s.notifies(a.bucket)
		result.AskWithin = time.Duration(a.millis) * time.Millisecond
		var ahead string
		if result.Trace, ahead, _ = strings.Cut(a.text, " "); ahead != "" {
			result.Ahead, _ = strconv.Atoi(ahead) // only a hint
		}
	}
	return result, nil
}

// notifies notes that a ticket waits in bucket, and reports whether its notice would arrive.
func (s *session) notifies(bucket uint8) bool {
	client := s.client
	if s.shards != nil { // a cluster's client would choose any node, even one that is down
		client = s.shards.masters[bucket].Load()
	}
	return !s.warnings.publishDenied.Load() && s.listener.keepListening(client)
}

func (s *session) Yield(ctx context.Context, req core.YieldRequest) (core.YieldResult, error) {
	o := s.newOp(lockKind, req.Acquire.Ticket.Key, verbYield,
		ticketName(s.id, req.Release.Ticket.ID), req.Release.Trace,
		string(rune(acquireVerb(req.Shared, req.Acquire.Queue))), ticketName(s.id, req.Acquire.Ticket.ID), req.Acquire.Trace)
	o.ticket = req.Acquire.Ticket
	s.batcher.do(ctx, &o)
	result, err := s.acquireResult(&o)
	return core.YieldResult{Lost: o.lost, Acquire: result}, err
}

func (s *session) Release(ctx context.Context, req core.ReleaseRequest) error {
	o := s.newOp(lockKind, req.Ticket.Key, verbRelease, ticketName(s.id, req.Ticket.ID), req.Trace)
	s.batcher.do(ctx, &o)
	if o.lost {
		return core.ErrLost
	}
	return o.err
}

func (s *session) Renew(ctx context.Context, reqs []core.RenewRequest) []error {
	ops := make([]op, len(reqs))
	for i, req := range reqs {
		ops[i] = s.newOp(lockKind, req.Ticket.Key, verbRenew,
			ticketName(s.id, req.Ticket.ID), req.Trace, strconv.FormatInt(req.Epoch, 10))
	}
	s.batcher.doAll(ctx, ops)
	errs := make([]error, len(reqs))
	for i := range ops {
		if errs[i] = ops[i].err; errs[i] == nil && ops[i].status == statusGone {
			errs[i] = core.ErrLost
		}
	}
	return errs
}

func (s *session) Stamp(ctx context.Context, key string) (int64, error) {
	o := s.newOp(lockKind, key, verbStamp, strconv.FormatInt(rand.Int64N(1<<52), 10))
	s.batcher.do(ctx, &o)
	if o.err != nil || o.status != statusDone {
		return 0, o.err
	}
	return o.number, nil
}

func (s *session) Validate(ctx context.Context, key string, stamp int64) (bool, error) {
	o := s.newOp(lockKind, key, verbValidate, strconv.FormatInt(stamp, 10))
	s.batcher.do(ctx, &o)
	return o.err == nil && o.status == statusDone, o.err
}

var smallRecordText = strconv.Itoa(smallRecord)

func (s *session) Swap(ctx context.Context, reqs []core.SwapRequest) []core.SwapResult {
	ops := make([]op, len(reqs))
	for i, req := range reqs {
		v := verbSwap
		if req.Live {
			v = verbSwapLive
		}
		// Old and New are copied, because a worker may read them after Swap has returned.
		ops[i] = s.newOp(onceKind, req.Key, v, string(req.Old), string(req.New), strconv.FormatInt(millis(req.Keep), 10), smallRecordText)
	}
	s.batcher.doAll(ctx, ops)
	results := make([]core.SwapResult, len(reqs))
	for i := range ops {
		switch a := &ops[i].answer; {
		case a.err != nil:
			results[i].Err = a.err
		case a.status == statusDone:
			results[i].Swapped = true
		default:
			results[i] = core.SwapResult{
				Data: []byte(a.text),
				Live: a.number == 1,
				Keep: time.Duration(max(a.millis-1, 0)) * time.Millisecond,
			}
		}
	}
	return results
}

func (s *session) Close() error {
	s.tasks.stop()
	return nil
}

func (s *session) notifyIfOpen(n core.Notice) {
	if s.tasks.ctx.Err() == nil {
		s.notify(n)
	}
}

// receiveNotice passes a message from the session's channel to core.
func (s *session) receiveNotice(message string) {
	n, err := s.names.parseNotice(message)
	if err != nil { // n is zero, so every waiter asks again
		s.warnings.unreadableNotice(err)
	}
	if s.waitsForAcks { // the waiter must ask again, because only a call waits for replicas
		n.Epoch, n.Version, n.Ahead = 0, 0, 0
	}
	s.notifyIfOpen(n)
}
