package redislease

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tierlock/tierlock/core"
)

// A session translates between core's requests and the script's operations.
type session struct {
	id     string
	names  names
	notify func(core.Notice)
	logger *slog.Logger
	// acked says that a grant counts only once replicas have it.
	acked bool

	tasks    *tasks
	batcher  *batcher
	listener *listener

	muted                             atomic.Bool // the user may not publish
	warnEviction, warnPoll, warnParse sync.Once
}

var (
	_ core.SharedSession = (*session)(nil)
	_ core.YieldSession  = (*session)(nil)
	_ core.StampSession  = (*session)(nil)
	_ core.RecordSession = (*session)(nil)
)

func newSession(b *Backend, settings core.Settings) *session {
	s := &session{
		id:     settings.ID,
		names:  newNames(settings.Namespace),
		notify: settings.Notify,
		logger: settings.Logger,
		acked:  b.acks != nil,
		tasks:  newTasks(),
	}
	// The script rounds the time down, so it gets a millisecond more.
	lease := millis(settings.Lease) + 1
	out := &sender{
		client:   b.client,
		acks:     b.acks,
		names:    s.names,
		counter:  s.names.counter(),
		lease:    strconv.FormatInt(lease, 10),
		reported: s.reported,
	}
	out.cluster, _ = b.client.(clusterClient)
	out.slotted.Store(out.cluster != nil)
	s.batcher = &batcher{
		send:     out.send,
		orphaned: func(t core.Ticket) { s.tell(core.Notice{Ticket: t}) },
		grace:    settings.Lease,
		tasks:    s.tasks,
	}
	s.listener = &listener{
		client:      b.client,
		channel:     channelPrefix + s.id,
		tasks:       s.tasks,
		received:    s.received,
		interrupted: func() { s.tell(core.Notice{}) },
		denied:      func(err error) { s.warnPolling(slog.Any("error", err)) },
	}
	return s
}

// millis rounds d up to whole milliseconds, and to at least one.
func millis(d time.Duration) int64 { return max(d-1, 0).Milliseconds() + 1 }

func (s *session) prepare(c *call, kind, key string, v verb, args ...string) {
	c.bucket = bucketOf(key)
	c.key = s.names.key(c.bucket, kind, key)
	c.set(v, args...)
}

// onTicket makes the call for an operation whose first arguments are t and a trace.
func (s *session) onTicket(v verb, t core.Ticket, trace string) *single {
	one := s.batcher.single()
	c := &one.calls[0]
	s.prepare(c, lockKind, t.Key, v, ticketName(s.id, t.ID), trace)
	if v != verbRelease {
		c.ticket = t
	}
	return one
}

