package telemetry

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/tierlock/tierlock/core/internal/errs"
	"github.com/tierlock/tierlock/core/internal/lease"
)

// A LockTrace is the tracing state of one guard.
type LockTrace struct {
	caller trace.Span // while tracing is off
	spans  *lockSpans // nil while tracing is off
}

type lockSpans struct {
	parent context.Context
	links  waitLinks // of the wait that was decided last
	hold   atomic.Pointer[holdSpan]
}

type holdSpan struct {
	trace.Span
	ctx context.Context // the caller's, with the span
}

// TraceLock ties a new guard to its caller's trace.
func (o *Observer) TraceLock(ctx context.Context) LockTrace {
	if o.tracing.on() {
		return LockTrace{spans: &lockSpans{parent: o.spanParent(ctx)}}
	}
	return LockTrace{caller: trace.SpanFromContext(ctx)}
}

func (t *LockTrace) holdSpan() *holdSpan {
	if t.spans == nil {
		return nil
	}
	return t.spans.hold.Load()
}

// HoldContext returns the caller's context with the hold span, or nil if there is none.
func (t *LockTrace) HoldContext() context.Context {
	if s := t.holdSpan(); s != nil {
		return s.ctx
	}
	return nil
}

func (t *LockTrace) holdSpanContext() trace.SpanContext {
	if s := t.holdSpan(); s != nil {
		return s.SpanContext()
	}
	return trace.SpanContext{}
}

// current returns the hold span or, before there is one, the caller's.
func (t *LockTrace) current() trace.SpanContext {
	if s := t.holdSpan(); s != nil {
		return s.SpanContext()
	}
	return trace.SpanContextFromContext(t.spans.parent)
}

// ForStore names the guard to other processes, or is empty while tracing is off.
func (t *LockTrace) ForStore() string {
	if t.spans == nil {
		return ""
	}
	return formatTrace(t.current())
}

func (t *LockTrace) traceID() trace.TraceID {
	if t.spans == nil {
		return t.caller.SpanContext().TraceID()
	}
	return t.current().TraceID()
}

// ID returns the guard's trace ID in hex, or "".
func (t *LockTrace) ID() string { return showTraceID(t.traceID()) }

// NoteLoss adds an event to the hold span.
func (t *LockTrace) NoteLoss(why lease.Loss) {
	if s := t.holdSpan(); s != nil {
		noteLoss(s, why)
	}
}

// NoteFailedRenewal adds an event to the hold span.
func (t *LockTrace) NoteFailedRenewal(err error) {
	if s := t.holdSpan(); s != nil {
		noteFailedRenewal(s, err)
	}
}

// A Lock describes the use of a key, in a [Wait] or a [Hold].
type Lock struct {
	Key, Name string
	Shared    bool
	Limit     int   // of a permit, or zero
	Token     int64 // or zero
}

func (o *Observer) lockAttributes(l *Lock) []attribute.KeyValue {
	mode := "exclusive"
	switch {
	case l.Shared:
		mode = "shared"
	case l.Limit > 0:
		mode = "permit"
	}
	attrs := append(o.spanAttributes(o.ShowKey(l.Key), l.Name), attrMode.String(mode))
	if l.Limit > 0 {
		attrs = append(attrs, attrLimit.Int(l.Limit))
	}
	if l.Token != 0 {
		attrs = append(attrs, attrToken.Int64(l.Token))
	}
	return attrs
}

// A Wait is the end of a wait for one key.
type Wait struct {
	Lock
	Index        int // of the key, among those of its call
	Depth        int
	Arrived      time.Duration
	Local, Lease time.Duration // how long it waited in each tier
	Blocked      bool          // somebody was in its way
	Leased       bool          // it waited for the store
	Handoff      bool
	ForBatch     bool // the batch's callers report their own waits and refusals
	Err          error
}

// Waited reports a wait.
func (o *Observer) Waited(t *LockTrace, w *Wait) {
	// Of many keys, the later ones are traced only if something held them up.
	const tracedKeys = 16
	ctx := context.Background()
	if t.spans != nil {
		if ctx = t.spans.parent; w.Blocked || w.Err != nil || w.Index < tracedKeys {
			o.traceWait(t.spans, w)
		}
		t.spans.links = waitLinks{}
	}
	if o.metrics.on() {
		o.metrics.waited(ctx, w)
	}
	if w.Blocked && !w.ForBatch && o.recent.wants(w.Arrived, w.Local+w.Lease) {
		o.recent.add(pastWait{
			key: w.Key, name: w.Name, errorType: errorType(w.Err), traceID: t.traceID(),
			ended: w.Arrived + w.Local + w.Lease, local: w.Local, lease: w.Lease,
		})
	}
}

