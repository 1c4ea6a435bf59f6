package recipes

import (
	"context"
	"errors"
	"time"

	"github.com/tierlock/tierlock/core"
)

// settleAfter must exceed the longest that a handler, or a call that it made, can still take effect.
const settleAfter = 10 * time.Minute

var errTooSoon = errors.New("the attempt may still be running")

// settle frees a key whose outcome is unknown, if happened finds no trace of the work.
// It returns the state in which it leaves the key.
func settle(ctx context.Context, locker *core.Locker, key string,
	happened func(context.Context) (bool, error)) (core.RecordState, error) {
	// Without the lock, a second operator could forget the retry that the first made way for.
	guard, err := locker.Lock(ctx, core.Key("settle", key))
	if err != nil {
		return core.RecordUnknown, err
	}
	defer guard.Unlock()
	ctx = guard.Context()

	record, err := locker.Inspect(ctx, key)
	switch {
	case err != nil:
		return core.RecordUnknown, err
	case record.State != core.RecordUnknown:
		return record.State, nil
	case record.Started.IsZero() || time.Since(record.Started) < settleAfter:
		return core.RecordUnknown, errTooSoon
	}
	if found, err := happened(ctx); found || err != nil {
		return core.RecordUnknown, err
	}
	if err := locker.Forget(ctx, key); err != nil {
		return core.RecordUnknown, err
	}
	return core.RecordAbsent, nil
}
