package core

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tierlock/tierlock/core/internal/once"
	"github.com/tierlock/tierlock/core/internal/record"
	"github.com/tierlock/tierlock/core/internal/telemetry"
)

// Transactional commits the result in the same transaction as the work, so that both
// exist or neither does. The records must be in the database that has the work, and
// fn gets the transaction from their back end, as with sqllease's Backend.Tx.
//
// With it you say that fn has no effect outside that transaction, or none that cannot
// be repeated. Any error, a panic, a lost lease or the death of the process then rolls
// back, and the next call runs afresh. So it does after [ErrRolledBack]. After
// [ErrUnavailable] the next call gets the result or a fresh run, whichever is true.
//
// fn must not commit or roll back: that is [ErrOutcomeUnknown], now and for later calls.
// A lock that is to cover the commit is taken outside Once, or see [CommitUnder].
func Transactional() OnceOption { return OnceOption{kind: optionTransactional} }

// RollbackOnly has the transaction of the [Transactional] call that ctx belongs to
// rolled back, and its result kept all the same. That suits a final answer such as
// "sold out" after part of the work. Outside such a call it does nothing.
func RollbackOnly(ctx context.Context) {
	if tx := transactionFrom(ctx); tx != nil {
		tx.rollbackOnly.Store(true)
	}
}

// CommitUnder has the [Transactional] call that ctx belongs to rolled back if the lease of
// guard is lost before the commit. It is for a lock that is taken inside the call and
// unlocked after it; one that is taken outside counts already. Outside such a call it does nothing.
func CommitUnder(ctx context.Context, guard *Guard) {
	if tx := transactionFrom(ctx); tx != nil && guard != nil {
		tx.mu.Lock()
		defer tx.mu.Unlock()
		tx.guards = append(tx.guards, guard)
	}
}

// TransactionFrom is for back ends. It returns the transaction of the innermost call
// of [Locker.Once] that ctx belongs to, if that call is [Transactional].
func TransactionFrom(ctx context.Context) (Transaction, bool) {
	if tx := transactionFrom(ctx); tx != nil {
		return tx.backend, true
	}
	return nil, false
}

type transactionKey struct{}

func transactionFrom(ctx context.Context) *transaction {
	for ctx != nil {
		if tx, ok := ctx.Value(transactionKey{}).(*transaction); ok {
			return tx
		}
		if ctx = hiddenContext(ctx); ctx != nil {
			if guard, ok := ctx.(*guardContext); ok {
				ctx = guard.parent // which may itself hide the request's context
			}
		}
	}
	return nil
}

// runAttempt runs fn, in a transaction if the attempt is transactional.
func (l *Locker) runAttempt(ctx context.Context, attempt *once.Attempt, fn func(context.Context) ([]byte, error)) ([]byte, error) {
	if !attempt.Transactional {
		return attempt.Run(ctx, func(ctx context.Context) ([]byte, error) {
			if transactionFrom(ctx) != nil {
				// This result would outlive work that an outer call rolled back.
				ctx = context.WithValue(ctx, transactionKey{}, (*transaction)(nil))
			}
			return fn(ctx)
		})
	}
	tx := &transaction{locker: l, backend: l.records.session.(TransactionSession).Transaction(attempt.Context(), attempt.ID(), attempt.Lapsed)}
	for g := innermostGuard(ctx); g != nil; g = g.enclosing {
		if !g.is(unlocked) {
			tx.guards = append(tx.guards, g)
		}
	}
	return attempt.RunIn(ctx, tx, func(ctx context.Context) ([]byte, error) {
		return fn(context.WithValue(ctx, transactionKey{}, tx))
	})
}

// A transaction is a [Transaction] as package once sees it.
type transaction struct {
	locker       *Locker
	backend      Transaction
	rollbackOnly atomic.Bool

	mu     sync.Mutex
	guards []*Guard // that cover the commit
}

// LockLost asks the guards, since a context that has ended for another reason tells of no loss.
func (t *transaction) LockLost() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.ContainsFunc(t.guards, func(g *Guard) bool { return g.is(lost) })
}

func (t *transaction) Seal() bool         { return t.backend.Seal() }
func (t *transaction) RollbackOnly() bool { return t.rollbackOnly.Load() }

func (t *transaction) Commit(req record.SwapRequest, confirm func() error) error {
	ctx, cancel := t.limit()
	defer cancel()
	return t.backend.Commit(ctx, SwapRequest(req), confirm)
}

func (t *transaction) Rollback(cause error) error {
	ctx, cancel := t.limit()
	defer cancel()
	return t.backend.Rollback(ctx, cause)
}

// limit is longer than other calls get, since a commit does the application's work too.
func (t *transaction) limit() (context.Context, context.CancelFunc) {
	return context.WithTimeout(t.locker.ctx, max(t.locker.storeTimeout, t.locker.lease))
}

// A transactionStore is a [TransactionSession] as package once sees it.
type transactionStore struct {
	*store
	session TransactionSession
}

// transactions returns nil if the session has none.
func (s *store) transactions() once.TransactionStore {
	if session, ok := s.session.(TransactionSession); ok {
		return transactionStore{s, session}
	}
	return nil
}

func (s transactionStore) Claim(req record.SwapRequest) (res record.SwapResult, sent time.Duration) {
	err := s.Do(req.Key, func(ctx context.Context) error {
		if err := s.settleRecord(ctx, req.Key); err != nil {
			return err
		}
		sent = s.locker.clock()
		res = record.SwapResult(s.session.Claim(ctx, SwapRequest(req)))
		return s.called(ctx, telemetry.Swap, res.Err)
	})
	if err != nil {
		res = record.SwapResult{Err: err}
	}
	return res, sent
}

func (s transactionStore) KeepAlive(key string, attempts []string) error {
	err := ErrClosed
	s.renew(key, func(ctx context.Context) error {
		err = s.session.KeepAlive(ctx, attempts)
		return err
	})
	return err
}

func (s transactionStore) Alive(key, attempt string) (alive bool, err error) {
	err = s.Do(key, func(ctx context.Context) (err error) {
		alive, err = s.session.Alive(ctx, attempt)
		return s.called(ctx, telemetry.Swap, err)
	})
	return alive, err
}

func (s transactionStore) Evict(key, attempt string) error {
	return s.Try(key, &s.renewalLimit, func(ctx context.Context) error { return s.session.Evict(ctx, attempt) })
}
