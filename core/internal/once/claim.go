package once

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tierlock/tierlock/core/internal/errs"
	"github.com/tierlock/tierlock/core/internal/lease"
	"github.com/tierlock/tierlock/core/internal/record"
)

// claim asks the store for the key, on behalf of all the key's callers here. It
// returns an attempt that must be run, or what stood in the way.
func (c *call) claim(ctx context.Context) (*Attempt, *lookup, error) {
	t, s := c.table, c.state
	a := &Attempt{Request: c.Request, table: t, state: s, forgets: t.forgets.Load()}
	a.running = lookup{Record: record.Record{State: record.Running, Fingerprint: c.Fingerprint, Span: c.Span}, live: true}
	a.running.Attempt = record.NewAttemptID(time.Now())
	a.encodeClaim()

	began := t.now()
	found, err := a.awaitClaim(ctx)
	switch {
	case found != nil:
		t.remember(c.Key, found)
		t.update(c.Key, s, func() { s.claiming, s.found, s.foundBy = false, found, s.lookups })
		return nil, found, nil
	case err == nil && ctx.Err() == nil && a.start(ctx):
		return a, nil, nil
	case errors.Is(err, errs.ErrDeclined) && !a.written:
		// Withdrawals would add to a store that is full, or pile up here until it has room.
		t.update(c.Key, s, func() { s.claiming, s.found, s.foundBy = false, &lookup{err: err}, c.seen })
		return nil, nil, err
	}

	// The claim may have reached the store, but the function will not start.
	failed := err != nil && !errors.Is(err, errCallerGone)
	t.update(c.Key, s, func() {
		if a.withdrawn = true; failed {
			s.found, s.foundBy = &lookup{err: err}, c.seen
		}
	})
	withdrawn := make(chan struct{})
	t.Tasks.Go(func() {
		defer close(withdrawn)
		a.withdraw()
		t.update(c.Key, s, func() { s.claiming = false })
	})
	switch {
	case failed:
		return nil, nil, err
	case ctx.Err() == nil:
		err = errs.ErrClosed
	case err != nil:
		err = errs.FromContextDuringCall(ctx, t.now()-began)
	default:
		err = errs.FromContext(ctx)
	}
	select {
	case <-withdrawn:
	case <-time.After(lease.WithdrawalWait):
	}
	return nil, nil, err
}

func (a *Attempt) encodeClaim() {
	claim := a.running.Record
	if a.Transactional && a.rerun {
		claim.Result = []byte(record.TransactionalRerun)
	} else if a.Transactional {
		claim.Result = []byte(record.Transactional)
	}
	a.claim = claim.Encode()
}

var errCallerGone = errors.New("tierlock: the caller left during the claim")

// awaitClaim runs writeClaim in a goroutine, so that the caller can leave.
func (a *Attempt) awaitClaim(ctx context.Context) (*lookup, error) {
	type outcome struct {
		found *lookup
		err   error
	}
	done := make(chan outcome, 1)
	a.table.Tasks.Go(func() {
		found, err := a.writeClaim()
		done <- outcome{found, err}
	})
	select {
	case o := <-done:
		return o.found, o.err
	case <-ctx.Done():
		return nil, errCallerGone
	}
}

// writeClaim writes the claim if the key is free, or if this call may take it over.
// It returns neither a lookup nor an error if it did.
func (a *Attempt) writeClaim() (*lookup, error) {
	t := a.table
	req := a.renewal()
	req.Old = nil
	swap := t.Store.Swap
	if a.Transactional {
		swap = t.Transactions.Claim
	}
	for {
		res, sent := swap(req)
		if a.isWithdrawn() {
			if res.Swapped { // perhaps after the withdrawal
				a.withdraw()
			}
			return nil, errCallerGone
		}
		granted := t.Lease.Start(sent)
		switch {
		case errors.Is(res.Err, errs.ErrOutcomeUnknown):
			return a.unreadable(res.Err), nil
		case res.Err != nil:
			return nil, res.Err
		case res.Swapped && granted.Usable(t.now()):
			a.lease = granted
			return nil, nil
		case res.Swapped && a.written:
			return nil, errs.TooSlow(time.Duration(t.Lease))
		case res.Swapped:
			a.written = true // too late to be of use, but writing it again confirms it
			continue
		}
		found := &lookup{live: res.Live}
		a.trust(found, sent, res.Keep)
		var err error
		if found.Record, err = record.Decode(res.Data); err != nil {
			return a.unreadable(err), nil
		}
		if err := a.checkAlive(found); err != nil {
			return nil, err
		}
		if found.State != record.Released && !a.mayTakeOver(found) {
			return found, nil
		}
		if !a.takeOver(res, found) {
			return nil, errCallerGone
		}
		req.Old, req.New = res.Data, a.claim
	}
}

func (a *Attempt) isWithdrawn() bool {
	a.table.mu.Lock()
	defer a.table.mu.Unlock()
	return a.withdrawn
}

// takeOver notes the record that the claim is about to replace, unless it is withdrawn.
func (a *Attempt) takeOver(old record.SwapResult, found *lookup) bool {
	a.table.mu.Lock()
	defer a.table.mu.Unlock()
	if !a.withdrawn {
		a.replaces, a.rerun = old.Data, found.unknown()
		if found.State == record.Released {
			a.fencedUntil = lease.After(a.table.now(), old.Keep)
		}
		a.encodeClaim()
	}
	return !a.withdrawn
}

// unreadable refuses a record that is corrupt, or from a later release. It stands
// for an attempt all the same, so it is never taken for absent or rerun.
func (a *Attempt) unreadable(cause error) *lookup {
	a.Observer.LogError("tierlock: refused an unreadable Once record", cause)
	return &lookup{err: fmt.Errorf("%w: %s", errs.ErrOutcomeUnknown, cause.Error())}
}

// withdraw frees the key of an attempt that never started. It keeps trying for as
// long as the claim would block the key.
func (a *Attempt) withdraw() {
	store := a.table.Store
	err := store.Outage(a.Key)
	if err == nil {
		err = a.writeWithdrawal(func(req record.SwapRequest) record.SwapResult {
			res, _ := store.Swap(req)
			return res
		})
	}
	if errors.Is(err, errs.ErrUnavailable) {
		store.Later(a.Key, 0, a.claimLasts(), a.writeWithdrawal)
	}
}

// writeWithdrawal replaces the claim. If that is still on its way to the store, it
// replaces the released record that the claim expects there, so that the claim will fail.
//
// A rerun leaves the record that it expects alone. That attempt may still be running,
// and its outcome is unknown whether or not the claim arrives.
func (a *Attempt) writeWithdrawal(swap SwapFunc) error {
	req, _ := a.ending(record.Released, nil)
	for {
		res := swap(req)
		expected := bytes.Equal(res.Data, a.claim) || !a.rerun && a.replaces != nil && bytes.Equal(res.Data, a.replaces)
		if res.Err != nil || res.Swapped || !expected || bytes.Equal(res.Data, req.Old) {
			return res.Err
		}
		req.Old = res.Data
	}
}
