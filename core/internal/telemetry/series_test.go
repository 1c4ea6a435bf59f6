package telemetry

import (
	"errors"
	"fmt"
	"log/slog"
	"testing"

	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/tierlock/tierlock/core/internal/lease"
)

func TestNoInstrumentOverflowsTheSDK(t *testing.T) {
	const names = 1100
	reader := sdkmetric.NewManualReader()
	o, err := New(Config{
		Logger:  slog.New(slog.DiscardHandler),
		Meters:  sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader), sdkmetric.WithCardinalityLimit(2000)),
		Tracers: sdktrace.NewTracerProvider(),
		Levels:  func() (int64, int64) { return 0, 0 },
	})
	if err != nil {
		t.Fatal(err)
	}
	outcomes := []Outcome{Executed, Rerun, Retryable, Failed, Replayed, InProgress, Mismatch, Unknown}
	losses := []lease.Loss{lease.Expired, lease.Gone, lease.HoldFor, lease.Closed}
	for i := range names {
		name := fmt.Sprint(i)
		o.metrics.waited(t.Context(), &Wait{Lock: Lock{Name: name}, Leased: true, Handoff: true})
		o.Unlocked(&LockTrace{}, Release{}, name, 0, nil)
		o.BatchFilled(t.Context(), nil, name, 1, nil)
		o.BatchCallEnded(BatchCall{Name: name, Queued: true, Err: errors.New("of no known type")})
		for _, known := range errorTypes {
			o.BatchCallEnded(BatchCall{Name: name, Err: known.err})
		}
		for _, outcome := range outcomes {
			(&OnceCall{observer: o, name: name}).End(t.Context(), outcome, nil)
		}
		for _, why := range losses {
			o.LockLost("k", name, why)
		}
	}

	var all metricdata.ResourceMetrics
	if err := reader.Collect(t.Context(), &all); err != nil {
		t.Fatal(err)
	}
	counted := map[string]int{} // in series that kept their attributes
	for _, m := range all.ScopeMetrics[0].Metrics {
		add := func(set attribute.Set, n int) {
			if set.HasValue(attrName) {
				counted[m.Name] += n
			}
		}
		switch data := m.Data.(type) {
		case metricdata.Sum[int64]:
			for _, point := range data.DataPoints {
				add(point.Attributes, int(point.Value))
			}
		case metricdata.Histogram[float64]:
			for _, point := range data.DataPoints {
				add(point.Attributes, int(point.Count))
			}
		case metricdata.Histogram[int64]:
			for _, point := range data.DataPoints {
				add(point.Attributes, int(point.Count))
			}
		}
	}
	for metric, each := range map[string]int{
		"wait.duration": 3, "hold.duration": 1, "batch.size": 1, "handoffs": 1,
		"refusals": len(errorTypes) + 1, "once.outcomes": len(outcomes), "leases.lost": len(losses),
	} {
		if got := counted["tierlock."+metric]; got != each*names {
			t.Errorf("%s: %d of %d measurements have a name", metric, got, each*names)
		}
	}

	_, span := o.StartBatch(t.Context(), "k", "")
	if ofMetrics, ofSpans := all.ScopeMetrics[0].Scope, span.(sdktrace.ReadOnlySpan).InstrumentationScope(); ofMetrics.Version == "" || ofSpans != ofMetrics {
		t.Errorf("the scopes are %v and %v", ofMetrics, ofSpans)
	}
}
