package core

import (
	"context"
	"crypto/sha256"
	"errors"

	"github.com/tierlock/tierlock/core/internal/once"
	"github.com/tierlock/tierlock/core/internal/telemetry"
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
//     process died, or see [Rerun] and [Transactional].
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
	ctx, call := l.telemetry.StartOnce(ctx, key, config.name)
	outcome := telemetry.Failed // stays so if fn panics
	defer func() { call.End(ctx, outcome, err) }()

	attempt, replay, err := l.onces.Begin(ctx, once.Request{
		Key: key, Fingerprint: sha256.Sum256(fingerprint), Span: call.Span(),
		Retention: config.retain, Await: config.await, Rerun: config.rerun, Observer: call,
		Transactional: config.transactional,
	})
	switch {
	case err != nil:
		outcome = refusedOutcome(err)
		return nil, false, err
	case attempt == nil:
		outcome = telemetry.Replayed
		call.LinkTo(replay.Span)
		return replay.Result, true, nil
	}
	result, err = l.runAttempt(ctx, attempt, func(ctx context.Context) ([]byte, error) {
		if fn == nil {
			return nil, errNilFunction
		}
		if attempt.IsRerun() || IsRerun(ctx) {
			ctx = context.WithValue(ctx, rerunKey{}, attempt.IsRerun())
		}
		return fn(ctx)
	})
	switch {
	case once.IsRetryable(err):
		outcome, err = telemetry.Retryable, once.Spend(err)
	case err == nil && attempt.IsRerun():
		outcome = telemetry.Rerun
	case err == nil:
		outcome = telemetry.Executed
	}
	return result, false, err
}

var errNilFunction = Retryable(errors.New("tierlock: Once got a nil function; give it one"))

func refusedOutcome(err error) telemetry.Outcome {
	switch {
	case errors.Is(err, ErrBusy):
		return telemetry.InProgress
	case errors.Is(err, ErrMismatch):
		return telemetry.Mismatch
	case errors.Is(err, ErrOutcomeUnknown):
		return telemetry.Unknown
	}
	return telemetry.Refused
}

// Retryable marks an error from [Locker.Once]'s fn as meaning that nothing
// happened, so that the next call with the key runs afresh. The result matches err
// and has its text. Retryable(nil) is nil.
//
// A mark frees one key. A fn that passes on the error of a Once inside it must mark
// that again if it, too, did nothing.
func Retryable(err error) error {
	if err == nil {
		return nil
	}
	return once.Retryable(err)
}

type rerunKey struct{}

// IsRerun reports whether ctx belongs to an attempt that [Rerun] started after one
// whose outcome is unknown.
func IsRerun(ctx context.Context) bool {
	rerun, ok := ctx.Value(rerunKey{}).(bool)
	if hidden := hiddenContext(ctx); !ok && hidden != nil {
		rerun, _ = hidden.Value(rerunKey{}).(bool)
	}
	return rerun
}
