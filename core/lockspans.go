package core

import (
	"context"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"
)

// guardSpans is the tracing state of one guard.
type guardSpans struct {
	parent   context.Context
	culprits culprits // of the hold that was decided last
	hold     atomic.Pointer[holdSpan]
}

type holdSpan struct {
	trace.Span
	ctx context.Context // the caller's, with the span
}

// joinTrace ties a new guard to its caller's trace.
func (g *Guard) joinTrace(ctx context.Context) {
	if g.locker.tracing.on() {
		g.spans = &guardSpans{parent: spanParent(ctx)}
	} else {
		g.traceID = trace.SpanContextFromContext(ctx).TraceID()
	}
}

func (g *Guard) holdSpan() *holdSpan {
	if g.spans == nil {
		return nil
	}
	return g.spans.hold.Load()
}

// span returns the hold span, or nil.
func (g *Guard) span() trace.Span {
	if s := g.holdSpan(); s != nil {
		return s.Span
	}
	return nil
}

func (g *Guard) holdContext() trace.SpanContext {
	if s := g.holdSpan(); s != nil {
		return s.SpanContext()
	}
	return trace.SpanContext{}
}

func (g *Guard) holdTrace() string {
	if g.spans == nil {
		return ""
	}
	return formatTrace(g.holdContext())
}

// callerTrace names the guard to other processes before it has a hold span.
func (g *Guard) callerTrace() string {
	if g.spans == nil {
		return ""
	}
	return formatTrace(trace.SpanContextFromContext(g.spans.parent))
}

// spanContext is where the guard's spans and the exemplars of its metrics belong.
func (g *Guard) spanContext() context.Context {
	if g.spans == nil {
		return context.Background()
	}
	return g.spans.parent
}

func (h *hold) spanAttributes() []attribute.KeyValue {
	g, l := h.guard, h.guard.locker
	attrs := l.spanAttributes(l.keyDisplay.show(h.key), g.name)
	if g.shared {
		return append(attrs, attrMode.String("shared"))
	}
	return append(attrs, attrMode.String("exclusive"))
}

// observeWait reports how a hold's wait ended.
func (l *Locker) observeWait(h *hold, err error) {
	g := h.guard
	// Of many keys, the later ones are traced only if something held them up.
	const tracedKeys = 16
	if g.spans != nil && (h.parked || err != nil || h.key <= g.holds[min(len(g.holds), tracedKeys)-1].key) {
		h.traceWait(err)
	}
	if l.metrics.on() {
		l.metrics.waited(h, err)
	}
	if h.parked {
		l.recent.add(h, err)
	}
}

// waits splits the time from arrival to decision between the tiers.
func (h *hold) waits() (local, lease time.Duration) {
	if h.leased {
		return h.onLease - h.arrived, h.decided - h.onLease
	}
	return h.decided - h.arrived, 0
}

// traceWait makes the wait's spans once it is over. Only then is it known whom
// they link to, and a sampler sees only the links that a span starts with.
func (h *hold) traceWait(err error) {
	g, l := h.guard, h.guard.locker
	culprits := g.spans.culprits
	g.spans.culprits = noCulprits
	attrs := append(h.spanAttributes(), attrQueueDepth.Int(int(h.depth)))
	if h.token != 0 && err == nil {
		attrs = append(attrs, attrToken.Int64(h.token))
	}
	start := time.Now()
	if h.entry != nil { // it got as far as the table
		start = start.Add(h.arrived - start.Sub(l.started))
	}
	emit := func(name string, lasted time.Duration, links []trace.Link, err error) {
		_, span := l.tracing.tracer.Start(g.spans.parent, name,
			trace.WithTimestamp(start), trace.WithAttributes(attrs...), trace.WithLinks(links...))
		fail(span, err)
		start = start.Add(lasted)
		span.End(trace.WithTimestamp(start))
	}
	local, lease := h.waits()
	if !h.leased {
		emit("tierlock.local_wait", local, append(culprits.localLinks(), culprits.leaseLinks()...), err)
		return
	}
	emit("tierlock.local_wait", local, culprits.localLinks(), nil)
	emit("tierlock.lease_wait", lease, culprits.leaseLinks(), err)
}

func (g *Guard) sectionAttributes() []attribute.KeyValue {
	attrs := g.holds[0].spanAttributes()
	if token := g.Token(); token != 0 {
		attrs = append(attrs, attrToken.Int64(token))
	}
	if len(g.holds) > 1 {
		attrs = append(attrs, attrKeyCount.Int(len(g.holds)))
	}
	if g.Degraded() {
		attrs = append(attrs, attrDegraded.Bool(true))
	}
	return attrs
}

func (g *Guard) startHoldSpan() {
	ctx, span := g.locker.tracing.tracer.Start(g.spans.parent, "tierlock.hold", trace.WithAttributes(g.sectionAttributes()...))
	g.spans.hold.Store(&holdSpan{span, ctx})
}

// observeUnlock is Unlock with telemetry. The hold span is closed last, with the
// earlier time, because the release can be what shows that the lease was lost.
func (g *Guard) observeUnlock() error {
	l := g.locker
	var (
		ended   time.Time
		release trace.Span
	)
	if g.spans != nil {
		ended = time.Now()
		_, release = l.tracing.tracer.Start(g.spans.parent, "tierlock.release",
			trace.WithTimestamp(ended), trace.WithAttributes(g.sectionAttributes()...))
	}
	err := g.unlock()
	if release != nil {
		if g.is(lost) {
			fail(g.span(), ErrLost)
		}
		g.span().End(trace.WithTimestamp(ended))
		fail(release, err)
		release.End()
	}
	if l.metrics.on() {
		l.metrics.unlocked(g)
	}
	return err
}
