// Package errs has the errors that core exports and documents, so that the packages
// under it can return them.
package errs

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// Package core says what each of these means.
var (
	ErrBusy                 = errors.New("tierlock: key is busy")
	ErrTimeout        error = timeoutError{}
	ErrOverloaded           = errors.New("tierlock: too many waiters")
	ErrUnavailable          = errors.New("tierlock: back end unavailable")
	ErrDeclined             = errors.New("tierlock: the store declined the call")
	ErrLost                 = errors.New("tierlock: lease lost")
	ErrNotHeld              = errors.New("tierlock: already unlocked")
	ErrClosed               = errors.New("tierlock: locker is closed")
	ErrInvalidKey           = errors.New("tierlock: invalid key")
	ErrUpgrade              = errors.New("tierlock: cannot upgrade a shared lock to exclusive")
	ErrMismatch             = errors.New("tierlock: key was used with another fingerprint")
	ErrOutcomeUnknown       = errors.New("tierlock: outcome of an earlier attempt is unknown")
	ErrRolledBack           = errors.New("tierlock: the transaction was rolled back")
)

type timeoutError struct{}

func (timeoutError) Error() string        { return "tierlock: timed out waiting for the key" }
func (timeoutError) Is(target error) bool { return target == context.DeadlineExceeded }
func (timeoutError) Timeout() bool        { return true }

const (
	// ProbeInterval is the longest time between probes of a store that is down,
	// and so how long a caller who is refused in an outage should wait.
	ProbeInterval = 750 * time.Millisecond

	// MinSilence is how long a store call must have gone unanswered for a wait
	// that ran out to be blamed on the store.
	MinSilence = 20 * time.Millisecond
)

// ErrSilent is the outage of a store that has neither answered nor failed yet.
var ErrSilent = Outage(errors.New("it has not answered"))

type estimated struct {
	error
	after time.Duration
}

func (e *estimated) Unwrap() error { return e.error }

// WithRetryAfter adds to err an estimate of when trying again may work.
func WithRetryAfter(err error, d time.Duration) error { return &estimated{err, d} }

// RetryAfter returns the estimate that err has, if any.
func RetryAfter(err error) (time.Duration, bool) {
	if e, ok := errors.AsType[*estimated](err); ok {
		return e.after, true
	}
	return 0, false
}

// Outage returns an error that matches ErrUnavailable and cause.
func Outage(cause error) error {
	return WithRetryAfter(fmt.Errorf("%w: %w", ErrUnavailable, cause), ProbeInterval)
}

// TooSlow is the outage of a store whose grants keep arriving with too little of
// their lease left.
func TooSlow(lease time.Duration) error {
	return Outage(fmt.Errorf("it answers too slowly for a lease of %v", lease))
}

// TimeoutBecause returns an error that matches ErrTimeout and cause.
func TimeoutBecause(cause error) error { return fmt.Errorf("%w: %w", ErrTimeout, cause) }

// FromContext returns the error for a caller whose context has ended.
func FromContext(ctx context.Context) error {
	switch {
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return ErrTimeout
	case errors.Is(context.Cause(ctx), ErrLost):
		return fmt.Errorf("%w: %w", context.Canceled, ErrLost)
	}
	return context.Canceled
}

// FromContextDuringCall is FromContext for a caller who has spent so long waiting
// for nothing but the store's answer.
func FromContextDuringCall(ctx context.Context, waited time.Duration) error {
	if errors.Is(ctx.Err(), context.DeadlineExceeded) && waited >= MinSilence {
		return TimeoutBecause(ErrSilent)
	}
	return FromContext(ctx)
}

// Answered reports whether a session's error, or nil, is the store's answer. Any
// other error leaves it unknown whether the store carried the call out.
func Answered(err error) bool { return err == nil || errors.Is(err, errors.ErrUnsupported) }
