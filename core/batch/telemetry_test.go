package batch_test

import (
	"context"
	"slices"
	"testing"

	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/batch"
)

func TestSpansLinkCallersAndTheirBatch(t *testing.T) {
	const callers, links = 130, 128
	recorder := tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder))
	inWorld(t, func(w *world) {
		var inside trace.SpanContext
		w.use(func(ctx context.Context, key string, in []int) ([]int, error) {
			inside = trace.SpanContextFromContext(ctx)
			return double(ctx, key, in)
		}, batch.Named("buy"))
		holder := w.lock(w.locker)
		var requests []trace.SpanContext
		for i := range callers {
			ctx, span := provider.Tracer("test").Start(w.Context(), "request")
			requests = append(requests, span.SpanContext())
			w.call(ctx, i)
		}
		w.unlock(holder)

		spans := make(map[string][]sdktrace.ReadOnlySpan)
		for _, span := range recorder.Ended() {
			spans[span.Name()] = append(spans[span.Name()], span)
		}
		if len(spans["tierlock.batch"]) != 1 || len(spans["tierlock.batch_call"]) != callers {
			w.Fatalf("got the spans %v", spans)
		}
		whole := spans["tierlock.batch"][0]
		if whole.Parent().IsValid() || inside.TraceID() != whole.SpanContext().TraceID() ||
			!slices.Contains(whole.Attributes(), attribute.Int("tierlock.batch_size", callers)) ||
			!slices.Contains(whole.Attributes(), attribute.String("tierlock.name", "buy")) {
			w.Errorf("the batch's span has the parent %v and %v", whole.Parent(), whole.Attributes())
		}
		if len(whole.Links()) != links || whole.DroppedLinks() != 0 {
			w.Fatalf("the batch has %d links, and dropped %d", len(whole.Links()), whole.DroppedLinks())
		}
		for i, link := range whole.Links() {
			if link.SpanContext.TraceID() != requests[i].TraceID() {
				w.Errorf("link %d does not lead to caller %d", i, i)
			}
		}
		for _, call := range spans["tierlock.batch_call"] {
			if !slices.ContainsFunc(requests, call.Parent().Equal) || len(call.Links()) != 1 || !call.Links()[0].SpanContext.Equal(whole.SpanContext()) {
				w.Errorf("a caller's span has the parent %v and the links %v", call.Parent(), call.Links())
			}
		}
	}, core.WithTracerProvider(provider))
}

func TestMetricsCountSizesAndEachRefusedCallerOnce(t *testing.T) {
	reader := sdkmetric.NewManualReader()
	inWorld(t, func(w *world) {
		holder := w.lock(w.locker)
		gone := w.call(w.Context(), 0)
		gone.cancel()
		gone.got(0, context.Canceled)
		w.unlock(holder)
		w.use(double, batch.MaxSize(3))
		allDoubled(w.together(1, 2, 3, 4)...)

		var data metricdata.ResourceMetrics
		if err := reader.Collect(w.Context(), &data); err != nil {
			w.Fatal(err)
		}
		got := make(map[string]metricdata.Aggregation)
		for _, m := range data.ScopeMetrics[0].Metrics {
			got[m.Name] = m.Data
		}
		if sizes := got["tierlock.batch.size"].(metricdata.Histogram[int64]).DataPoints[0]; sizes.Count != 2 || sizes.Sum != 4 {
			w.Errorf("%d batches had %d callers, want 2 and 4", sizes.Count, sizes.Sum)
		}
		if refusals := got["tierlock.refusals"].(metricdata.Sum[int64]).DataPoints; len(refusals) != 1 || refusals[0].Value != 1 {
			w.Errorf("got the refusals %+v, want one", refusals)
		}
		waits := uint64(0)
		for _, point := range got["tierlock.wait.duration"].(metricdata.Histogram[float64]).DataPoints {
			if tier, _ := point.Attributes.Value("tierlock.tier"); tier.AsString() == "batch" {
				waits += point.Count
			}
		}
		if waits != 5 {
			w.Errorf("%d callers' waits were recorded, want 5", waits)
		}
	}, core.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))))
}
