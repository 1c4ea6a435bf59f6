package recipes

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"time"

	"github.com/tierlock/tierlock/core"
)

// lead runs work in one process at a time, until ctx ends or the Locker is closed.
func lead(ctx context.Context, locker *core.Locker, name string, work func(context.Context) error) {
	for {
		err := locker.Do(ctx, core.Key("leader", name), work, core.Wait(math.MaxInt64))
		if ctx.Err() != nil || errors.Is(err, core.ErrClosed) {
			return
		}
		slog.WarnContext(ctx, "not leading", "name", name, "error", err)
		sleep(ctx, time.Second)
	}
}

// sleep waits for d, and reports false if ctx has ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err() == nil
}
