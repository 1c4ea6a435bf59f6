package core

import (
	"context"
	"errors"
	"time"
)

// Test for these with [errors.Is]. After any error from a call that takes a
// lock, the caller holds nothing.
var (
	// ErrBusy says that a call which would not wait found the key held, or
	// that [Locker.Once] found an attempt still running.
	ErrBusy = errors.New("tierlock: key is busy")

	// ErrTimeout says that the wait ran out. It also matches
	// [context.DeadlineExceeded]. If the whole wait went on a call that the
	// store never answered, the error matches [ErrUnavailable] as well.
	ErrTimeout error = timeoutError{}

	// ErrOverloaded says that a limit of [WithMaxWaiters] is reached.
	ErrOverloaded = errors.New("tierlock: too many waiters")

	// ErrUnavailable says that the store cannot be reached. It wraps the cause.
	ErrUnavailable = errors.New("tierlock: back end unavailable")

	// ErrLost says that a lease lapsed, so another process may have the key.
	ErrLost = errors.New("tierlock: lease lost")

	// ErrNotHeld is what a second [Guard.Unlock] returns.
	ErrNotHeld = errors.New("tierlock: already unlocked")

	// ErrClosed says that [Locker.Close] has been called.
	ErrClosed = errors.New("tierlock: locker is closed")

	// ErrInvalidKey says that a key is empty or longer than [MaxKeyLen], or
	// that [Locker.LockAll] got no keys or more than [MaxKeys].
	ErrInvalidKey = errors.New("tierlock: invalid key")

	// ErrUpgrade says that a holder of a shared lock asked for the same key
	// exclusively, which would wait for itself.
	ErrUpgrade = errors.New("tierlock: cannot upgrade a shared lock to exclusive")

	// ErrMismatch says that a [Locker.Once] key was first used with another
	// fingerprint.
	ErrMismatch = errors.New("tierlock: key was used with another fingerprint")

	// ErrOutcomeUnknown says that work may or may not have happened: an earlier
	// [Locker.Once] attempt left no readable result, or a batch gave no answer.
	ErrOutcomeUnknown = errors.New("tierlock: outcome of an earlier attempt is unknown")
)

type timeoutError struct{}

func (timeoutError) Error() string        { return "tierlock: timed out waiting for the key" }
func (timeoutError) Is(target error) bool { return target == context.DeadlineExceeded }
func (timeoutError) Timeout() bool        { return true }

// A refusal is an error that knows when trying again may work.
type refusal struct {
	error
	after time.Duration
}

func (r *refusal) Unwrap() error { return r.error }

// RetryAfter estimates how long to wait before repeating a call that failed
// with [ErrBusy], [ErrTimeout], [ErrOverloaded] or [ErrUnavailable]. The
// estimate comes from the key's queue and recent hold times or, in an outage,
// from the time between probes. It reports false for any other error.
func RetryAfter(err error) (time.Duration, bool) {
	if r, ok := errors.AsType[*refusal](err); ok {
		return r.after, true
	}
	return 0, false
}

// errorType names err in spans, metrics and snapshots.
func errorType(err error) string {
	switch {
	case err == nil:
		return ""
	case errors.Is(err, ErrUnavailable):
		return "unavailable"
	case errors.Is(err, ErrBusy):
		return "busy"
	case errors.Is(err, context.DeadlineExceeded):
		return "timeout"
	case errors.Is(err, context.Canceled):
		return "canceled"
	case errors.Is(err, ErrOverloaded):
		return "overloaded"
	case errors.Is(err, ErrLost):
		return "lost"
	case errors.Is(err, ErrClosed):
		return "closed"
	case errors.Is(err, ErrInvalidKey):
		return "invalid_key"
	case errors.Is(err, ErrUpgrade):
		return "upgrade"
	case errors.Is(err, ErrMismatch):
		return "mismatch"
	case errors.Is(err, ErrOutcomeUnknown):
		return "outcome_unknown"
	case errors.Is(err, errors.ErrUnsupported):
		return "unsupported"
	default:
		return "_OTHER"
	}
}
