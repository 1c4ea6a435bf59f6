package core_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/tierlock/tierlock/core"
)

func decline(context.Context, string, func()) error {
	return fmt.Errorf("memory is full: %w", core.ErrDeclined)
}

// inTurn applies one fault to each call, and the last to all the rest.
func inTurn(faults ...fault) fault {
	var calls atomic.Int64
	return func(ctx context.Context, op string, send func()) error {
		return faults[min(int(calls.Add(1)), len(faults))-1](ctx, op, send)
	}
}

// only applies f to every call of one kind.
func only(kind string, f fault) fault { return first(1<<30, kind, f) }

func onceGives(t *testing.T, l *core.Locker, key string, result []byte, wantReplay bool) {
	t.Helper()
	got, replayed, err := l.Once(t.Context(), key, nil, func(context.Context) ([]byte, error) { return result, nil })
	if err != nil || replayed != wantReplay || !bytes.Equal(got, result) {
		t.Fatalf("Once(%q): %d bytes, replayed %v, error %v", key, len(got), replayed, err)
	}
}

func TestADeclinedCallIsNoOutage(t *testing.T) {
	bubble(t, "a lock", func(t *testing.T) {
		k, l, _ := pair(t)
		k.set(first(1, "acquire", decline), false)
		_, err := l.Lock(t.Context(), "k")
		wantErr(t, err, core.ErrDeclined, core.ErrUnavailable)
		_, estimated := core.RetryAfter(err)
		want(t, "has RetryAfter", estimated, true)
		want(t, "tries", k.count("acquire"), 1)
		want(t, "available", l.Snapshot().Backend.Available, true)
		wantFree(t, l, "another")
		pass(time.Second)
		wantFree(t, l, "k")
	})
	bubble(t, "claims leave nothing to withdraw", func(t *testing.T) {
		k, l, _ := pair(t)
		k.set(decline, false)
		for i := range 100 {
			_, _, err := l.Once(t.Context(), strconv.Itoa(i), nil, nil)
			wantErr(t, err, core.ErrDeclined, core.ErrUnavailable)
		}
		pass(time.Minute)
		want(t, "calls", k.count(), 100)
		k.heal()
		onceGives(t, l, "0", nil, false)
	})
	bubble(t, "a claim whose first try was carried out is withdrawn", func(t *testing.T) {
		k, l, rival := pair(t)
		k.set(only("swap", inTurn(loseReply, decline)), false)
		_, _, err := l.Once(t.Context(), "k", nil, nil)
		wantErr(t, err, core.ErrUnavailable)
		pass(time.Minute)
		k.heal()
		pass(time.Second)
		onceGives(t, rival, "k", nil, false)
	})
	bubble(t, "it ends an outage", func(t *testing.T) {
		k, l, _ := pair(t)
		k.cut(refuse)
		_, err := l.Lock(t.Context(), "k")
		wantErr(t, err, core.ErrUnavailable)
		k.set(only("acquire", decline), false)
		pass(time.Second)
		onceGives(t, l, "k", nil, false)
	})
}

func TestOneStalledCallIsNoOutageInAQuietProcess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k, l, rival := pair(t)
		mustLock(t, t.Context(), rival, "held")
		k.set(only("swap", blackHole), false)
		_, _, err := l.Once(t.Context(), "too large for the link", nil, nil)
		wantErr(t, err, core.ErrUnavailable)
		_, err = l.TryLock(t.Context(), "held", core.LocalOnOutage())
		wantErr(t, err, core.ErrBusy)
	})
}

func TestAProbeAllowsForASlowStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k, l, _ := pair(t)
		k.cut(refuse)
		_, err := l.Lock(t.Context(), "k")
		wantErr(t, err, core.ErrUnavailable)
		k.set(slowReply(2*550*time.Millisecond), false) // a new connection, and then the call
		pass(2 * time.Second)
		mustLock(t, t.Context(), l, "k")
	})
}

// In each case the store is back before the retry queue's next turn.
func TestARetryDoesNotOvertakeTheRetryQueue(t *testing.T) {
	bubble(t, "a withdrawn claim", func(t *testing.T) {
		k, l, _ := pair(t)
		k.set(only("swap", inTurn(loseReply, refuse)), false)
		_, _, err := l.Once(t.Context(), "k", nil, nil)
		wantErr(t, err, core.ErrUnavailable)
		pass(2 * lease) // after which the claim would pass for a dead attempt's
		k.heal()
		onceGives(t, l, "k", nil, false)
	})
	bubble(t, "a result", func(t *testing.T) {
		k, l, _ := pair(t)
		_, _, err := l.Once(t.Context(), "k", nil, func(context.Context) ([]byte, error) {
			k.set(only("swap", decline), false)
			return []byte("paid"), nil
		})
		wantErr(t, err, nil)
		pass(lease + 10*time.Millisecond)
		k.heal()
		onceGives(t, l, "k", []byte("paid"), true)
	})
	bubble(t, "a released ticket", func(t *testing.T) {
		k, l, _ := pair(t)
		g := mustLock(t, t.Context(), l, "k")
		k.set(only("release", decline), false)
		wantErr(t, g.Unlock(), core.ErrUnavailable)
		pass(time.Second + 10*time.Millisecond)
		k.heal()
		wantFree(t, l, "k")
	})
}

func TestALargeResultGetsThroughLateAndHoldsUpNoRelease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k, l, rival := pair(t)
		g, result := mustLock(t, t.Context(), l, "lock"), make([]byte, 1<<20)
		slowLink := only("swap", func(ctx context.Context, _ string, send func()) error {
			err := slowReply(10*time.Second)(ctx, "", func() {})
			if err == nil {
				send()
			}
			return err
		})
		_, _, err := l.Once(t.Context(), "k", nil, func(context.Context) ([]byte, error) {
			k.set(slowLink, false)
			return result, nil
		})
		wantErr(t, err, nil)

		synctest.Wait() // the result is on its way again
		k.set(first(1, "release", decline), false)
		wantErr(t, g.Unlock(), core.ErrUnavailable)
		synctest.Wait()
		wantFree(t, rival, "lock")
		pass(11 * time.Second)
		onceGives(t, rival, "k", result, true)
	})
}

// A panicker is a span processor that panics at the start of one kind of span.
type panicker struct {
	sdktrace.SpanProcessor
	at string
}

var errTracer = errors.New("a bug in the tracer")

func (p *panicker) OnEnd(sdktrace.ReadOnlySpan) {}

func (p *panicker) OnStart(_ context.Context, span sdktrace.ReadWriteSpan) {
	if span.Name() == p.at {
		p.at = ""
		panic(errTracer)
	}
}

func TestATracerThatPanicsLeavesNoKeyHeld(t *testing.T) {
	for _, span := range []string{"local_wait", "lease_wait", "hold", "release"} {
		bubble(t, span, func(t *testing.T) {
			provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(&panicker{at: "tierlock." + span}))
			_, l, rival := pair(t, core.WithTracerProvider(provider))
			func() {
				defer func() { want[any](t, "panic", recover(), errTracer) }()
				g, err := l.LockAll(t.Context(), []string{"a", "b"})
				wantErr(t, err, nil)
				mustUnlock(t, g)
			}()
			for _, key := range []string{"a", "b"} {
				wantFree(t, l, key)
				wantFree(t, rival, key)
			}
		})
	}
}
