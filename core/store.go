package core

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/tierlock/tierlock/core/internal/errs"
	"github.com/tierlock/tierlock/core/internal/keylock"
	"github.com/tierlock/tierlock/core/internal/lease"
	"github.com/tierlock/tierlock/core/internal/retry"
	"github.com/tierlock/tierlock/core/internal/telemetry"
)

// A store makes all of a Locker's calls to one back end, under the policy of package retry.
type store struct {
	*retry.Client
	locker       *Locker
	id           string
	session      Session
	renewalLimit retry.TimeLimit
	instances    instances

	// Each is nil if the session lacks the ability.
	sharer   SharedSession
	yielder  YieldSession
	stamper  StampSession
	recorder RecordSession
	limiter  PermitSession
}

func (l *Locker) openStore(b Backend, notify func(Notice)) (*store, error) {
	var id [8]byte
	rand.Read(id[:])
	s := &store{locker: l, id: hex.EncodeToString(id[:])}
	s.renewalLimit.Init(l.ctx, min(lease.Length(l.lease).RenewalTimeout(), l.storeTimeout))
	s.Client = retry.New(retry.Config{
		Shutdown: l.ctx, Tasks: &l.tasks, Timeout: l.storeTimeout,
		ProbeKey: s.probeKey, Probe: s.probe, OnOutage: s.wentDown, OnRecovery: s.cameBack, OnProgress: l.progressed,
	})
	var err error
	if s.session, err = b.Open(Settings{Namespace: l.namespace, ID: s.id, Lease: l.lease, Notify: notify, Logger: l.logger}); err != nil {
		return nil, err
	}
	if sharded, ok := s.session.(ShardSession); ok {
		s.Locate = sharded.Shard
	}
	s.sharer, _ = s.session.(SharedSession)
	s.yielder, _ = s.session.(YieldSession)
	s.stamper, _ = s.session.(StampSession)
	s.recorder, _ = s.session.(RecordSession)
	s.limiter, _ = s.session.(PermitSession)
	s.instances.session, _ = s.session.(InstanceSession)
	s.instances.writing = make(chan struct{}, 1)
	return s, nil
}

// A ticketCall releases a ticket, acquires one, or does both in one round trip. The
// half that it leaves out has the ticket ID zero.
type ticketCall struct {
	YieldRequest
	permits []PermitRequest // instead, a semaphore's one request
	sent    time.Duration   // no later than its first try is
}

func (c *ticketCall) releases() bool { return c.Release.Ticket.ID != 0 }

func (c *ticketCall) key() string { return cmp.Or(c.Release.Ticket.Key, c.Acquire.Ticket.Key) }

// send makes a call, and returns the answer for the key's machine.
//
// A call that only acquires can be interrupted. One that releases is always seen through.
func (s *store) send(c *ticketCall, interrupt *retry.Interrupt) (answer keylock.Answer) {
	if c.permits != nil {
		return s.sendPermits(c)
	}
	if c.releases() {
		interrupt = nil
	}
	if c.Acquire.Ticket.ID != 0 {
		s.announce(c.sent)
	}
	var res YieldResult
	tries := 0
	answer.Sent = c.sent
	answer.Err = s.DoUntil(c.key(), interrupt, func(ctx context.Context) (err error) {
		if tries++; tries > 1 {
			answer.Sent = s.locker.clock()
		}
		if !c.releases() && !c.Acquire.Queue { // it must not find the key busy with a ticket that was given up here
			if err := s.Settle(ctx, retry.Subject{Key: c.key()}); err != nil {
				return err
			}
		}
		op := telemetry.Acquire
		switch {
		case c.releases() && c.Acquire.Ticket.ID != 0:
			op = telemetry.Yield
			res, err = s.yielder.Yield(ctx, c.YieldRequest)
		case c.releases():
			op = telemetry.ReleaseTicket
			res.Lost, err = s.release(ctx, c.Release)
		case c.Shared:
			res.Acquire, err = s.sharer.AcquireShared(ctx, c.Acquire)
		default:
			res.Acquire, err = s.session.Acquire(ctx, c.Acquire)
		}
		return s.called(ctx, op, err)
	})
	answer.Interrupted = errors.Is(answer.Err, retry.ErrInterrupted)
	answer.Lost = res.Lost && tries == 1 // a second try finds the ticket gone if the first was carried out
	answer.Granted, answer.Epoch, answer.Holder = res.Acquire.Granted, res.Acquire.Epoch, res.Acquire.Trace
	answer.Notifies, answer.AskWithin, answer.Ahead = res.Acquire.Notifies, res.Acquire.AskWithin, res.Acquire.Ahead
	return answer
}

