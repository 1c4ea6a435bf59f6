package once

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/tierlock/tierlock/core/internal/errs"
	"github.com/tierlock/tierlock/core/internal/lease"
	"github.com/tierlock/tierlock/core/internal/record"
)

const (
	// In an outage a caller waits a lease for its save, but within these bounds. A
	// result is then tried in the background for lateSave more.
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

// An Attempt is one run of a function, from its claim to its save.
type Attempt struct {
	Request
	table    *Table
	state    *keyState
	running  lookup // as duplicates find it
	ctx      context.Context
	cancel   context.CancelCauseFunc
	returned atomic.Bool // the function has
	forgets  uint64      // the table's count before the claim
	written  bool        // the store has had the claim; only writeClaim sets it

	// The table's mutex guards these until the attempt starts or is withdrawn, and
	// they are fixed from then on.
	withdrawn bool
	claim     []byte // as the store has it
	replaces  []byte // the record that the claim takes over from, if any
	rerun     bool   // that record's outcome is unknown
	// fencedUntil is when that record would have expired, if it was a released one. It may
	// be what keeps a forgotten attempt out, so the next released one lasts as long.
	fencedUntil time.Duration

	// The table's mutex guards these, once the attempt has started.
	lease      lease.Lease
	expiry     *time.Timer // armed only when the lease is about to run out
	lost       bool        // the function has been told to stop
	lapsed     bool        // the lease has run out, even if it was renewed afterwards
	superseded bool        // the store has another record
}

// IsRerun reports whether an earlier attempt may have done the work.
func (a *Attempt) IsRerun() bool { return a.rerun }

// claimLasts is how long a claim outlives its last renewal. That includes the
// retention, since the claim is all that is left if the process dies.
func (a *Attempt) claimLasts() time.Duration {
	lasts := time.Duration(a.table.Lease) + a.Retention
	if a.Transactional {
		return max(lasts, minTransactionClaim)
	}
	return lasts
}

// renewal writes the claim, or prolongs it.
func (a *Attempt) renewal() record.SwapRequest {
	return record.SwapRequest{Key: a.Key, Old: a.claim, New: a.claim, Live: true, Keep: a.claimLasts()}
}

// start makes a claimed attempt the key's running one. It reports false if the table
// has been abandoned.
func (a *Attempt) start(ctx context.Context) (started bool) {
	t := a.table
	a.ctx, a.cancel = context.WithCancelCause(ctx)
	t.update(a.Key, a.state, func() {
		if started = !t.abandoned; started {
			a.state.claiming, a.state.attempt = false, a
		}
	})
	if !started {
		a.cancel(nil)
	}
	t.OnStart()
	return started
}

// Run calls fn, and saves what came of it even if it panics. ctx is the one that
// [Table.Begin] got. An error leaves the outcome unknown unless it is [Retryable].
func (a *Attempt) Run(ctx context.Context, fn func(context.Context) ([]byte, error)) (result []byte, err error) {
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
	if IsRetryable(err) {
		state = record.Released
	}
	return nil, err
}

// ending returns the request that replaces the claim, and the record that it writes.
func (a *Attempt) ending(state record.State, result []byte) (record.SwapRequest, *lookup) {
	saved := &lookup{Record: a.running.Record}
	saved.State, saved.Result = state, result
	req := record.SwapRequest{Key: a.Key, Old: a.claim, Keep: a.Retention}
	if state == record.Released && a.rerun {
		saved.State = record.Failed // the attempt before this one is as unknown as ever
	} else if state == record.Released {
		req.Keep = max(releasedFor, a.fencedUntil-a.table.now())
	}
	req.New = saved.Encode()
	saved.Record, saved.err = record.Decode(req.New) // to share its bytes, and not the caller's
	return req, saved
}

// finish saves the outcome, and retires the attempt.
func (a *Attempt) finish(ctx context.Context, state record.State, result []byte) {
	req, saved := a.ending(state, result)
	a.finishWith(ctx, func() *lookup {
		if !a.save(req, saved) || saved.State == record.Released {
			return nil
		}
		return saved
	})
}

// finishWith saves in a goroutine of its own, which outlives a caller who has to go.
func (a *Attempt) finishWith(ctx context.Context, save func() *lookup) {
	done := make(chan struct{})
	a.table.Tasks.Go(func() {
		defer close(done)
		a.retire(save())
	})
	select {
	case <-done:
	case <-ctx.Done():
		select {
		case <-done:
		case <-time.After(saveGrace):
		}
	}
}

// retire tells the key's other callers what the store now has, or nil if they must ask.
func (a *Attempt) retire(saved *lookup) {
	s := a.state
	a.table.update(a.Key, s, func() {
		s.lookups++
		s.attempt, s.found, s.foundBy = nil, saved, s.lookups
	})
}

// save reports whether the store now has the record.
func (a *Attempt) save(req record.SwapRequest, saved *lookup) bool {
	t := a.table
	giveUp := t.now() + min(max(time.Duration(t.Lease), minSaveWait), maxSaveWait)
	res, sent := t.Store.Swap(req)
	for errors.Is(res.Err, errs.ErrUnavailable) && t.now() < giveUp && t.Store.Sleep(savePause) {
		if t.Store.Outage(a.Key) == nil {
			res, sent = t.Store.Swap(req)
		}
	}
	switch {
	case res.Err != nil:
		a.Observer.LogError("tierlock: could not save the outcome of a Once attempt, so retries may get ErrOutcomeUnknown", res.Err)
		if errors.Is(res.Err, errs.ErrUnavailable) {
			a.saveLater(req, saved.State)
		} else if saved.State == record.Done && errors.Is(res.Err, errors.ErrUnsupported) {
			// The result may be too large. Retries need not wait a lease to hear so.
			a.save(a.ending(record.Failed, nil))
		}
	case !res.Swapped:
		a.Observer.LogError("tierlock: a rerun took over from a Once attempt, or its key was forgotten, so its outcome is not saved", nil)
	default:
		a.trust(saved, sent, req.Keep)
		t.remember(a.Key, saved)
		return true
	}
	return false
}

// saveLater has req sent when the store is back. A result may be large, so it is not
// kept for as long as the news that the key is free.
func (a *Attempt) saveLater(req record.SwapRequest, state record.State) {
	within := a.claimLasts()
	if state != record.Released {
		within = min(within, lateSave)
	}
	a.table.Store.Later(a.Key, len(req.New), within, func(swap SwapFunc) error { return swap(req).Err })
}
