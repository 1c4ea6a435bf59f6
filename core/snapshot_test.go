package core_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/batch"
)

func TestSnapshot(t *testing.T) {
	bubble(t, "shows who waits for whom", func(t *testing.T) {
		tr, k := newTracer(), linkTo(core.InProcess())
		l := newLocker(t, k, tr.option())
		mustLock(t, t.Context(), l, "calm")
		ctx := tr.request("ann")
		ann := mustLock(t, ctx, l, "hot", core.Named("buy"))
		queue(t.Context(), l, "hot")
		queue(t.Context(), l, "hot", core.Wait(time.Second))
		pass(2 * time.Second)

		s := l.Snapshot()
		want(t, "totals", fmt.Sprint(s.Held, s.Waiters, len(s.Keys), len(s.Waits), s.Backend.Available), "2 1 2 1 true")
		hot := s.Keys[0]
		want(t, "the hottest", fmt.Sprint(hot.Key, " ", hot.Waiters, hot.Contended), "hot 1 2")
		want(t, "its holder", hot.Holders[0], core.Holder{
			Name: "buy", Age: 2 * time.Second, Token: ann.Token(), TraceID: trace.SpanContextFromContext(ctx).TraceID().String(),
		})
		want(t, "the wait", fmt.Sprint(s.Waits[0].Local, " ", s.Waits[0].Error), "1s timeout")

		k.cut(refuse)
		for _, key := range propertyKeys {
			wantErr(t, queue(t.Context(), l, key).settle(time.Second).returned(t), core.ErrUnavailable)
		}
		health := l.Snapshot().Backend
		want(t, "health", fmt.Sprint(health.Available, health.Failures > 0, health.LastError != ""), "false true true")
	})
	bubble(t, "shows a batch, and the waits of its callers", func(t *testing.T) {
		l := newLocker(t, core.InProcess())
		sales := batch.New(l, func(_ context.Context, _ string, in []int) ([]int, error) {
			time.Sleep(2 * time.Second)
			return in, nil
		})
		for range 4 { // the first has a batch to itself, and waits for nobody
			call(t.Context(), func(ctx context.Context) (*core.Guard, error) {
				_, err := sales.Do(ctx, "k", 1)
				return nil, err
			})
		}
		describe := func(k core.KeyState) string { return fmt.Sprint(k.Holders[0].Batch, k.Waiters) }
		want(t, "the first batch", describe(l.Snapshot().Keys[0]), "1 3")
		pass(3 * time.Second)
		want(t, "the second", describe(l.Snapshot().Keys[0]), "3 0")
		pass(time.Second)
		waits := l.Snapshot().Waits
		want(t, "waits", fmt.Sprint(len(waits), waits[0].Batch, waits[0].Local), "3 true 2s")
	})
	bubble(t, "is bounded", func(t *testing.T) {
		l := newLocker(t, core.InProcess())
		for i := range 1000 {
			mustLock(t, t.Context(), l, fmt.Sprint("key", i))
			mustLock(t, t.Context(), l, "read", core.Shared())
		}
		for range 1000 {
			queue(t.Context(), l, "read", core.Wait(100*time.Millisecond)).settle(100 * time.Millisecond)
		}
		s := l.Snapshot()
		want(t, "sizes", fmt.Sprint(s.Held, len(s.Keys), s.Unlisted, len(s.Keys[0].Holders), len(s.Waits)), "2000 100 901 8 256")
	})
}

func (c *caller) settle(d time.Duration) *caller {
	pass(d)
	return c
}
