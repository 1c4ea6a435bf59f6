package core

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/tierlock/tierlock/core/internal/record"
)

const (
	// In an outage Once waits a lease for its save, but within these bounds. The save
	// is then tried in the background for lateSave more.
	minSaveWait = 5 * time.Second
	maxSaveWait = 30 * time.Second
	lateSave    = 10 * time.Minute
	savePause   = 50 * time.Millisecond

	// saveGrace is how long a caller whose context has ended still waits for the
	// save, so that a retry which follows at once gets the result.
	saveGrace = 250 * time.Millisecond

	// releasedFor is how long a released record stays. Until then it stops a claim
	// or a renewal that was delayed on its way from taking the key again.
	releasedFor = time.Minute
)

// An attempt is one run of a Once function, from its claim to its save.
type attempt struct {
	locker   *Locker
	key      string
	name     string
	slot     *slot
	span     trace.Span // nil while tracing is off
	retain   time.Duration
	running  finding // as duplicates find it
	claim    []byte  // as the store has it
	rerun    bool
	ctx      context.Context
	cancel   context.CancelCauseFunc
	returned atomic.Bool // fn has

	// The mutex of the onceTable guards these, once it has started.
	confirmed, renewAt time.Duration
	lost               bool
}

// renewal writes the claim, or prolongs it. It outlasts its lease by the retention,
// since it is all that is left if the process dies.
func (a *attempt) renewal() SwapRequest {
	return SwapRequest{Key: a.key, Old: a.claim, New: a.claim, Live: true, Keep: a.locker.lease + a.retain}
}

// start puts a claimed attempt in its slot. It reports false if Close is no longer
// waiting for attempts.
func (a *attempt) start(ctx context.Context) (started bool) {
	l := a.locker
	if a.rerun || IsRerun(ctx) {
		ctx = context.WithValue(ctx, rerunKey{}, a.rerun)
	}
	a.ctx, a.cancel = context.WithCancelCause(ctx)
	l.changeSlot(a.key, a.slot, func() {
		if started = !l.abandoned.Load(); started {
			a.slot.asking, a.slot.attempt = false, a
		}
	})
	if !started {
		a.cancel(nil)
	}
	l.keeper.wake(l)
	return started
}

// run calls fn, and saves what came of it even if it panics.
func (a *attempt) run(ctx context.Context, fn func(context.Context) ([]byte, error)) (result []byte, err error) {
	state := record.Failed
	defer func() {
		a.returned.Store(true)
		a.cancel(nil)
		a.finish(ctx, state, result)
	}()
	if result, err = fn(a.ctx); err == nil {
		state = record.Done
		return result, nil
	}
	if isRetryable(err) {
		state = record.Released
	}
	return nil, err
}

// ending returns the request that replaces the claim, and the record that it writes.
func (a *attempt) ending(state record.State, result []byte) (SwapRequest, *finding) {
	f := &finding{Record: a.running.Record}
	f.State, f.Result = state, result
	req := SwapRequest{Key: a.key, Old: a.claim, Keep: a.retain}
	if state == record.Released && a.rerun {
		f.State = record.Failed // the attempt before this one is as unknown as ever
	} else if state == record.Released {
		req.Keep = releasedFor
	}
	req.New = f.Encode()
	f.Record, f.err = record.Decode(req.New) // to share its bytes, and not the caller's
	return req, f
}

// finish saves in a goroutine of its own, which outlives a caller who has to go.
func (a *attempt) finish(ctx context.Context, state record.State, result []byte) {
	l := a.locker
	req, f := a.ending(state, result)
	saved := make(chan struct{})
	l.tasks.Go(func() {
		defer close(saved)
		if !a.save(req, f) || f.State == record.Released {
			f = nil
		}
		l.changeSlot(a.key, a.slot, func() {
			s := a.slot
			s.asked++
			s.attempt, s.found, s.foundBy = nil, f, s.asked
		})
	})
	select {
	case <-saved:
	case <-ctx.Done():
		grace := time.NewTimer(saveGrace)
		defer grace.Stop()
		select {
		case <-saved:
		case <-grace.C:
		}
	}
}

// save reports whether the store now has f.
func (a *attempt) save(req SwapRequest, f *finding) bool {
	l, s := a.locker, a.locker.records
	giveUp := l.now() + min(max(l.lease, minSaveWait), maxSaveWait)
	res, sent, err := s.swap(nil, req)
	for errors.Is(err, ErrUnavailable) && l.now() < giveUp && l.sleep(savePause) {
		if s.outage() == nil {
			res, sent, err = s.swap(nil, req)
		}
	}
	switch {
	case err != nil:
		l.log(slog.LevelError, "tierlock: could not save the outcome of a Once attempt, so retries may get ErrOutcomeUnknown",
			l.onceKeyAttr(a.key), slog.Any("error", err))
		a.saveLater(req, err)
	case !res.Swapped:
		l.log(slog.LevelError, "tierlock: a rerun took over from a Once attempt, whose outcome is not saved", l.onceKeyAttr(a.key))
	default:
		f.expires = sent + req.Keep
		l.onces.cache(a.key, f, l.now())
		return true
	}
	return false
}

// withdraw frees the key of an attempt that never started. Its claim may not have
// reached the store, or not yet.
func (a *attempt) withdraw() {
	s := a.locker.records
	req, _ := a.ending(record.Released, nil)
	err := s.outage()
	if err == nil {
		_, _, err = s.swap(nil, req)
	}
	a.saveLater(req, err)
}

// saveLater has req sent when the store is back, if an outage is why it failed.
func (a *attempt) saveLater(req SwapRequest, failure error) {
	s := a.locker.records
	if errors.Is(failure, ErrUnavailable) {
		s.later(opSwap, min(lateSave, a.locker.lease+a.retain), func(ctx context.Context) error { return s.swapOne(ctx, req).Err })
	}
}
