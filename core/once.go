package core

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/tierlock/tierlock/core/internal/record"
)

// Once runs fn at most once for the key, across all processes, and keeps its
// result. Its keys are apart from lock keys. The fingerprint stands for the
// request, and may be nil. A later call with the key gets:
//
//   - [ErrMismatch], if its fingerprint differs;
//   - the result, with replayed true, if fn returned one;
//   - [ErrBusy] while fn runs, however long that is, or see [AwaitResult];
//   - a fresh run, if fn returned a [Retryable] error or never started;
//   - [ErrOutcomeUnknown], if fn returned another error or panicked, or its
//     process died, or see [Rerun].
//
// The context of fn ends with ctx, or with the cause [ErrLost] if the process can
// no longer show the store that it is alive. The result is saved even then, and
// even if ctx has ended. If it cannot be saved, Once logs that and still returns it.
func (l *Locker) Once(ctx context.Context, key string, fingerprint []byte,
	fn func(context.Context) ([]byte, error), opts ...OnceOption) (result []byte, replayed bool, err error) {
	config, err := l.onceConfig(opts)
	if err != nil {
		return nil, false, err
	}
	if err := checkKey(key); err != nil {
		return nil, false, err
	}
	c := &onceCall{locker: l, onceConfig: config, key: key, fingerprint: sha256.Sum256(fingerprint)}
	ctx = c.startSpan(ctx)
	outcome := outcomeFailed // stays so if fn panics
	defer func() { c.observe(ctx, outcome, err) }()

	a, earlier, err := c.decide(ctx)
	switch {
	case err != nil:
		outcome = refusedOutcome(err)
		return nil, false, err
	case a == nil:
		outcome = outcomeReplayed
		c.linkTo(earlier.Span)
		return bytes.Clone(earlier.Result), true, nil
	}
	result, err = a.run(ctx, fn)
	outcome = a.outcome(err)
	return result, false, err
}

// A onceCall is one call of Once.
type onceCall struct {
	onceConfig
	locker      *Locker
	key         string
	fingerprint [sha256.Size]byte
	span        trace.Span // nil while tracing is off

	slot     *slot
	seen     uint64      // the slot's findings up to this one are too old to trust
	deadline *time.Timer // of AwaitResult, once it waits
}

// A finding is what the store had for a key, or why that isn't known.
type finding struct {
	record.Record
	err     error
	live    bool          // a running attempt's process is still there
	expires time.Duration // no later than the record does
}

// unknown reports whether an attempt began and will not report a result.
func (f *finding) unknown() bool {
	return f.State == record.Failed || f.State == record.Running && !f.live
}

// decide returns an attempt for this call to run, or else a result to replay.
func (c *onceCall) decide(ctx context.Context) (*attempt, *finding, error) {
	l := c.locker
	switch {
	case ctx.Err() != nil:
		return nil, nil, contextError(ctx)
	case l.closing.Load():
		return nil, nil, ErrClosed
	}
	if f := l.onces.cached(c.key, l.now()); f != nil {
		return nil, f, c.refusal(f)
	}
	c.join()
	defer c.leave()
	for {
		a, f, err := c.find(ctx)
		switch {
		case a != nil || err != nil:
			return a, nil, err
		case c.mayRerun(f):
			continue // another caller's question found this, and took nothing over
		}
		if err = c.refusal(f); c.await == 0 || !errors.Is(err, ErrBusy) {
			return nil, f, err
		}
		if err := c.pause(ctx, f); err != nil {
			return nil, nil, err
		}
	}
}

func (c *onceCall) mayRerun(f *finding) bool {
	return c.rerun && f.err == nil && f.unknown() && f.Fingerprint == c.fingerprint
}

var errRunning = &refusal{fmt.Errorf("%w: an earlier attempt is still running", ErrBusy), time.Second}

// refusal says why a finding is not a result for this call, if it isn't.
func (c *onceCall) refusal(f *finding) error {
	switch {
	case f.err != nil:
		return f.err
	case f.Fingerprint != c.fingerprint:
		return ErrMismatch
	case f.State == record.Done:
		return nil
	case f.unknown():
		return ErrOutcomeUnknown
	}
	return errRunning
}
