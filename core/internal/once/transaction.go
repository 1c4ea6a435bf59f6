package once

import (
	"bytes"
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tierlock/tierlock/core/internal/errs"
	"github.com/tierlock/tierlock/core/internal/record"
)

// A transactional attempt's result replaces its claim inside the transaction that has
// the work. So while the claim is in the store nothing has been committed, and once
// anything else has replaced it nothing can be. That is what makes it safe to take over
// a dead claim, and what tells the truth about a commit whose reply was lost.

// A TransactionStore is a [Store]'s further calls for transactional attempts. Package
// core's TransactionSession says what they do. A key only chooses the shard.
type TransactionStore interface {
	Claim(record.SwapRequest) (res record.SwapResult, sent time.Duration)
	KeepAlive(key string, attempts []string) error
	Alive(key, attempt string) (bool, error)
	Evict(key, attempt string) error
}

// A Transaction is package core's, with time limits of its own.
type Transaction interface {
	Seal() bool
	Commit(req record.SwapRequest, confirm func() error) error
	Rollback(cause error) error
	// RollbackOnly reports whether the function wants its result kept without its work.
	RollbackOnly() bool
	// LockLost reports whether a lock that is to cover the commit has lost its lease.
	LockLost() bool
}

const (
	// minTransactionClaim is the least that a transactional claim lasts. It is never
	// prolonged, so it must outlast its function however short the retention is.
	minTransactionClaim = time.Hour

	// conflictPause is how long to wait after a rollback, for the rival to commit.
	conflictPause = 10 * time.Millisecond
)

// ErrReturned is the cause with which a transactional function's context ends when it returns.
var ErrReturned = fmt.Errorf("tierlock: the function has returned: %w", context.Canceled)

var (
	errPanicked  = errors.New("tierlock: the function panicked")
	errTakenOver = fmt.Errorf("%w: another attempt has taken the key over", errs.ErrLost)
)

// ID names the attempt to a [TransactionStore].
func (a *Attempt) ID() string { return attemptID(&a.running.Record) }

func attemptID(r *record.Record) string { return hex.EncodeToString(r.Attempt[:]) }

// Context returns the context that the function will get.
func (a *Attempt) Context() context.Context { return a.ctx }

// RunIn is Run for a transactional attempt. An error that has freed the key is [Retryable].
func (a *Attempt) RunIn(ctx context.Context, tx Transaction, fn func(context.Context) ([]byte, error)) (result []byte, err error) {
	err = errPanicked
	defer func() {
		a.returned.Store(true)
		a.cancel(ErrReturned)
		if err = a.conclude(ctx, tx, result, err); err != nil {
			result = nil
		}
	}()
	return fn(a.ctx)
}

// conclude ends the transaction and the attempt, given what the function returned.
func (a *Attempt) conclude(ctx context.Context, tx Transaction, result []byte, err error) error {
	confirm := func() error { return a.confirm(ctx, tx) }
	err = because(confirm(), err)
	open, broken := tx.Seal(), false
	if open && (err != nil || tx.RollbackOnly()) {
		failure := tx.Rollback(err)
		if errors.Is(failure, errs.ErrOutcomeUnknown) {
			return a.unmark(ctx, failure)
		}
		open, broken, err = false, failure != nil, because(failure, err)
	}
	if err != nil {
		return a.release(ctx, err, broken)
	}

	t := a.table
	req, saved := a.ending(record.Done, result)
	sent := t.now()
	a.trust(saved, sent, req.Keep)
	if open {
		err = tx.Commit(req, confirm)
	} else if res, _ := t.Store.Swap(req); !res.Swapped {
		err = cmp.Or(res.Err, rolledBack(errTakenOver))
	}
	switch {
	case errors.Is(err, errs.ErrOutcomeUnknown):
		return a.unmark(ctx, err)
	case errors.Is(err, errs.ErrRolledBack), errors.Is(err, errors.ErrUnsupported):
		return a.release(ctx, err, open)
	case err != nil:
		if err = a.settle(req, sent, err); err != nil {
			a.retire(nil)
			return err
		}
	}
	t.remember(a.Key, saved)
	a.retire(saved)
	return nil
}

// Lapsed reports whether the attempt's lease has ever run out. Until then no other process
// takes it for dead. It reads the clock, since a process that was frozen may not have run its timers yet.
func (a *Attempt) Lapsed() bool {
	t := a.table
	t.mu.Lock()
	defer t.mu.Unlock()
	return a.lapsed || t.now() >= a.lease.Expiry()
}

