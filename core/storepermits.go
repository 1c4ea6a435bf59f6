package core

import (
	"context"
	"errors"

	"github.com/tierlock/tierlock/core/internal/keylock"
	"github.com/tierlock/tierlock/core/internal/telemetry"
)

// permitRequest puts a machine's request in the terms of a [PermitSession].
func permitRequest(key string, p keylock.Permits, trace string) PermitRequest {
	return PermitRequest{
		Ticket: Ticket{key, p.Ticket}, Version: p.Version, Turn: p.Turn, Taken: p.Taken,
		Held: int(p.Held), Wanted: int(p.Wanted), Limit: int(p.Limit), Trace: trace,
	}
}

// sendPermits is send for a semaphore. Its calls are always seen through: one that was
// cut short could reach the store after the ticket's removal, and bring it back.
func (s *store) sendPermits(c *ticketCall) (answer keylock.Answer) {
	req := &c.permits[0]
	if req.Held+req.Wanted > 0 {
		s.announce(c.sent)
	}
	var res PermitResult
	tries := 0
	answer.Sent = c.sent
	answer.Err = s.Do(req.Ticket.Key, func(ctx context.Context) (err error) {
		if tries++; tries > 1 {
			answer.Sent = s.locker.clock()
		}
		res, err = s.setPermits(ctx, c.permits)
		return err
	})
	// A second try at a removal finds the ticket gone if the first was carried out.
	answer.Lost = errors.Is(res.Err, ErrLost) && (req.Held > 0 || tries == 1)
	answer.Ahead, answer.Notifies, answer.AskWithin, answer.Holder = res.Ahead, res.Notifies, res.AskWithin, res.Trace
	return answer
}

// setPermits makes one try at one request. It does not count a lost ticket as a failure.
func (s *store) setPermits(ctx context.Context, req []PermitRequest) (res PermitResult, err error) {
	op := telemetry.ReleaseTicket
	if req[0].Wanted > 0 {
		op = telemetry.Acquire
	}
	if results := s.limiter.SetPermits(ctx, req); len(results) != 1 {
		err = errMiscount
	} else if res = results[0]; !errors.Is(res.Err, ErrLost) {
		err = res.Err
	}
	return res, s.called(ctx, op, err)
}

// removePermits makes one try at removing a semaphore's ticket.
func (s *store) removePermits(ctx context.Context, t Ticket) error {
	_, err := s.setPermits(ctx, []PermitRequest{{Ticket: t, Version: 1, Turn: 1}})
	return err
}

// renewPermits is [Session.Renew] for semaphores.
func (s *store) renewPermits(ctx context.Context, reqs []PermitRequest) []error {
	results := s.limiter.SetPermits(ctx, reqs)
	failures := make([]error, len(results))
	for i := range results {
		failures[i] = results[i].Err
	}
	return failures
}