// traceWait makes the wait's spans once it is over. Only then is it known whom they
// link to, and a sampler sees only the links that a span starts with.
func (o *Observer) traceWait(s *lockSpans, w *Wait) {
	attrs := append(o.lockAttributes(&w.Lock), attrQueueDepth.Int(w.Depth))
	start := o.wallTime(w.Arrived)
	emit := func(name string, lasted time.Duration, links []trace.Link, err error) {
		_, span := o.tracing.tracer.Start(s.parent, name,
			trace.WithTimestamp(start), trace.WithAttributes(attrs...), trace.WithLinks(links...))
		start = start.Add(lasted)
		endSpan(span, err, trace.WithTimestamp(start))
	}
	if !w.Leased {
		emit("tierlock.local_wait", w.Local, append(s.links.local(), s.links.lease()...), w.Err)
		return
	}
	// The store was told of the caller's span, as there was no hold span yet. So waiters in
	// other processes may link to that, and must find there which process it is.
	trace.SpanFromContext(s.parent).SetAttributes(o.instance)
	emit("tierlock.local_wait", w.Local, s.links.local(), nil)
	emit("tierlock.lease_wait", w.Lease, s.links.lease(), w.Err)
}

// A Hold describes a section. Its Lock is that of its first key.
type Hold struct {
	Lock
	Keys     int
	Degraded bool
}

func (o *Observer) holdAttributes(h *Hold) trace.SpanStartOption {
	attrs := o.lockAttributes(&h.Lock)
	if h.Keys > 1 {
		attrs = append(attrs, attrKeyCount.Int(h.Keys))
	}
	if h.Degraded {
		attrs = append(attrs, attrDegraded.Bool(true))
	}
	return trace.WithAttributes(attrs...)
}

// On reports whether the guard has spans.
func (t *LockTrace) On() bool { return t.spans != nil }

// StartHold starts the hold span of a guard that has spans.
func (o *Observer) StartHold(t *LockTrace, h Hold) {
	ctx, span := o.tracing.tracer.Start(t.spans.parent, "tierlock.hold", o.holdAttributes(&h))
	t.spans.hold.Store(&holdSpan{span, ctx})
}

// A Release is the span of an Unlock. The zero value is for a guard without spans.
type Release struct {
	span    trace.Span
	started time.Time
}

// StartRelease starts the release span of a guard that has spans.
func (o *Observer) StartRelease(t *LockTrace, h Hold) (r Release) {
	r.started = time.Now()
	_, r.span = o.tracing.tracer.Start(t.spans.parent, "tierlock.release", trace.WithTimestamp(r.started), o.holdAttributes(&h))
	return r
}

// Unlocked reports the end of a section, and the result of its Unlock. The hold span
// ends only now, with the earlier time, because the release can be what shows that
// the lease was lost.
func (o *Observer) Unlocked(t *LockTrace, r Release, name string, held time.Duration, err error) {
	ctx := context.Background()
	if hold := t.holdSpan(); hold != nil {
		var lost error
		if errors.Is(err, errs.ErrLost) {
			lost = err
		}
		endSpan(hold, lost, trace.WithTimestamp(r.started))
		endSpan(r.span, err)
		ctx = hold.ctx
	}
	if m := &o.metrics; m.on() {
		observe(ctx, m.hold, held, name, "")
	}
}

// LockLost counts and logs the loss of a guard's lease.
func (o *Observer) LockLost(key, name string, why lease.Loss) {
	o.lost("tierlock: lease lost while the key was held", o.KeyAttr(key), name, why)
}

func (o *Observer) lost(message string, key slog.Attr, name string, why lease.Loss) {
	if m := &o.metrics; m.on() {
		count(context.Background(), m.losses, name, string(why))
	}
	o.Log(slog.LevelWarn, message, key, slog.String("name", name), slog.String("reason", string(why)))
}