// onKey runs an operation on a lock that needs no ticket.
func (s *session) onKey(ctx context.Context, key string, v verb, arg int64) (a answer) {
	one := s.batcher.single()
	s.prepare(&one.calls[0], lockKind, key, v, strconv.FormatInt(arg, 10))
	s.batcher.one(ctx, one, &a)
	return a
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

func (s *session) Acquire(ctx context.Context, req core.AcquireRequest) (core.AcquireResult, error) {
	var a answer
	s.batcher.one(ctx, s.onTicket(acquireVerb(false, req.Queue), req.Ticket, req.Trace), &a)
	return s.standing(&a)
}

func (s *session) AcquireShared(ctx context.Context, req core.AcquireRequest) (core.AcquireResult, error) {
	var a answer
	s.batcher.one(ctx, s.onTicket(acquireVerb(true, req.Queue), req.Ticket, req.Trace), &a)
	return s.standing(&a)
}

func (s *session) standing(a *answer) (core.AcquireResult, error) {
	if a.err != nil {
		return core.AcquireResult{}, a.err
	}
	result := core.AcquireResult{Granted: a.status == statusGranted, Epoch: a.number, Trace: a.text}
	if a.status == statusWaiting {
		result.Notifies = !s.muted.Load() && s.listener.want()
		result.AskWithin = time.Duration(a.millis) * time.Millisecond
	}
	return result, nil
}

func (s *session) Yield(ctx context.Context, req core.YieldRequest) (core.YieldResult, error) {
	one := s.batcher.single()
	one.calls[0].ticket = req.Acquire.Ticket
	s.prepare(&one.calls[0], lockKind, req.Acquire.Ticket.Key, verbYield,
		ticketName(s.id, req.Release.Ticket.ID), req.Release.Trace,
		string(rune(acquireVerb(req.Shared, req.Acquire.Queue))), ticketName(s.id, req.Acquire.Ticket.ID), req.Acquire.Trace)
	var a answer
	s.batcher.one(ctx, one, &a)
	result, err := s.standing(&a)
	return core.YieldResult{Lost: a.lost, Acquire: result}, err
}

func (s *session) Release(ctx context.Context, req core.ReleaseRequest) error {
	var a answer
	s.batcher.one(ctx, s.onTicket(verbRelease, req.Ticket, req.Trace), &a)
	if a.lost {
		return core.ErrLost
	}
	return a.err
}

func (s *session) Renew(ctx context.Context, reqs []core.RenewRequest) []error {
	calls := make([]call, len(reqs))
	for i, req := range reqs {
		s.prepare(&calls[i], lockKind, req.Ticket.Key, verbRenew,
			ticketName(s.id, req.Ticket.ID), req.Trace, strconv.FormatInt(req.Epoch, 10))
	}
	err := s.batcher.do(ctx, calls)
	errs := make([]error, len(reqs))
	for i := range calls {
		a := calls[i].result(err)
		if errs[i] = a.err; a.err == nil && a.status == statusGone {
			errs[i] = core.ErrLost
		}
	}
	return errs
}

func (s *session) Stamp(ctx context.Context, key string) (int64, error) {
	a := s.onKey(ctx, key, verbStamp, rand.Int64N(1<<52))
	if a.err != nil || a.status != statusDone {
		return 0, a.err
	}
	return a.number, nil
}

func (s *session) Validate(ctx context.Context, key string, stamp int64) (bool, error) {
	a := s.onKey(ctx, key, verbValidate, stamp)
	return a.err == nil && a.status == statusDone, a.err
}

func (s *session) Swap(ctx context.Context, reqs []core.SwapRequest) []core.SwapResult {
	calls := make([]call, len(reqs))
	for i, req := range reqs {
		v := verbSwap
		if req.Live {
			v = verbSwapLive
		}
		// The copies matter: a worker may read them after this call has returned.
		s.prepare(&calls[i], onceKind, req.Key, v, string(req.Old), string(req.New), strconv.FormatInt(millis(req.Keep), 10))
	}
	err := s.batcher.do(ctx, calls)
	results := make([]core.SwapResult, len(reqs))
	for i := range calls {
		switch a := calls[i].result(err); {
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

func (s *session) tell(n core.Notice) {
	if s.tasks.ctx.Err() == nil {
		s.notify(n)
	}
}

func (s *session) received(message string) {
	n, err := s.names.parseNotice(message)
	if err != nil { // n is zero, so every waiter asks
		s.warnParse.Do(func() { s.logger.Warn("tierlock: unreadable wake-up from Redis", "error", err) })
	}
	if s.acked { // asking again is what waits for the replicas
		n.Epoch = 0
	}
	s.tell(n)
}

func (s *session) reported(policy string, mayPublish bool) {
	if policy != "" && policy != "noeviction" {
		s.warnEviction.Do(func() {
			s.logger.Warn("tierlock: Redis may evict held locks and idempotency records; set maxmemory-policy to noeviction",
				"maxmemory-policy", policy)
		})
	}
	if s.muted.Store(!mayPublish); !mayPublish {
		s.warnPolling(slog.String("error", "PUBLISH was refused"))
	}
}

func (s *session) warnPolling(cause slog.Attr) {
	s.warnPoll.Do(func() {
		s.logger.Warn("tierlock: this Redis user may not publish or subscribe, so waiters poll; "+
			"allow &tierlock:* +publish +subscribe +ping", cause)
	})
}
