package sqllease

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/tierlock/tierlock/core"
)

var errEnded = fmt.Errorf("%w: sqllease: the transaction of Tx was ended before tierlock could commit it: "+
	"remove any Commit and Rollback, deferred ones too; on MySQL, also statements that commit implicitly, and return at the first error", core.ErrOutcomeUnknown)

var errSlowEnd = errors.New("sqllease: the database did not end the transaction in time")

// A transaction is one attempt's, from before it begins until its connection is back in the pool.
type transaction struct {
	*session
	function context.Context // ends when the function returns, if not before
	attempt  string
	lapsed   func() bool
	outer    *transaction // of an enclosing call, if any
	begun    atomic.Bool
	aborted  atomic.Bool // database/sql may be giving the connection up

	mu      sync.Mutex // guards the rest until Seal; then they belong to Commit or Rollback
	sealed  bool
	failure error // why it could not begin
	level   sql.IsolationLevel
	conn    *sql.Conn
	tx      *sql.Tx
	abort   context.CancelFunc // has database/sql roll back
	clean   bool               // tierlock's own commit or rollback has succeeded
}

func (s *session) Transaction(ctx context.Context, attempt string, lapsed func() bool) core.Transaction {
	t := &transaction{session: s, function: ctx, attempt: attempt, lapsed: lapsed}
	if outer, ok := core.TransactionFrom(ctx); ok {
		t.outer, _ = outer.(*transaction)
	}
	return t
}

func (t *transaction) get(ctx context.Context, level sql.IsolationLevel) (*sql.Tx, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.sealed:
		return nil, errReturned
	case t.tx == nil:
		if t.failure = t.begin(ctx, level); t.failure != nil {
			return nil, t.failure
		}
	case level != sql.LevelDefault && level != t.level:
		return nil, fmt.Errorf("sqllease: the transaction has begun at the isolation level %v: call TxAt with %v before any other Tx (%w)",
			t.level, level, errors.ErrUnsupported)
	}
	return t.tx, nil
}

func (t *transaction) begin(ctx context.Context, level sql.IsolationLevel) (err error) {
	ctx, cancel := context.WithCancel(ctx) // Gin's c never ends by itself
	defer cancel()
	defer context.AfterFunc(t.function, cancel)()

	if err = enterPool(ctx, t.db, !t.insideAnother()); err == nil {
		// A connection that died in the pool fails its first statement.
		for range 3 {
			if err = t.open(ctx, level); classify(err) != unsent {
				break
			}
		}
		if err != nil {
			leavePool(t.db)
		}
	}
	if err == nil {
		t.level = level
		t.begun.Store(true)
		return nil
	}
	if ctx.Err() != nil {
		err = cmp.Or(t.function.Err(), err)
	}
	return t.failed(fmt.Errorf("begin: %w", err))
}

// insideAnother reports whether an enclosing call has a connection of the same pool. To
// wait for a second one could then be to wait for ever.
func (t *transaction) insideAnother() bool {
	for o := t.outer; o != nil; o = o.outer {
		if o.db == t.db && o.begun.Load() {
			return true
		}
	}
	return false
}

// open begins the transaction, and labels it with the attempt.
func (t *transaction) open(ctx context.Context, level sql.IsolationLevel) (err error) {
	if t.conn, err = t.db.Conn(ctx); err != nil {
		return err
	}
	// database/sql rolls back when this context ends, which must be for tierlock to say.
	lasting, abort := context.WithCancel(context.WithoutCancel(t.function))
	stop := context.AfterFunc(ctx, abort)
	tx, err := t.conn.BeginTx(lasting, &sql.TxOptions{Isolation: level})
	if !stop() || err != nil {
		abort()
		t.conn.Close()
		return cmp.Or(err, ctx.Err())
	}
	t.tx, t.abort = tx, abort
	for _, label := range t.dialect.transactions().label {
		if err := t.send(ctx, tx, label); err != nil {
			_ = tx.Rollback() // if this fails the connection is dead
			t.close(ctx)
			t.tx = nil
			return err
		}
	}
	return nil
}

func (t *transaction) Seal() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.sealed = true
	return t.tx != nil || t.failure != nil
}

func (t *transaction) Commit(ctx context.Context, req core.SwapRequest, confirm func() error) error {
	return t.end(ctx, func() error {
		if err := t.write(ctx, req); err != nil {
			return t.rollBack(ctx, err)
		}
		if err := confirm(); err != nil {
			return t.rollBack(ctx, err)
		}
		err := t.tx.Commit()
		switch t.clean = err == nil; {
		case errors.Is(err, sql.ErrTxDone), classify(err) == conflicted:
			return t.failed(fmt.Errorf("commit: %w", err))
		case err != nil:
			return fmt.Errorf("sqllease: commit: %w", err)
		}
		return nil
	})
}

