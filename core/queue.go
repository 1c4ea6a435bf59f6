package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tierlock/tierlock/core/internal/errs"
	"github.com/tierlock/tierlock/core/internal/telemetry"
)

// A Place is one ticket in a key's queue. It stands for all of one process's callers
// who hold the key, or wait for it, in one mode.
type Place struct {
	// Instance is the process's name, as in [WithInstance], and may be any bytes. If the
	// store has no name for it, this is the ID of its session.
	Instance string `json:"instance"`
	Granted  bool   `json:"granted"`
	Shared   bool   `json:"shared"`
	// These name the span of the latest caller that the process told the store of.
	// They are empty if that isn't known.
	TraceID string `json:"trace_id"`
	SpanID  string `json:"span_id"`
}

// Queue asks the store which processes hold a lock and which wait for it, and returns
// them in order, holders first. It changes nothing. The permits of [Locker.Acquire] have
// keys of their own, and are not shown.
//
// It returns when ctx ends, and within the store time-out. On a back end that cannot
// list its tickets, the error matches [errors.ErrUnsupported].
func (l *Locker) Queue(ctx context.Context, key string) ([]Place, error) {
	s := l.locks
	session, err := operable[QueueSession](s, "Queue", key)
	if err != nil {
		return nil, err
	}
	limited, cancel := context.WithTimeout(ctx, l.storeTimeout)
	defer cancel()
	tickets, err := untilDone(ctx, l, func() (tickets []QueuedTicket, err error) {
		err = s.unlessDown(key, func(ctx context.Context) (err error) {
			tickets, err = session.Queue(ctx, key)
			return s.called(ctx, telemetry.Inspect, err)
		})
		return tickets, err
	})
	if err != nil {
		return nil, err
	}

	names := s.namesOf(limited, key, tickets)
	places := make([]Place, len(tickets))
	for i, t := range tickets {
		p := &places[i]
		p.Instance, p.Shared = cmp.Or(names[t.Session], t.Session), t.Shared
		p.Granted = i == 0 || t.Shared && places[i-1].Shared && places[i-1].Granted
		p.TraceID, p.SpanID = telemetry.TraceIDs(t.Trace)
	}
	return places, nil
}

// operable returns the session with the ability that an operator's call about key needs.
func operable[S Session](s *store, call, key string) (S, error) {
	session, ok := s.session.(S)
	switch err := checkKey(key); {
	case err != nil:
		return session, err
	case s.locker.closing.Load():
		return session, ErrClosed
	case !ok:
		return session, fmt.Errorf("tierlock: the back end's %T has no support for %s: %w", s.session, call, errors.ErrUnsupported)
	}
	return session, nil
}

// unlessDown makes a call, or refuses at once if key's shard is known to be down.
func (s *store) unlessDown(key string, call func(context.Context) error) error {
	if err := s.Outage(key); err != nil {
		return err
	}
	return s.Do(key, call)
}

// untilDone returns what work does, unless ctx ends first. The work then goes on, so
// that a store which is silent is found out however short its callers' deadlines are.
func untilDone[T any](ctx context.Context, l *Locker, work func() (T, error)) (none T, _ error) {
	if ctx.Err() != nil {
		return none, errs.FromContext(ctx)
	}
	var value T
	began := time.Now()
	err, ok := inBackground(ctx, l, func() (err error) {
		value, err = work()
		return err
	}, func(error) {})
	switch {
	case !ok:
		return none, errs.FromContextDuringCall(ctx, time.Since(began))
	case err != nil:
		return none, err
	}
	return value, nil
}
