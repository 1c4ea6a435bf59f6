package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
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
	Self     bool   `json:"self"` // the ticket is that of the Locker that asked
	Granted  bool   `json:"granted"`
	Shared   bool   `json:"shared"`
	// These count a semaphore's permits, and are 0 for a lock.
	Held   int `json:"held,omitzero"`
	Wanted int `json:"wanted,omitzero"`
	// These name the span of the latest caller that the process told the store of.
	// They are empty if that isn't known.
	TraceID string `json:"trace_id"`
	SpanID  string `json:"span_id"`
}

// Queue asks the store which processes hold a lock and which wait for it, and returns
// them in order, holders first. It changes nothing.
//
// It returns when ctx ends, and within the store time-out. That includes a wait of about
// 0.6 s at most for the name of a process that it sees for the first time. On a back end
// that cannot list its tickets, the error matches [errors.ErrUnsupported].
func (l *Locker) Queue(ctx context.Context, key string) ([]Place, error) {
	session, err := operable[QueueSession](l.locks, "Queue", key)
	if err != nil {
		return nil, err
	}
	places, err := l.places(ctx, key, session.Queue)
	for i := range places {
		places[i].Granted = i == 0 || places[i].Shared && places[i-1].Shared && places[i-1].Granted
	}
	return places, err
}

// PermitQueue is [Locker.Queue] for the semaphore of [Locker.Acquire]. A place is granted
// if it holds any permit.
//
// A process tells the store that it has taken a permit only with its next call, which may
// be a third of a lease later. So permits that are wanted count as held if limit has room
// for them. With a limit of 0, only those that the store was told of do.
func (l *Locker) PermitQueue(ctx context.Context, key string, limit int) ([]Place, error) {
	session, err := operable[PermitQueueSession](l.locks, "PermitQueue", key)
	if err != nil {
		return nil, err
	}
	places, err := l.places(ctx, key, session.PermitQueue)
	room := max(limit, 0)
	for _, p := range places {
		room -= p.Held
	}
	var waiters []Place
	for i := range places {
		p := &places[i]
		taken := min(p.Wanted, max(room, 0))
		p.Held, p.Wanted, room = p.Held+taken, p.Wanted-taken, room-taken
		if p.Granted = p.Held > 0; !p.Granted {
			waiters = append(waiters, *p)
		}
	}
	return append(slices.DeleteFunc(places, func(p Place) bool { return !p.Granted }), waiters...), err
}

// places describes the tickets that list gives, but does not say which are granted.
func (l *Locker) places(ctx context.Context, key string, list func(context.Context, string) ([]QueuedTicket, error)) ([]Place, error) {
	s := l.locks
	limited, cancel := context.WithTimeout(ctx, l.storeTimeout)
	defer cancel()
	tickets, err := untilDone(ctx, l, func() (tickets []QueuedTicket, err error) {
		err = s.unlessDown(key, func(ctx context.Context) (err error) {
			tickets, err = list(ctx, key)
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
		places[i] = Place{Instance: cmp.Or(names[t.Session], t.Session), Self: t.Own, Shared: t.Shared, Held: t.Held, Wanted: t.Wanted}
		places[i].TraceID, places[i].SpanID = telemetry.TraceIDs(t.Trace)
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
