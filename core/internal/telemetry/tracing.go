package telemetry

import (
	"context"
	"encoding/hex"
	"reflect"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/tierlock/tierlock/core/internal/errs"
	"github.com/tierlock/tierlock/core/internal/lease"
)

// tracing knows whether anyone takes spans. Starting one allocates even if nobody
// does, and a Tracer cannot be asked, so this looks at the provider.
type tracing struct {
	tracer trace.Tracer         // nil if tracing is off for good
	unset  trace.TracerProvider // the global default, if there was no other at the start
}

func (t *tracing) init(provider trace.TracerProvider) {
	if provider == nil {
		provider = otel.GetTracerProvider()
	}
	if _, off := provider.(noop.TracerProvider); off {
		return
	}
	if t.tracer = provider.Tracer(scope, trace.WithInstrumentationVersion(scopeVersion())); isGlobalDefault(reflect.TypeOf(provider)) {
		t.unset = provider
	}
}

func (t *tracing) on() bool {
	return t.tracer != nil && (t.unset == nil || t.unset != otel.GetTracerProvider())
}

// spanParent returns ctx with the caller's span, even if a framework hides it.
func (o *Observer) spanParent(ctx context.Context) context.Context {
	span := trace.SpanFromContext(ctx)
	if hidden := o.config.Hidden(ctx); hidden != nil && !span.SpanContext().IsValid() {
		span = trace.SpanFromContext(hidden)
	}
	return trace.ContextWithSpan(ctx, span)
}

// startSpan starts a child of the caller's span. The span is nil while tracing is off.
func (o *Observer) startSpan(ctx context.Context, spanName string, keys KeyDisplay, key, name string) (context.Context, trace.Span) {
	if !o.tracing.on() {
		return ctx, nil
	}
	return o.tracing.tracer.Start(o.spanParent(ctx), spanName, trace.WithAttributes(o.spanAttributes(keys.show(key), name)...))
}

// spanAttributes returns those that every span has, with room for more.
func (o *Observer) spanAttributes(shownKey, name string) []attribute.KeyValue {
	attrs := append(make([]attribute.KeyValue, 0, 8), attrNamespace.String(Label(o.config.Namespace)), o.instance)
	if shownKey != "" {
		attrs = append(attrs, attrKey.String(shownKey))
	}
	if name != "" {
		attrs = append(attrs, attrName.String(Label(name)))
	}
	return attrs
}

// endSpan marks a span with the kind of an error, and ends it. The error's text stays
// out: that of a user's function could say anything.
func endSpan(span trace.Span, err error, opts ...trace.SpanEndOption) {
	if err != nil {
		span.SetAttributes(attrErrorType.String(errorType(err)))
		span.SetStatus(codes.Error, errorType(err))
	}
	span.End(opts...)
}

func noteLoss(span trace.Span, why lease.Loss) {
	if span != nil {
		span.AddEvent("tierlock.lost", trace.WithAttributes(attrReason.String(string(why))))
	}
}

func noteFailedRenewal(span trace.Span, err error) {
	if span == nil {
		return
	}
	if !errs.Answered(err) {
		err = errs.ErrUnavailable
	}
	span.AddEvent("tierlock.renewal_failed", trace.WithAttributes(attrErrorType.String(errorType(err))))
}

func appendLink(links []trace.Link, to trace.SpanContext, kind string) []trace.Link {
	if !to.IsValid() {
		return links
	}
	return append(links, trace.Link{SpanContext: to, Attributes: []attribute.KeyValue{attrLink.String(kind)}})
}

func addLink(from trace.Span, to trace.SpanContext, kind string) {
	for _, link := range appendLink(nil, to, kind) {
		from.AddLink(link)
	}
}

// A PackedSpan is a trace ID, a span ID and trace flags, as other processes get them.
type PackedSpan = [25]byte

func packSpan(sc trace.SpanContext) (p PackedSpan) {
	traceID, spanID := sc.TraceID(), sc.SpanID()
	copy(p[:], traceID[:])
	copy(p[16:], spanID[:])
	p[24] = byte(sc.TraceFlags())
	return p
}

func unpackSpan(p PackedSpan) trace.SpanContext {
	return trace.NewSpanContext(trace.SpanContextConfig{
		TraceID: trace.TraceID(p[:]), SpanID: trace.SpanID(p[16:]), TraceFlags: trace.TraceFlags(p[24]), Remote: true,
	})
}

// formatTrace makes the Trace of a request to the store.
func formatTrace(sc trace.SpanContext) string {
	if !sc.IsValid() {
		return ""
	}
	p := packSpan(sc)
	return hex.EncodeToString(p[:])
}

// parseTrace reads the Trace of an answer. Anything unexpected is no span.
func parseTrace(text string) trace.SpanContext {
	data, err := hex.DecodeString(text)
	if err != nil || len(data) != len(PackedSpan{}) {
		return trace.SpanContext{}
	}
	return unpackSpan(PackedSpan(data))
}

func showTraceID(id trace.TraceID) string {
	if !id.IsValid() {
		return ""
	}
	return id.String()
}
