package core_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/tierlock/tierlock/core"
)

type meter struct{ *sdkmetric.ManualReader }

func newMeter() meter { return meter{sdkmetric.NewManualReader()} }

func (m meter) option() core.Option {
	return core.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(m.ManualReader)))
}

func (m meter) collect(t *testing.T) []metricdata.Metrics {
	t.Helper()
	var all metricdata.ResourceMetrics
	wantErr(t, m.Collect(context.Background(), &all), nil)
	return all.ScopeMetrics[0].Metrics
}

// sum adds up the series of a metric that have each attribute, given as "key=value".
func (m meter) sum(t *testing.T, name string, attrs ...string) (total float64) {
	t.Helper()
	add := func(set attribute.Set, value float64) {
		has := strings.Split(set.Encoded(attribute.DefaultEncoder()), ",")
		if !slices.ContainsFunc(attrs, func(attr string) bool { return !slices.Contains(has, attr) }) {
			total += value
		}
	}
	for _, metric := range m.collect(t) {
		if metric.Name != name {
			continue
		}
		switch data := metric.Data.(type) {
		case metricdata.Sum[int64]:
			for _, point := range data.DataPoints {
				add(point.Attributes, float64(point.Value))
			}
		case metricdata.Histogram[float64]:
			want(t, "the unit of "+name, metric.Unit, "s")
			for _, point := range data.DataPoints {
				want(t, "the buckets span microseconds to seconds", point.Bounds[0] <= 1e-5 && point.Bounds[len(point.Bounds)-1] >= 10, true)
				add(point.Attributes, point.Sum)
			}
		}
	}
	return total
}

func (m meter) want(t *testing.T, value float64, name string, attrs ...string) {
	t.Helper()
	want(t, fmt.Sprint(name, attrs), m.sum(t, "tierlock."+name, append(attrs, "tierlock.namespace=test")...), value)
}

func TestMetrics(t *testing.T) {
	bubble(t, "of waits and holds", func(t *testing.T) {
		m, store, buy := newMeter(), core.InProcess(), core.Named("buy")
		l := newLocker(t, linkTo(store), m.option(), core.WithHandoff(9, time.Hour), core.WithMaxWaiters(2, 9))
		remote := mustLock(t, t.Context(), newLocker(t, store), "k")
		first, second := queue(t.Context(), l, "k", buy), queue(t.Context(), l, "k", buy)
		wantErr(t, queue(t.Context(), l, "k", buy).returned(t), core.ErrOverloaded)
		wantBusy(t, l, "k")
		m.want(t, 2, "waiters")
		m.want(t, 0, "held")

		pass(time.Second)
		mustUnlock(t, remote)
		pass(2 * time.Second)
		m.want(t, 1, "waiters")
		m.want(t, 1, "held")
		mustUnlock(t, first.holds(t))
		mustUnlock(t, second.holds(t))

		m.want(t, 1, "wait.duration", "tierlock.tier=lease", "tierlock.name=buy")
		m.want(t, 3, "wait.duration", "tierlock.tier=local", "tierlock.name=buy")
		m.want(t, 2, "hold.duration", "tierlock.name=buy")
		m.want(t, 1, "handoffs")
		m.want(t, 1, "refusals", "error.type=overloaded", "tierlock.name=buy")
		m.want(t, 1, "refusals", "error.type=busy")
		m.want(t, 1, "backend.calls", "tierlock.operation=release")
		m.want(t, 1, "pool.lookups", "tierlock.hit=false")

		pass(time.Second)
		held := mustLock(t, t.Context(), l, "k")
		wantBusy(t, l, "k")
		mustUnlock(t, held)
		m.want(t, 1, "pool.lookups", "tierlock.hit=true")
	})
	bubble(t, "of an outage", func(t *testing.T) {
		m, k := newMeter(), linkTo(core.InProcess())
		l := newLocker(t, k, m.option())
		held := mustLock(t, t.Context(), l, "k")
		k.cut(refuse)
		pass(lease)
		m.want(t, 1, "leases.lost", "tierlock.reason=expired")
		m.want(t, float64(k.count("renew")), "backend.calls", "tierlock.operation=renew", "error.type=unavailable")
		wantErr(t, held.Unlock(), core.ErrLost)
		_, err := l.Lock(t.Context(), "k")
		wantErr(t, err, core.ErrUnavailable)
		m.want(t, 1, "refusals", "error.type=unavailable")
	})
	bubble(t, "of Once", func(t *testing.T) {
		m := newMeter()
		l := newLocker(t, core.InProcess(), m.option())
		once := func(key, fingerprint string, fn func() error, opts ...core.OnceOption) {
			_, _, _ = l.Once(t.Context(), key, []byte(fingerprint), func(context.Context) ([]byte, error) { return nil, fn() },
				append(opts, core.OnceNamed("pay"))...)
		}
		succeed := func() error { return nil }
		once("a", "", func() error { once("a", "", succeed); return nil })
		once("a", "", succeed)
		once("a", "other", succeed)
		once("b", "", func() error { return core.Retryable(errRefused) })
		once("b", "", func() error { return errRefused })
		once("b", "", succeed)
		once("b", "", succeed, core.Rerun())
		wantErr(t, l.Close(t.Context()), nil)
		once("c", "", succeed)
		for _, outcome := range strings.Fields("executed in_progress replayed mismatch retryable failed unknown rerun refused") {
			m.want(t, 1, "once.outcomes", "tierlock.outcome="+outcome, "tierlock.name=pay")
		}
	})
	bubble(t, "with too many names", func(t *testing.T) {
		m := newMeter()
		l := newLocker(t, core.InProcess(), m.option())
		for i := range 1100 {
			g := mustLock(t, t.Context(), l, "k", core.Named(fmt.Sprint(i)))
			pass(time.Second)
			mustUnlock(t, g)
		}
		m.want(t, 100, "hold.duration", "tierlock.name=_OTHER")
	})
}
