package core

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/tierlock/tierlock/core/internal/patience"
)

// retryPause separates the two tries of an operation.
const retryPause = 10 * time.Millisecond

var (
	// errInterrupted ends a store call whose caller has gone. No user sees it.
	errInterrupted = errors.New("tierlock: store call interrupted")

	errSilent = fmt.Errorf("%w: it has not answered", ErrUnavailable)
)

// An operation names a kind of store call in metrics.
type operation uint8

const (
	opAcquire operation = iota
	opRenew
	opRelease
	opYield
	opStamp
	opValidate
	opSwap
	opProbe
)

var operationNames = [...]string{"acquire", "renew", "release", "yield", "stamp", "validate", "swap", "probe"}

// A store is a Locker's session with a back end, with the policy that all back
// ends share: time limits, a second try, the breaker and put-off releases.
type store struct {
	locker  *Locker
	id      string
	session Session

	// memory is the session, if it is of InProcess, whose calls neither block nor fail.
	memory    *memorySession
	memoryAge time.Duration // when the Locker's clock started, on that of memory

	// Each is nil if the session lacks the ability.
	sharer   SharedSession
	yielder  YieldSession
	stamper  StampSession
	recorder RecordSession

	answers, failures atomic.Int64
	latestLimit       atomic.Pointer[timeLimit]
	breaker           breaker
	chores            chores
}

func (l *Locker) openStore(b Backend) (*store, error) {
	var id [8]byte
	rand.Read(id[:])
	s := &store{locker: l, id: hex.EncodeToString(id[:])}
	s.breaker.since = l.started
	notify := l.notify
	if l.locks != nil {
		notify = func(Notice) {} // the record store has no tickets but probes
	}
	var err error
	if s.session, err = b.Open(Settings{Namespace: l.namespace, ID: s.id, Lease: l.lease, Notify: notify, Logger: l.logger}); err != nil {
		return nil, err
	}
	if s.memory, _ = s.session.(*memorySession); s.memory != nil {
		s.memoryAge = l.started.Sub(s.memory.started)
	}
	s.sharer, _ = s.session.(SharedSession)
	s.yielder, _ = s.session.(YieldSession)
	s.stamper, _ = s.session.(StampSession)
	s.recorder, _ = s.session.(RecordSession)
	return s, nil
}

// exchange makes a call about a key's tickets, and fills in its answer.
func (s *store) exchange(p *patience.Patience, c *call) error {
	op := opYield
	if !c.releases() {
		op = opAcquire
	} else if !c.acquires() {
		op = opRelease
	}
	tries := 0
	err := s.do(p, op, func(ctx context.Context) (err error) {
		if tries++; tries > 1 {
			c.sent = s.locker.now()
		}
		switch {
		case op == opYield:
			err = s.yield(ctx, c)
		case op == opRelease:
			if err = s.session.Release(ctx, c.Release); err != nil && errors.Is(err, ErrLost) {
				c.answer.Lost, err = true, nil
			}
		case c.Shared:
			c.answer.Acquire, err = s.sharer.AcquireShared(ctx, c.Acquire)
		default:
			c.answer.Acquire, err = s.session.Acquire(ctx, c.Acquire)
		}
		return err
	})
	// A second try finds the ticket gone if the first was carried out.
	c.answer.Lost = c.answer.Lost && err == nil && tries == 1
	return err
}

// yield stays out of line, to keep its arguments off the stack of every other call.
//
//go:noinline
func (s *store) yield(ctx context.Context, c *call) (err error) {
	c.answer, err = s.yielder.Yield(ctx, c.YieldRequest)
	return err
}

// do carries out one operation, in up to two tries: a connection can die or stall
// while the store is well. The error is errInterrupted if p ended, ErrClosed
// after shutdown, or else matches ErrUnavailable or errors.ErrUnsupported.
func (s *store) do(p *patience.Patience, op operation, call func(context.Context) error) error {
	l := s.locker
	if s.memory != nil {
		return s.count(op, call(l.ctx))
	}
	answers := s.answers.Load()
	err := s.try(p, op, s.firstTry(), call)
	if !answered(err) {
		s.pause(p)
		err = s.try(p, op, l.storeTimeout-s.firstTry(), call)
	}
	switch {
	case answered(err):
		return err
	case l.ctx.Err() != nil:
		return ErrClosed
	case p.Ended():
		return errInterrupted
	}
	failure := unavailable(err)
	if s.answers.Load() == answers {
		s.trip(failure)
	}
	return failure
}

// pause separates two tries. It is cut short by whatever would end the second.
func (s *store) pause(p *patience.Patience) {
	_ = p.During(patience.NewLimit(s.locker.ctx, retryPause), func(ctx context.Context) error {
		<-ctx.Done()
		return nil
	})
}

func (s *store) firstTry() time.Duration { return s.locker.storeTimeout * 2 / 5 }

// try makes one call, with a time limit.
func (s *store) try(p *patience.Patience, op operation, limit time.Duration, call func(context.Context) error) error {
	if p.Ended() || s.locker.ctx.Err() != nil {
		return errInterrupted
	}
	err := p.During(s.limit(limit), call)
	switch {
	case answered(err):
	case p.Ended() || s.locker.ctx.Err() != nil:
		s.locker.metrics.called(op, context.Canceled)
		return errInterrupted
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled):
		// Wrapping this would pass for the end of the caller's own context.
		err = fmt.Errorf("no answer within %v: %s", limit, err.Error())
	}
	return s.count(op, err)
}

// count notes the outcome of a call, and returns it.
func (s *store) count(op operation, err error) error {
	if answered(err) {
		s.answers.Add(1)
		s.locker.metrics.called(op, err)
	} else {
		s.failures.Add(1)
		s.breaker.remember(err)
		s.locker.metrics.called(op, ErrUnavailable)
	}
	return err
}

// answered reports whether a session's error, or nil, is the store's last word.
func answered(err error) bool { return err == nil || errors.Is(err, errors.ErrUnsupported) }

func unavailable(cause error) *refusal {
	return &refusal{fmt.Errorf("%w: %w", ErrUnavailable, cause), probeEvery}
}

// tooSlow is the error when grants keep arriving with too little lease left.
func (l *Locker) tooSlow() error {
	return unavailable(fmt.Errorf("it answers too slowly for a lease of %v", l.lease))
}
