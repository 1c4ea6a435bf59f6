package core

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/tierlock/tierlock/core/internal/patience"
	"github.com/tierlock/tierlock/core/internal/record"
)

// claim asks the store for the key, on behalf of everyone in the slot. It returns
// an attempt that must be run, or what stood in the way.
func (c *onceCall) claim(ctx context.Context) (*attempt, *finding, error) {
	l, s := c.locker, c.slot
	a := &attempt{locker: l, key: c.key, slot: s, retain: c.retain, name: c.name, span: c.span}
	a.running = finding{Record: record.Record{State: record.Running, Fingerprint: c.fingerprint}, live: true}
	rand.Read(a.running.Attempt[:])
	if c.span != nil {
		a.running.Span = packSpan(c.span.SpanContext())
	}
	a.claim = a.running.Encode()

	began := l.now()
	f, err := c.swapIn(ctx, a)
	switch {
	case f != nil:
		l.onces.cache(c.key, f, l.now())
		l.changeSlot(c.key, s, func() { s.asking, s.found, s.foundBy = false, f, s.asked })
		return nil, f, nil
	case err == nil && ctx.Err() == nil && a.start(ctx):
		return a, nil, nil
	}

	// The claim may have reached the store, but fn will not start.
	withdrawn := make(chan error, 1)
	l.tasks.Go(func() {
		a.withdraw()
		l.changeSlot(c.key, s, func() { s.asking = false })
		close(withdrawn)
	})
	switch {
	case err != nil && !errors.Is(err, errInterrupted):
		l.changeSlot(c.key, s, func() { s.found, s.foundBy = &finding{err: err}, c.seen })
		return nil, nil, err
	case ctx.Err() == nil:
		err = ErrClosed
	case err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) && l.now()-began >= silence:
		err = &refusal{fmt.Errorf("%w: %w", ErrTimeout, errSilent), probeEvery}
	default:
		err = contextError(ctx)
	}
	linger(withdrawn)
	return nil, nil, err
}

// swapIn writes a's claim if the key is free, or if this call may take it over.
// It returns neither a finding nor an error if it did.
func (c *onceCall) swapIn(ctx context.Context, a *attempt) (*finding, error) {
	l := c.locker
	p := &patience.Patience{Caller: ctx}
	req, late := a.renewal(), false
	req.Old = nil
	for {
		res, sent, err := l.records.swap(p, req)
		switch {
		case errors.Is(err, ErrOutcomeUnknown):
			return c.unreadable(err), nil
		case err != nil:
			return nil, err
		case res.Swapped && sent+l.trusted()-l.now() >= l.renewal():
			a.confirmed, a.renewAt = sent, sent+l.renewal()
			return nil, nil
		case res.Swapped && late:
			return nil, l.tooSlow()
		case res.Swapped:
			late = true // writing it again confirms it
			continue
		}
		f := &finding{live: res.Live, expires: after(sent, res.Keep)}
		if f.Record, err = record.Decode(res.Data); err != nil {
			return c.unreadable(err), nil
		}
		if f.State != record.Released && !c.mayRerun(f) {
			return f, nil
		}
		req.Old, a.rerun = res.Data, f.State != record.Released
	}
}

// unreadable refuses a record that is corrupt, or from a later release. It stands
// for an attempt all the same, so it is never taken for absent or rerun.
func (c *onceCall) unreadable(cause error) *finding {
	c.locker.log(slog.LevelError, "tierlock: refused an unreadable Once record", c.locker.onceKeyAttr(c.key), slog.Any("error", cause))
	return &finding{err: fmt.Errorf("%w: %s", ErrOutcomeUnknown, cause.Error())}
}

// swap carries out one request. It also returns a time before the try that was
// answered was sent.
func (s *store) swap(p *patience.Patience, req SwapRequest) (res SwapResult, sent time.Duration, err error) {
	err = s.do(p, opSwap, func(ctx context.Context) error {
		sent = s.locker.now()
		res = s.swapOne(ctx, req)
		return res.Err
	})
	return res, sent, err
}

func (s *store) swapOne(ctx context.Context, req SwapRequest) SwapResult {
	if results := s.recorder.Swap(ctx, []SwapRequest{req}); len(results) == 1 {
		return results[0]
	}
	return SwapResult{Err: errMiscount}
}
