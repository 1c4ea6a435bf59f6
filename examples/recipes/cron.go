package recipes

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/tierlock/tierlock/core"
)

// maxLateness must stay well below the 24 h for which Once remembers a tick.
const maxLateness = time.Hour

type cron struct {
	locker *core.Locker
	name   string
	period time.Duration
	job    func(ctx context.Context, tick time.Time) error
	now    func() time.Time // time.Now
}

func (c cron) run(ctx context.Context) {
	// Start with the latest tick if it is recent, in case no process was up for it.
	first := c.now().Add(-min(c.period, maxLateness)).Truncate(c.period).Add(c.period)
	for tick := first; sleep(ctx, tick.Sub(c.now())); tick = tick.Add(c.period) {
		if err := c.runTick(ctx, tick); errors.Is(err, core.ErrClosed) {
			return
		} else if err != nil {
			slog.ErrorContext(ctx, "a tick may not have run", "name", c.name, "tick", tick, "error", err)
		}
	}
}

func (c cron) runTick(ctx context.Context, tick time.Time) error {
	key := core.Key("cron", c.name, tick.UTC().Format(time.RFC3339Nano))
	for c.now().Sub(tick) < maxLateness {
		// The lock keeps a slow run apart from the next. A shutdown lets the run finish.
		err := c.locker.Do(context.WithoutCancel(ctx), core.Key("cron", c.name), func(ctx context.Context) error {
			_, _, err := c.locker.Once(ctx, key, nil, func(ctx context.Context) ([]byte, error) {
				return nil, c.job(ctx, tick)
			})
			return err
		}, core.Wait(0))
		if _, again := core.RetryAfter(err); !again { // neither busy nor an outage
			return err
		}
		if !sleep(ctx, time.Second) {
			return nil // it is left to the other processes
		}
	}
	return errors.New("too late to start")
}