// write replaces the claim, provided that the transaction is still the one that began.
func (t *transaction) write(ctx context.Context, req core.SwapRequest) error {
	if err := fits(req.New, t.maxStatement.Load()); err != nil {
		return cmp.Or(t.check(ctx, nil), err)
	}
	replaced, err := t.dialect.transactions().write(ctx, t, t.recordArgs(req))
	if err == nil && !replaced {
		err = fmt.Errorf("%w: another attempt has taken the key over", core.ErrLost)
	}
	if classify(err) == aborted {
		err = fmt.Errorf("a statement had failed, and its error was not returned: %w", err)
	} else if err != nil && errorCode(err) == "" && !errors.Is(err, core.ErrLost) && !errors.Is(err, errEnded) && !errors.Is(err, sql.ErrTxDone) {
		// The function has succeeded, so nobody else would say why each retry fails.
		t.settings.Logger.Warn("tierlock: rolled back, since the transaction's connection is broken or busy; close all Rows before returning", "error", err)
	}
	return t.failed(err)
}

func (t *transaction) Rollback(ctx context.Context, cause error) error {
	err := t.end(ctx, func() error { return t.rollBack(ctx, t.check(ctx, cause)) })
	if errors.Is(err, errSlowEnd) {
		return fmt.Errorf("%w: %w", core.ErrRolledBack, err)
	}
	return err
}

// check returns an error if the transaction has ended or failed, for all that can be told.
func (t *transaction) check(ctx context.Context, cause error) error {
	err := t.dialect.transactions().check(ctx, t)
	switch {
	case errors.Is(err, sql.ErrTxDone):
	case classify(cause) == conflicted:
		// On MySQL that ends the transaction, so it explains errEnded too.
		if t.dialect.transactions().endsAtConflict || !errors.Is(err, errEnded) {
			err = cause
		}
	case classify(err) == aborted && (cause == nil || errorCode(cause) != ""):
		// PostgreSQL does not say which error it was. The function has made an answer
		// of it, or has returned one that is no conflict.
		err = nil
	}
	return t.failed(err)
}

// failed returns what the Locker is to hear of an error that leaves nothing committed.
func (t *transaction) failed(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, errEnded), errors.Is(err, sql.ErrTxDone):
		return errEnded
	}
	if err = t.explain(err); errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return fmt.Errorf("%w: %w", core.ErrRolledBack, err)
}

// rollBack returns why. A rollback fails only if the connection is dead, which does as well.
func (t *transaction) rollBack(ctx context.Context, why error) error {
	if t.lapsed() {
		// After a ROLLBACK, a pooler would pass the server's connection on. See close.
		_ = t.send(ctx, t.tx, t.dialect.transactions().evict) // it fails by succeeding
	}
	t.clean = t.tx.Rollback() == nil
	return why
}

// end calls finish, which ends the transaction, and gives the connection back. It returns
// when ctx ends whatever the driver does.
func (t *transaction) end(ctx context.Context, finish func() error) error {
	if t.tx == nil {
		return t.failure
	}
	done := make(chan error, 1)
	go func() {
		err := finish()
		t.close(ctx)
		leavePool(t.db)
		done <- err
	}()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		// This interrupts PostgreSQL's drivers. MySQL's does not heed it, and close
		// must not use the connection while database/sql is giving it up.
		if t.dialect.transactions().restore == "" {
			t.aborted.Store(true)
			t.abort()
		}
		return errSlowEnd
	}
}

// close gives the connection back as it was or, failing that, has the pool drop it.
//
// An eviction finds the connection by its label, and ends it a moment later. One can begin
// only when the lease has lapsed or ctx has ended, so from then on the connection is not used again.
func (t *transaction) close(ctx context.Context) {
	reusable := true
	if restore := t.dialect.transactions().restore; restore != "" {
		// Turning autocommit back on would commit a transaction that is still open.
		reusable = t.clean && t.send(ctx, t.conn, restore) == nil
	}
	if (!reusable || t.lapsed() || ctx.Err() != nil) && (t.clean || !t.aborted.Load()) {
		_ = t.conn.Raw(func(any) error { return driver.ErrBadConn })
	}
	t.conn.Close()
	t.abort()
}

// send runs a template whose only value is $label.
func (t *transaction) send(ctx context.Context, on executor, template string) error {
	text, _ := t.bind(template, labelArgs(t.attempt))
	_, err := on.ExecContext(ctx, text)
	return err
}
