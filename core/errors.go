package core

import (
	"time"

	"github.com/tierlock/tierlock/core/internal/errs"
)

// Test for these with [errors.Is]. After any error from a call that takes a
// lock, the caller holds nothing.
var (
	// ErrBusy says that a call which would not wait found the key held, or
	// that [Locker.Once] found an attempt still running.
	ErrBusy = errs.ErrBusy

	// ErrTimeout says that the wait ran out. It also matches
	// [context.DeadlineExceeded]. If the whole wait went on a call that the
	// store never answered, the error matches [ErrUnavailable] as well.
	ErrTimeout = errs.ErrTimeout

	// ErrOverloaded says that a limit of [WithMaxWaiters] is reached, or that the
	// caller would not have been served in time. See [WithLoadShedding].
	ErrOverloaded = errs.ErrOverloaded

	// ErrUnavailable says that the store cannot be reached. It wraps the cause.
	ErrUnavailable = errs.ErrUnavailable

	// ErrDeclined says that the store answered, but would not carry out one call for
	// now, as when its memory is full. A [Session] wraps it, and the caller's error
	// matches [ErrUnavailable] as well. It is no outage for other calls.
	ErrDeclined = errs.ErrDeclined

	// ErrLost says that a lease lapsed, so another process may have the key.
	ErrLost = errs.ErrLost

	// ErrNotHeld is what a second [Guard.Unlock] returns.
	ErrNotHeld = errs.ErrNotHeld

	// ErrClosed says that [Locker.Close] has been called.
	ErrClosed = errs.ErrClosed

	// ErrInvalidKey says that a key is empty or longer than [MaxKeyLen], or
	// that [Locker.LockAll] got no keys or more than [MaxKeys].
	ErrInvalidKey = errs.ErrInvalidKey

	// ErrUpgrade says that a holder of a shared lock asked for the same key
	// exclusively, which would wait for itself.
	ErrUpgrade = errs.ErrUpgrade

	// ErrMismatch says that a [Locker.Once] key was first used with another
	// fingerprint.
	ErrMismatch = errs.ErrMismatch

	// ErrOutcomeUnknown says that work may or may not have happened: an earlier
	// [Locker.Once] attempt left no readable result, or a batch gave no answer.
	ErrOutcomeUnknown = errs.ErrOutcomeUnknown

	// ErrRolledBack says that the transaction of a [Transactional] call was not
	// committed, as after a deadlock or a serialization failure. Call again.
	ErrRolledBack = errs.ErrRolledBack
)

// RetryAfter estimates how long to wait before repeating a call that failed
// with [ErrBusy], [ErrTimeout], [ErrOverloaded], [ErrUnavailable] or [ErrRolledBack].
// The estimate is the time until the key's present waiters have been served or have
// given up or, in an outage, the time between probes. After a time-out or overload
// it is spread by a quarter either way. It reports false for any other error.
func RetryAfter(err error) (time.Duration, bool) { return errs.RetryAfter(err) }
