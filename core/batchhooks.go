package core

import (
	"context"
	"log/slog"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/tierlock/tierlock/core/internal/hooks"
)

// maxBatchLinks bounds the callers that a batch's span links to. It is also the
// default limit of OpenTelemetry's SDK.
const maxBatchLinks = 128

// hookExport lets a Locker embed a hooks.Export under a name that is not exported.
type hookExport = hooks.Export

// batchHooks implements [hooks.Batches].
type batchHooks struct{ l *Locker }

func (b batchHooks) Admit(c *hooks.Caller) error {
	l := b.l
	if err := checkKey(c.Key); err != nil {
		return err
	}
	if l.tracing.on() {
		attrs := l.spanAttributes(l.keyDisplay.show(c.Key), c.Name)
		_, c.Span = l.tracing.tracer.Start(spanParent(c.Context), "tierlock.batch_call", trace.WithAttributes(attrs...))
	}
	c.Arrived = l.now()
	if c.Context.Err() != nil {
		return contextError(c.Context)
	}
	if c.Reenters {
		return nil
	}
	s, hash := l.table.lock(c.Key)
	defer s.mu.Unlock()
	if l.closing.Load() {
		return ErrClosed
	}
	e := s.entryLocked(hash, c.Key)
	err := e.outageLocked(c.Arrived)
	if err == nil {
		e.parked++
		if err = l.overload(e.parked, int(l.waiters.Add(1))); err == nil {
			c.Counted = true
			return nil
		}
		e.parked--
		l.waiters.Add(-1)
		err = e.retryLocked(err, c.Arrived)
	}
	e.dispatchLocked(c.Arrived)
	return err
}

func (b batchHooks) uncount(key string, n int) {
	b.l.waiters.Add(int64(-n))
	b.l.table.with(key, func(e *entry, now time.Duration) {
		e.parked -= n
		e.dispatchLocked(now)
	})
}

func (b batchHooks) WaitError(c *hooks.Caller) error {
	err := ErrTimeout
	if c.Context.Err() != nil {
		err = contextError(c.Context)
	}
	if err == ErrTimeout { //nolint:errorlint // it was set just above
		b.l.table.with(c.Key, func(e *entry, now time.Duration) {
			h := &hold{guard: new(Guard), arrived: c.Arrived}
			if front := e.root.queue.front; front != nil && front.guard.batch {
				h.arrived = max(h.arrived, front.arrived) // the batch asked the store a moment later
			}
			err = e.timeoutLocked(h, now)
		})
	}
	return err
}

func (b batchHooks) Finish(c *hooks.Caller, err error) {
	l, ctx := b.l, context.Background()
	if c.Counted && !c.Start.Started {
		b.uncount(c.Key, 1)
	}
	if c.Span != nil {
		if c.Start.Span != nil {
			for _, link := range appendLink(nil, c.Start.Span.SpanContext(), "batch") {
				c.Span.AddLink(link)
			}
		}
		fail(c.Span, err)
		c.Span.End()
		ctx = trace.ContextWithSpan(ctx, c.Span)
	}
	if m := &l.metrics; m.on() {
		s, until := m.series(c.Name), c.Start.At
		if !c.Start.Started {
			m.refused(ctx, s, err)
			until = l.now()
		}
		if c.Counted {
			m.wait.Record(ctx, (until - c.Arrived).Seconds(), s.batch...)
		}
	}
}

func (b batchHooks) Do(ctx context.Context, key, name string, take func(hooks.Start) []*hooks.Caller, run func(context.Context) error) (err error) {
	l := b.l
	var span trace.Span
	if l.tracing.on() {
		attrs := l.spanAttributes(l.keyDisplay.show(key), name)
		ctx, span = l.tracing.tracer.Start(ctx, "tierlock.batch", trace.WithAttributes(attrs...))
		defer func() {
			fail(span, err)
			span.End()
		}()
	}
	g, err := l.lockOne(ctx, key, &lockConfig{name: name, wait: never, waitSet: true, batch: true})
	if err != nil {
		return err
	}
	return g.run(func(ctx context.Context) error {
		callers := take(hooks.Start{Started: true, At: l.now(), Span: span})
		if len(callers) == 0 {
			return nil
		}
		if callers[0].Counted {
			b.uncount(key, len(callers))
		}
		if span != nil {
			span.SetAttributes(attrBatchSize.Int(len(callers)))
			for _, c := range callers[:min(len(callers), maxBatchLinks)] {
				if c.Span != nil {
					for _, link := range appendLink(nil, c.Span.SpanContext(), "caller") {
						span.AddLink(link)
					}
				}
			}
		}
		if m := &l.metrics; m.on() {
			m.batchSize.Record(ctx, int64(len(callers)), m.series(name).hold...)
		}
		return run(ctx)
	})
}

func (b batchHooks) LogFault(message, key, name string, attrs ...slog.Attr) {
	b.l.log(slog.LevelError, message, append(attrs, b.l.keyAttr(key), slog.String("name", name))...)
}
