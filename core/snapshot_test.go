package core_test

import (
	"fmt"
	"testing"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/tierlock/tierlock/core"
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
		want(t, "sizes", fmt.Sprint(s.Held, len(s.Keys), len(s.Keys[0].Holders), len(s.Waits)), "2000 100 8 256")
	})
}

func (c *caller) settle(d time.Duration) *caller {
	pass(d)
	return c
}
