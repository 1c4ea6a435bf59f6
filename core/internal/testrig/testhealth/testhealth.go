// Package testhealth checks what Ping and Snapshot say of a real store that goes away.
package testhealth

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/internal/testrig/testserver"
)

// Check stops a store under a Locker that has no callers, and starts it again. It returns
// Ping's error during the outage.
func Check(t *testing.T, b core.Backend, stop, start func(), opts ...core.Option) error {
	t.Helper()
	opts = append(opts, core.WithStoreTimeout(time.Second), core.WithLogger(slog.New(slog.DiscardHandler)))
	l, err := core.New("health", b, opts...)
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close(t.Context())
	// On a busy machine even a store that is up may miss the time-out.
	awaitUp := func() {
		t.Helper()
		testserver.Await(t, "the store to be up", func(ctx context.Context) error {
			err := l.Ping(ctx)
			if health := l.Snapshot().Backend; err == nil && !health.Available {
				return fmt.Errorf("its health is %+v", health)
			}
			return err
		})
	}
	awaitUp()

	stopped := time.Now()
	stop()
	before, failure := l.Snapshot().Backend, l.Ping(t.Context())
	if !errors.Is(failure, core.ErrUnavailable) {
		t.Errorf("with the store away, Ping gave %v", failure)
	}
	// An answer to the earlier Ping's release may have been on its way. That spares the store once.
	if after := l.Snapshot().Backend; after.Available && after.Calls-after.Failures > before.Calls-before.Failures {
		if err := l.Ping(t.Context()); !errors.Is(err, core.ErrUnavailable) {
			t.Errorf("with the store still away, Ping gave %v", err)
		}
	}
	down, noticed := l.Snapshot().Backend, time.Now()
	if down.Available || down.Since.Before(stopped) || down.Since.After(noticed) || down.LastError == "" || down.LastErrorAt.Before(stopped) {
		t.Errorf("with the store away since %v, its health is %+v", stopped, down)
	}
	if err := l.Ping(t.Context()); !errors.Is(err, core.ErrUnavailable) {
		t.Errorf("the second Ping gave %v", err)
	}
	if still := l.Snapshot().Backend; still.Available || !still.Since.Equal(down.Since) {
		t.Errorf("the outage began at %v, and later the health is %+v", down.Since, still)
	}

	started := time.Now()
	start()
	testserver.Await(t, "the Locker to recover by itself", func(context.Context) error {
		if health := l.Snapshot().Backend; !health.Available || health.Since.Before(started) {
			return fmt.Errorf("its health is %+v", health)
		}
		return nil
	})
	awaitUp()
	return failure
}
