package core

import (
	"context"
	"encoding/hex"
	"reflect"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"
)

// scope names tierlock to OpenTelemetry.
const scope = "github.com/tierlock/tierlock"

const (
	attrNamespace  = attribute.Key("tierlock.namespace")
	attrKey        = attribute.Key("tierlock.key")
	attrKeyCount   = attribute.Key("tierlock.key_count")
	attrName       = attribute.Key("tierlock.name")
	attrMode       = attribute.Key("tierlock.mode")
	attrQueueDepth = attribute.Key("tierlock.queue_depth")
	attrToken      = attribute.Key("tierlock.token")
	attrDegraded   = attribute.Key("tierlock.degraded")
	attrTier       = attribute.Key("tierlock.tier")
	attrOperation  = attribute.Key("tierlock.operation")
	attrOutcome    = attribute.Key("tierlock.outcome")
	attrReason     = attribute.Key("tierlock.reason")
	attrLink       = attribute.Key("tierlock.link")
	attrBatchSize  = attribute.Key("tierlock.batch_size")
	attrHit        = attribute.Key("tierlock.hit")
	attrErrorType  = attribute.Key("error.type")
)

// tracing knows whether anyone takes spans. Starting one allocates even if nobody
// does, and a Tracer cannot be asked, so this looks at the provider.
type tracing struct {
	tracer trace.Tracer         // nil if tracing is off for good
	unset  trace.TracerProvider // the global stand-in, if New found no other
}

func (t *tracing) init(provider trace.TracerProvider) {
	if provider == nil {
		provider = otel.GetTracerProvider()
	}
	if _, off := provider.(noop.TracerProvider); off {
		return
	}
	if t.tracer = provider.Tracer(scope); standIn(reflect.TypeOf(provider)) {
		t.unset = provider
	}
}

// standIn reports whether a provider is the one that OpenTelemetry hands out until
// the program sets its own, and which then passes everything on to that.
func standIn(provider reflect.Type) bool {
	return provider.Kind() == reflect.Pointer && provider.Elem().PkgPath() == "go.opentelemetry.io/otel/internal/global"
}

func (t *tracing) on() bool {
	return t.tracer != nil && (t.unset == nil || t.unset != otel.GetTracerProvider())
}

// spanParent returns ctx with the caller's span, even if a framework hides it.
func spanParent(ctx context.Context) context.Context {
	span := trace.SpanFromContext(ctx)
	if hidden, ok := ctx.Value(ContextKey).(context.Context); ok && !span.SpanContext().IsValid() {
		span = trace.SpanFromContext(hidden)
	}
	return trace.ContextWithSpan(ctx, span)
}

// spanAttributes returns those that every span has, with room for more.
func (l *Locker) spanAttributes(key, name string) []attribute.KeyValue {
	attrs := append(make([]attribute.KeyValue, 0, 7), attrNamespace.String(label(l.namespace)))
	if key != "" {
		attrs = append(attrs, attrKey.String(key))
	}
	if name != "" {
		attrs = append(attrs, attrName.String(label(name)))
	}
	return attrs
}

// fail marks a span with the kind of an error. Its text stays out: that of a
// user's function could say anything.
func fail(span trace.Span, err error) {
	if err != nil {
		span.SetAttributes(attrErrorType.String(errorType(err)))
		span.SetStatus(codes.Error, errorType(err))
	}
}

func noteLoss(span trace.Span, why loss) {
	if span != nil {
		span.AddEvent("tierlock.lost", trace.WithAttributes(attrReason.String(string(why))))
	}
}

func noteFailedRenewal(span trace.Span, err error) {
	if span == nil {
		return
	}
	if !answered(err) {
		err = ErrUnavailable
	}
	span.AddEvent("tierlock.renewal_failed", trace.WithAttributes(attrErrorType.String(errorType(err))))
}

// A packedSpan is a trace ID, a span ID and trace flags, as other processes get them.
type packedSpan = [25]byte

func packSpan(sc trace.SpanContext) (p packedSpan) {
	traceID, spanID := sc.TraceID(), sc.SpanID()
	copy(p[:], traceID[:])
	copy(p[16:], spanID[:])
	p[24] = byte(sc.TraceFlags())
	return p
}

func unpackSpan(p packedSpan) trace.SpanContext {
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
	if err != nil || len(data) != len(packedSpan{}) {
		return trace.SpanContext{}
	}
	return unpackSpan(packedSpan(data))
}
