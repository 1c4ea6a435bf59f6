package core_test

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/tierlock/tierlock/core"
)

var errRefused = errors.New("connection refused")

// A fault stands between a Locker and its store for one call. It may call send,
// which carries the call out, at any time or never.
type fault func(ctx context.Context, op string, send func()) error

func refuse(context.Context, string, func()) error { return errRefused }

func blackHole(ctx context.Context, _ string, _ func()) error {
	<-ctx.Done()
	return ctx.Err()
}

func loseReply(ctx context.Context, op string, send func()) error {
	send()
	return blackHole(ctx, op, send)
}

func slowReply(d time.Duration) fault {
	return func(ctx context.Context, _ string, send func()) error {
		send()
		select {
		case <-time.After(d):
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// first applies f to the first n calls of one kind.
func first(n int, kind string, f fault) fault {
	var mu sync.Mutex
	return func(ctx context.Context, op string, send func()) error {
		mu.Lock()
		hit := op == kind && n > 0
		if hit {
			n--
		}
		mu.Unlock()
		if hit {
			return f(ctx, op, send)
		}
		send()
		return nil
	}
}

type fullSession interface {
	core.SharedSession
	core.StampSession
	core.InspectSession
	core.PermitSession
}

// A link is the network between one Locker and a store in memory, so that tests on
// a fake clock can force the order of events. Real networks are tested elsewhere.
type link struct {
	store    core.Backend
	session  fullSession
	settings core.Settings

	mu      sync.Mutex
	fault   fault
	deaf    bool // notices are lost
	calls   map[string]int
	tickets []core.Ticket // that were asked for
}

func linkTo(store core.Backend) *link { return &link{store: store, calls: make(map[string]int)} }

func (k *link) set(f fault, deaf bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.fault, k.deaf = f, deaf
}

func (k *link) cut(f fault) { k.set(f, true) }
func (k *link) heal()       { k.set(nil, false) }

// count returns how many calls of these kinds were made, or of all kinds.
func (k *link) count(ops ...string) (n int) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if len(ops) == 0 {
		ops = []string{""}
	}
	for _, op := range ops {
		n += k.calls[op]
	}
	return n
}

func (k *link) noteTicket(t core.Ticket) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.tickets = append(k.tickets, t)
}

func (k *link) lastTicket() core.Ticket {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.tickets[len(k.tickets)-1]
}

func (k *link) Open(s core.Settings) (core.Session, error) {
	k.settings = s
	s.Notify = func(n core.Notice) {
		k.mu.Lock()
		deaf := k.deaf
		k.mu.Unlock()
		if !deaf {
			k.settings.Notify(n)
		}
	}
	session, err := k.store.Open(s)
	k.session, _ = session.(fullSession)
	return k, err
}

// carry makes a call across the link. If the reply is lost it has no result.
func carry[T any](ctx context.Context, k *link, op string, call func() T) (result T, err error) {
	k.mu.Lock()
	k.calls[op]++
	k.calls[""]++
	f := k.fault
	k.mu.Unlock()
	if f == nil {
		return call(), nil
	}
	reply := make(chan T, 1)
	if err := f(ctx, op, func() { reply <- call() }); err != nil {
		return result, err
	}
	return <-reply, nil
}

func (k *link) acquire(ctx context.Context, req core.AcquireRequest, shared bool) core.AcquireResult {
	k.noteTicket(req.Ticket)
	acquire := k.session.Acquire
	if shared {
		acquire = k.session.AcquireShared
	}
	res, _ := acquire(ctx, req) // memory never fails
	return res
}

func (k *link) Acquire(ctx context.Context, req core.AcquireRequest) (core.AcquireResult, error) {
	return carry(ctx, k, "acquire", func() core.AcquireResult { return k.acquire(ctx, req, false) })
}

func (k *link) AcquireShared(ctx context.Context, req core.AcquireRequest) (core.AcquireResult, error) {
	return carry(ctx, k, "acquire", func() core.AcquireResult { return k.acquire(ctx, req, true) })
}

func (k *link) Yield(ctx context.Context, req core.YieldRequest) (core.YieldResult, error) {
	return carry(ctx, k, "yield", func() core.YieldResult {
		lost := k.session.Release(ctx, req.Release) != nil
		return core.YieldResult{Lost: lost, Acquire: k.acquire(ctx, req.Acquire, req.Shared)}
	})
}

func (k *link) Release(ctx context.Context, req core.ReleaseRequest) error {
	answer, err := carry(ctx, k, "release", func() error { return k.session.Release(ctx, req) })
	return errors.Join(answer, err)
}

func (k *link) Renew(ctx context.Context, reqs []core.RenewRequest) []error {
	errs, err := carry(ctx, k, "renew", func() []error { return k.session.Renew(ctx, reqs) })
	for len(errs) < len(reqs) {
		errs = append(errs, err)
	}
	return errs
}

func (k *link) Stamp(ctx context.Context, key string) (int64, error) {
	return carry(ctx, k, "stamp", func() int64 {
		stamp, _ := k.session.Stamp(ctx, key)
		return stamp
	})
}

func (k *link) Validate(ctx context.Context, key string, stamp int64) (bool, error) {
	return carry(ctx, k, "validate", func() bool {
		valid, _ := k.session.Validate(ctx, key, stamp)
		return valid
	})
}

func (k *link) Swap(ctx context.Context, reqs []core.SwapRequest) []core.SwapResult {
	results, err := carry(ctx, k, "swap", func() []core.SwapResult { return k.session.Swap(ctx, reqs) })
	for len(results) < len(reqs) {
		results = append(results, core.SwapResult{Err: err})
	}
	return results
}

func (k *link) SetPermits(ctx context.Context, reqs []core.PermitRequest) []core.PermitResult {
	k.noteTicket(reqs[0].Ticket)
	results, err := carry(ctx, k, "permits", func() []core.PermitResult { return k.session.SetPermits(ctx, reqs) })
	for len(results) < len(reqs) {
		results = append(results, core.PermitResult{Err: err})
	}
	return results
}

func (k *link) Close() error { return k.session.Close() }

// basic is a back end with none of the optional abilities.
type basic struct{ core.Backend }

func (b basic) Open(s core.Settings) (core.Session, error) {
	session, err := b.Backend.Open(s)
	return struct{ core.Session }{session}, err
}