// confirm returns an error if the attempt's lease is lost, or that of a lock that covers the commit.
func (a *Attempt) confirm(ctx context.Context, tx Transaction) error {
	t := a.table
	t.mu.Lock()
	stopped := a.lost || t.abandoned
	t.mu.Unlock()
	if stopped || a.Lapsed() || tx.LockLost() || errors.Is(context.Cause(ctx), errs.ErrLost) {
		return rolledBack(errs.ErrLost)
	}
	return nil
}

func rolledBack(cause error) error { return fmt.Errorf("%w: %w", errs.ErrRolledBack, cause) }

// because joins what the attempt found to the function's own error. Either may be nil.
func because(found, own error) error {
	if found == nil || own == nil || errors.Is(found, own) {
		return cmp.Or(found, own)
	}
	return fmt.Errorf("%w: %w", found, own)
}

// release ends an attempt that has certainly committed nothing, and returns its error.
//
// If its transaction broke, the store may not have noticed, and keep its row locks. No retry
// can evict it once the claim is gone.
func (a *Attempt) release(ctx context.Context, err error, broken bool) error {
	a.finishWith(ctx, func() *lookup {
		if broken && a.table.Store.Outage(a.Key) == nil {
			a.evict(&a.running.Record)
		}
		a.fence()
		return nil
	})
	return freed(err)
}

func freed(err error) error {
	if errors.Is(err, errs.ErrRolledBack) {
		err = errs.WithRetryAfter(err, conflictPause)
	}
	return Retryable(err)
}

// fence frees the key if it still has the claim. Should the store be away, the claim
// is as good as free one lease later.
func (a *Attempt) fence() record.SwapResult {
	req, _ := a.ending(record.Released, nil)
	res := record.SwapResult{Err: a.table.Store.Outage(a.Key)}
	if res.Err == nil {
		res, _ = a.table.Store.Swap(req)
	}
	if errors.Is(res.Err, errs.ErrUnavailable) {
		a.table.Store.Later(a.Key, len(req.New), time.Duration(a.table.Lease), func(swap SwapFunc) error { return swap(req).Err })
	}
	return res
}

// settle finds out whether the result in req was committed, in spite of the error cause.
// The fence waits for a commit that is under way, and stops one that is still to come.
func (a *Attempt) settle(req record.SwapRequest, sent time.Duration, cause error) error {
	a.evict(&a.running.Record) // the store may not have noticed that the connection is dead
	switch res := a.fence(); {
	case res.Err != nil:
		return errs.Outage(fmt.Errorf("it is not known whether the commit took effect, and the next call with the key will tell: %s", cause.Error()))
	case !res.Swapped && bytes.Equal(res.Data, req.New):
		return nil
	case a.table.now()-sent >= req.Keep:
		err := fmt.Errorf("%w: the commit was not answered, and its record would have expired by now: raise the retention: %s",
			errs.ErrOutcomeUnknown, cause.Error())
		a.Observer.LogError("tierlock: the commit of a Once attempt may have failed", err)
		return err
	}
	a.Observer.LogError("tierlock: the commit of a Once attempt failed", cause)
	return freed(rolledBack(cause))
}

// unmark ends an attempt whose function has ended the transaction, and returns err. Its
// claim no longer proves that nothing was committed, so it must not be taken over.
func (a *Attempt) unmark(ctx context.Context, err error) error {
	a.Observer.LogError("tierlock: a function ended its transaction by itself, so retries get ErrOutcomeUnknown", err)
	a.finish(ctx, record.Failed, nil)
	return err
}

// checkAlive finds out whether a transactional claim that is no longer live is dead too.
// If so it ends the attempt's transaction, which a frozen process would leave open.
func (a *Attempt) checkAlive(found *lookup) (err error) {
	store := a.table.Transactions
	if store == nil || found.live || found.Mark() == record.Unmarked {
		return nil
	}
	if found.live, err = store.Alive(a.Key, attemptID(&found.Record)); err == nil && !found.live {
		a.evict(&found.Record)
	}
	return err
}

func (a *Attempt) evict(claim *record.Record) {
	if err := a.table.Transactions.Evict(a.Key, attemptID(claim)); errors.Is(err, errors.ErrUnsupported) {
		a.Observer.LogError("tierlock: could not end the transaction of a dead Once attempt, which may hold row locks", err)
	}
}

// keepAlive is [Store.Renew] for transactional attempts.
func (t *Table) keepAlive(attempts []*Attempt) []record.SwapResult {
	ids := make([]string, len(attempts))
	for i, a := range attempts {
		ids[i] = a.ID()
	}
	err := t.Transactions.KeepAlive(attempts[0].Key, ids)
	return slices.Repeat([]record.SwapResult{{Err: err, Swapped: err == nil}}, len(attempts))
}
