package core_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/attribute"

	"github.com/tierlock/tierlock/core"
)

func TestPermitsShowInTelemetry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr, m, store, named := newTracer(), newMeter(), core.InProcess(), core.Named("export")
		l, rival := newLocker(t, store, tr.option(), m.option()), newLocker(t, store, tr.option())
		first, err := rival.Acquire(tr.request("ann"), "k", 2)
		wantErr(t, err, nil)
		lock, second := mustLock(t, t.Context(), l, "k"), mustAcquire(t, l, 2, named)
		go func() {
			time.Sleep(time.Second)
			_ = first.Unlock()
		}()
		third, err := l.Acquire(tr.request("bob"), "k", 2, named)
		wantErr(t, err, nil)
		_, err = l.Acquire(t.Context(), "k", 2, named, core.Wait(0))
		wantErr(t, err, core.ErrBusy)

		describe := func() (text string) {
			for _, k := range l.Snapshot().Keys {
				text += fmt.Sprintf("%s: %d of %d", k.Key, k.Held, k.Limit)
				for _, h := range k.Holders {
					text += fmt.Sprintf(" %q shared=%t", h.Name, h.Shared)
				}
				text += "; "
			}
			return text
		}
		want(t, "the snapshot", describe(), `k: 2 of 2 "export" shared=false "export" shared=false; k: 1 of 0 "" shared=false; `)
		m.want(t, 3, "held")
		mustUnlock(t, second, third, lock)
		pass(time.Second)
		want(t, "the snapshot of what was contended", describe(), "k: 0 of 2; ")
		m.want(t, 1, "wait.duration", "tierlock.name=export", "tierlock.tier=lease")
		m.want(t, 1, "hold.duration", "tierlock.name=export")
		m.want(t, 1, "refusals", "tierlock.name=export", "error.type=busy")

		want(t, "the waiter's spans", tr.story("bob"), "local_wait 0s, lease_wait 1s remote_holder=ann/hold, hold 0s, release 0s")
		for _, span := range tr.Ended() {
			if attrs := attribute.NewSet(span.Attributes()...); tr.name(span.SpanContext()) == "bob/hold" {
				mode, _ := attrs.Value("tierlock.mode")
				limit, _ := attrs.Value("tierlock.limit")
				want(t, "the mode and the limit", fmt.Sprint(mode.AsString(), " ", limit.AsInt64()), "permit 2")
			}
		}
	})
}
