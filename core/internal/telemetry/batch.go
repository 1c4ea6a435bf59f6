package telemetry

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/trace"
)

// maxBatchLinks bounds the callers that a batch's span links to. It is also the
// default limit of OpenTelemetry's SDK.
const maxBatchLinks = 128

// StartBatchCall starts the span of one caller of a batch. It is nil while tracing is off.
func (o *Observer) StartBatchCall(ctx context.Context, key, name string) trace.Span {
	_, span := o.startSpan(ctx, "tierlock.batch_call", o.config.Keys, key, name)
	return span
}

// A BatchCall is the end of one caller's call.
type BatchCall struct {
	Key, Name       string
	Span, Batch     trace.Span // either may be nil
	Queued          bool       // it was admitted as a waiter
	Started         bool       // a batch took it
	Blocked         bool       // somebody was in its way
	Arrived, Waited time.Duration
	Err             error
}

// BatchCallEnded reports a call, and ends its span.
func (o *Observer) BatchCallEnded(c BatchCall) {
	ctx := context.Background()
	if c.Span != nil {
		if c.Batch != nil {
			addLink(c.Span, c.Batch.SpanContext(), "batch")
		}
		endSpan(c.Span, c.Err)
		ctx = trace.ContextWithSpan(ctx, c.Span)
	}
	if m := &o.metrics; m.on() {
		if !c.Started {
			m.refused(ctx, c.Name, c.Err)
		}
		if c.Queued {
			observe(ctx, m.wait, c.Waited, c.Name, "batch")
		}
	}
	if c.Blocked && o.recent.wants(c.Arrived, c.Waited) {
		w := pastWait{
			key: c.Key, name: c.Name, traceID: trace.SpanContextFromContext(ctx).TraceID(),
			ended: c.Arrived + c.Waited, local: c.Waited, batch: true,
		}
		if !c.Started { // or else the error is the batch's, and the wait ended well
			w.errorType = errorType(c.Err)
		}
		o.recent.add(w)
	}
}

// StartBatch starts a batch's span, which is nil while tracing is off.
func (o *Observer) StartBatch(ctx context.Context, key, name string) (context.Context, trace.Span) {
	if !o.tracing.on() {
		return ctx, nil
	}
	return o.tracing.tracer.Start(ctx, "tierlock.batch", trace.WithAttributes(o.spanAttributes(o.ShowKey(key), name)...))
}

// BatchFilled reports a batch's size, and links its span to those of its callers.
func (o *Observer) BatchFilled(ctx context.Context, span trace.Span, name string, size int, callerSpan func(i int) trace.Span) {
	if m := &o.metrics; m.on() {
		m.batchSize.instrument.Record(ctx, int64(size), m.batchSize.get(name, "").record...)
	}
	if span == nil {
		return
	}
	span.SetAttributes(attrBatchSize.Int(size))
	for i := range min(size, maxBatchLinks) {
		if caller := callerSpan(i); caller != nil {
			addLink(span, caller.SpanContext(), "caller")
		}
	}
}

// BatchEnded ends a batch's span, if it has one.
func (o *Observer) BatchEnded(span trace.Span, err error) {
	if span != nil {
		endSpan(span, err)
	}
}
