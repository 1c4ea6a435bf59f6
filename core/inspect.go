package core

import (
	"context"
	"time"

	"github.com/tierlock/tierlock/core/internal/once"
	"github.com/tierlock/tierlock/core/internal/record"
	"github.com/tierlock/tierlock/core/internal/telemetry"
)

// A RecordState says what became of a [Locker.Once] key.
type RecordState int

// The states, and what a call of [Locker.Once] with the same fingerprint would get.
const (
	RecordAbsent  RecordState = iota // a fresh run: the key is new, has expired, or was freed
	RecordRunning                    // ErrBusy: the attempt's lease is live
	RecordDone                       // the result
	RecordUnknown                    // ErrOutcomeUnknown
)

// String returns "absent", "running", "done" or "unknown".
func (s RecordState) String() string {
	switch s {
	case RecordAbsent:
		return "absent"
	case RecordRunning:
		return "running"
	case RecordDone:
		return "done"
	default:
		return "unknown"
	}
}

// A Record is what the store has for a [Locker.Once] key. An absent one is all zero.
type Record struct {
	State  RecordState
	Result []byte // if it is done
	// These name the span of the attempt, and are empty if it had none.
	TraceID, SpanID string
	// Started is when the attempt began, by the clock of its own process. It is zero if
	// an older release made the attempt.
	Started time.Time
	// ExpiresIn is how much longer the store keeps the record, at least.
	ExpiresIn time.Duration
}

// Inspect asks the store what became of a [Locker.Once] key. It changes nothing, and does
// not use the result cache. A record that this release cannot read is [RecordUnknown].
//
// On a back end that cannot read a record without claiming its key, the error matches
// [errors.ErrUnsupported].
func (l *Locker) Inspect(ctx context.Context, key string) (Record, error) {
	session, err := operable[InspectSession](l.records, "Inspect", key)
	if err != nil {
		return Record{}, err
	}
	seen, err := untilDone(ctx, l, func() (once.Inspection, error) {
		return l.onces.Inspect(inspectStore{l.records, session}, key)
	})
	if err != nil || seen.Free {
		return Record{}, err
	}
	r := Record{State: RecordUnknown, Started: seen.Started(), ExpiresIn: seen.Keep}
	r.TraceID, r.SpanID = telemetry.SpanIDs(seen.Span)
	if seen.Running {
		r.State = RecordRunning
	} else if seen.State == record.Done {
		r.State, r.Result = RecordDone, seen.Result
	}
	return r, nil
}

// Forget frees a [Locker.Once] key, so that the next call with it runs afresh. It is for
// an operator who has found that an unknown outcome was no outcome, or has undone the work.
// Forgetting a key that has no record is no error.
//
// This process replays the result no more once Forget has returned, and others stop within
// their lease. A save or a renewal that comes late does not bring the record back.
//
// It returns [ErrBusy], and forgets nothing, while the attempt's lease is live or its
// function runs in this process, and if the record changes during the call. It refuses
// a record that this release cannot read. After [ErrUnavailable], or the end of ctx, the key
// may have been freed and used again, so call [Locker.Inspect] before trying once more.
func (l *Locker) Forget(ctx context.Context, key string) error {
	session, err := operable[InspectSession](l.records, "Forget", key)
	if err != nil {
		return err
	}
	_, err = untilDone(ctx, l, func() (struct{}, error) {
		return struct{}{}, l.onces.Forget(ctx, inspectStore{l.records, session}, key)
	})
	return err
}

// An inspectStore is an [InspectSession] as package once sees it.
type inspectStore struct {
	*store
	session InspectSession
}

func (s inspectStore) Peek(key string) (res record.PeekResult, err error) {
	err = s.unlessDown(key, func(ctx context.Context) error {
		return s.Transfer(ctx, key, 0, func(ctx context.Context) (int, error) {
			found, err := s.session.Peek(ctx, key)
			res = record.PeekResult(found)
			return len(res.Data), s.called(ctx, telemetry.Inspect, err)
		})
	})
	return res, err
}

func (s inspectStore) SwapIdle(req record.SwapRequest) (swapped bool, err error) {
	err = s.Do(req.Key, func(ctx context.Context) error {
		return s.Transfer(ctx, req.Key, len(req.Old), func(ctx context.Context) (_ int, err error) {
			swapped, err = s.session.SwapIdle(ctx, SwapRequest(req))
			return 0, s.called(ctx, telemetry.Swap, err)
		})
	})
	return swapped, err
}