// called counts one try, and returns its error.
func (s *store) called(ctx context.Context, op telemetry.Operation, err error) error {
	deadline, _ := ctx.Deadline()
	switch {
	case errs.Answered(err):
		s.locker.telemetry.Called(op, err)
	case errors.Is(ctx.Err(), context.Canceled) && time.Now().Before(deadline): // it was cut short
		s.locker.telemetry.Called(op, context.Canceled)
	default:
		s.locker.telemetry.Called(op, ErrUnavailable)
	}
	return err
}

// release does not count a ticket that was gone already as a failure.
func (s *store) release(ctx context.Context, req ReleaseRequest) (gone bool, err error) {
	if err = s.session.Release(ctx, req); errors.Is(err, ErrLost) {
		return true, nil
	}
	return false, err
}

// releaseLater releases a ticket as soon as the store allows. After two leases it has
// expired, even if the call that made it was slow to arrive.
func (s *store) releaseLater(in space, t Ticket) {
	s.Enqueue(retry.Job{Subject: retry.Subject{Key: t.Key}, Within: 2 * s.locker.lease, Call: func(ctx context.Context) error {
		if in == semaphoreSpace {
			return s.removePermits(ctx, t)
		}
		_, err := s.release(ctx, ReleaseRequest{Ticket: t})
		return s.called(ctx, telemetry.ReleaseTicket, err)
	}})
}

var errMiscount = fmt.Errorf("tierlock: the back end did not give one result for each request: %w", errors.ErrUnsupported)

// renewTickets renews tickets of one shard. It returns an error for each, or else none at all.
func (s *store) renewTickets(b *renewalBatch) (results []error) {
	s.announce(s.locker.clock())
	s.renew(b.tickets[0].Key, func(ctx context.Context) error {
		if b.permits != nil {
			results = s.renewPermits(ctx, b.permits)
		} else {
			results = s.session.Renew(ctx, b.locks)
		}
		if len(results) != len(b.tickets) {
			results = nil
			return errMiscount
		}
		for _, err := range results {
			if err != nil && !errors.Is(err, ErrLost) {
				return err
			}
		}
		return nil
	})
	return results
}

// renew makes one try at a batch of renewals on key's shard. A failure opens no breaker
// and ends no lease, since there is time for more tries.
func (s *store) renew(key string, call retry.Call) {
	err := s.Try(key, &s.renewalLimit, func(ctx context.Context) error { return s.called(ctx, telemetry.Renew, call(ctx)) })
	if err != nil && s.Shutdown.Err() == nil {
		s.locker.telemetry.Log(slog.LevelWarn, "tierlock: renewal failed, and will be tried again", slog.Any("error", err))
	}
}

// stamp returns 0 if the key cannot be watched, for whatever reason.
func (s *store) stamp(key string) (stamp int64) {
	if s.Do(key, func(ctx context.Context) (err error) {
		stamp, err = s.stamper.Stamp(ctx, key)
		return s.called(ctx, telemetry.Stamp, err)
	}) != nil {
		return 0
	}
	return stamp
}

func (s *store) validate(key string, stamp int64) (valid bool) {
	err := s.Do(key, func(ctx context.Context) (err error) {
		valid, err = s.stamper.Validate(ctx, key, stamp)
		return s.called(ctx, telemetry.Validate, err)
	})
	return err == nil && valid
}
