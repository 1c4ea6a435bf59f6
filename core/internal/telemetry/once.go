package telemetry

import (
	"context"
	"errors"
	"log/slog"

	"go.opentelemetry.io/otel/trace"

	"github.com/tierlock/tierlock/core/internal/lease"
)

// An Outcome says how a call of Once ended.
type Outcome string

// These are the values of tierlock.outcome.
const (
	Executed   Outcome = "executed"
	Rerun      Outcome = "rerun"
	Retryable  Outcome = "retryable"
	Failed     Outcome = "failed"
	Replayed   Outcome = "replayed"
	InProgress Outcome = "in_progress"
	Mismatch   Outcome = "mismatch"
	Unknown    Outcome = "unknown"
	Refused    Outcome = "refused"
)

// A OnceCall is the telemetry of one call of Once.
type OnceCall struct {
	observer  *Observer
	key, name string
	span      trace.Span // nil while tracing is off
}

// onceKeys is the display of idempotency keys, which work like passwords.
func (o *Observer) onceKeys() KeyDisplay { return max(o.config.Keys, KeysHashed) }

// ShowOnceKey is [Observer.ShowKey] for a key of Once.
func (o *Observer) ShowOnceKey(key string) string { return o.onceKeys().show(key) }

// StartOnce returns the call's telemetry, and ctx with its span.
func (o *Observer) StartOnce(ctx context.Context, key, name string) (context.Context, *OnceCall) {
	c := &OnceCall{observer: o, key: key, name: name}
	ctx, c.span = o.startSpan(ctx, "tierlock.once", o.onceKeys(), key, name)
	return ctx, c
}

// Span returns the call's span as a record keeps it, or zeros.
func (c *OnceCall) Span() (p PackedSpan) {
	if c.span != nil {
		p = packSpan(c.span.SpanContext())
	}
	return p
}

// LinkTo links a replay to the attempt that made its result.
func (c *OnceCall) LinkTo(original PackedSpan) {
	if c.span != nil {
		addLink(c.span, unpackSpan(original), "original")
	}
}

// NoteLoss adds an event to the span.
func (c *OnceCall) NoteLoss(why lease.Loss) { noteLoss(c.span, why) }

// NoteFailedRenewal adds an event to the span.
func (c *OnceCall) NoteFailedRenewal(err error) { noteFailedRenewal(c.span, err) }

// ReportLoss counts and logs the loss of the attempt's lease.
func (c *OnceCall) ReportLoss(why lease.Loss) {
	c.observer.lost("tierlock: lease lost while a Once attempt was running", c.keyAttr(), c.name, why)
}

// LogError writes a line about the call's key. err may be nil.
func (c *OnceCall) LogError(message string, err error) {
	attrs := []slog.Attr{c.keyAttr()}
	if err != nil {
		attrs = append(attrs, slog.Any("error", err))
	}
	c.observer.Log(slog.LevelError, message, attrs...)
}

func (c *OnceCall) keyAttr() slog.Attr { return slog.String("key", c.observer.ShowOnceKey(c.key)) }

var errPanicked = errors.New("tierlock: the function panicked")

// End reports how the call ended. Failed with no error is a panic.
func (c *OnceCall) End(ctx context.Context, outcome Outcome, err error) {
	if m := &c.observer.metrics; m.on() {
		count(ctx, m.outcomes, c.name, string(outcome))
		if outcome == Refused {
			m.refused(ctx, c.name, err)
		}
	}
	if c.span == nil {
		return
	}
	if outcome == Failed && err == nil {
		err = errPanicked
	}
	c.span.SetAttributes(attrOutcome.String(string(outcome)))
	endSpan(c.span, err)
}
