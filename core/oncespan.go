package core

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel/trace"
)

// An outcome says how a call of Once ended, in spans and metrics.
type outcome string

const (
	outcomeExecuted   outcome = "executed"
	outcomeRerun      outcome = "rerun"
	outcomeRetryable  outcome = "retryable"
	outcomeFailed     outcome = "failed"
	outcomeReplayed   outcome = "replayed"
	outcomeInProgress outcome = "in_progress"
	outcomeMismatch   outcome = "mismatch"
	outcomeUnknown    outcome = "unknown"
	outcomeRefused    outcome = "refused"
)

// outcome is that of an attempt whose function returned err.
func (a *attempt) outcome(err error) outcome {
	switch {
	case isRetryable(err):
		return outcomeRetryable
	case err != nil:
		return outcomeFailed
	case a.rerun:
		return outcomeRerun
	}
	return outcomeExecuted
}

func refusedOutcome(err error) outcome {
	switch {
	case errors.Is(err, ErrBusy):
		return outcomeInProgress
	case errors.Is(err, ErrMismatch):
		return outcomeMismatch
	case errors.Is(err, ErrOutcomeUnknown):
		return outcomeUnknown
	}
	return outcomeRefused
}

func (c *onceCall) startSpan(ctx context.Context) context.Context {
	if l := c.locker; l.tracing.on() {
		attrs := l.spanAttributes(l.keyDisplay.forOnce().show(c.key), c.name)
		ctx, c.span = l.tracing.tracer.Start(spanParent(ctx), "tierlock.once", trace.WithAttributes(attrs...))
	}
	return ctx
}

// linkTo links a replay to the attempt that made its result.
func (c *onceCall) linkTo(original packedSpan) {
	if c.span != nil {
		for _, link := range appendLink(nil, unpackSpan(original), "original") {
			c.span.AddLink(link)
		}
	}
}

var errPanicked = errors.New("tierlock: the function panicked")

func (c *onceCall) observe(ctx context.Context, o outcome, err error) {
	if m := &c.locker.metrics; m.on() {
		m.onceEnded(ctx, c.name, o, err)
	}
	if c.span == nil {
		return
	}
	if o == outcomeFailed && err == nil {
		err = errPanicked
	}
	c.span.SetAttributes(attrOutcome.String(string(o)))
	fail(c.span, err)
	c.span.End()
}
