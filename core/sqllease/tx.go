package sqllease

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/tierlock/tierlock/core"
)

var (
	errNoTransaction = fmt.Errorf("sqllease: Tx needs the context of a transactional call: give the innermost Once core.Transactional(), "+
		"or Idempotent middleware.WithTransaction(), and pass the context of its function or request (%w)", errors.ErrUnsupported)
	errOtherBackend = fmt.Errorf("sqllease: this call's records are in another Backend: call Tx on the one that the Locker got, "+
		"from core.WithRecords or core.New (%w)", errors.ErrUnsupported)
	errReturned = fmt.Errorf("sqllease: Tx was called after the function or handler had returned: finish the work before it does (%w)", sql.ErrTxDone)
)

// Tx returns the transaction in which tierlock will write the result of a call with
// [core.Transactional], or of a request under middleware.WithTransaction. Pass the
// function's or the request's context, or Gin's c.
//
// The first call begins it, at the database's default isolation level, and later calls
// return the same one. It may wait for a connection: these transactions together leave
// one of the pool's MaxOpenConnections free, for renewals.
//
// tierlock commits or rolls back. Call neither Commit nor Rollback, not even in a
// defer, and close any Rows before you return.
func (b *Backend) Tx(ctx context.Context) (*sql.Tx, error) { return b.TxAt(ctx, sql.LevelDefault) }

// TxAt is [Backend.Tx] at an isolation level. It fails if the transaction has begun
// at another, unless level is [sql.LevelDefault].
func (b *Backend) TxAt(ctx context.Context, level sql.IsolationLevel) (*sql.Tx, error) {
	found, ok := core.TransactionFrom(ctx)
	if !ok {
		return nil, errNoTransaction
	}
	t, ok := found.(*transaction)
	if !ok || t.Backend != b {
		return nil, errOtherBackend
	}
	return t.get(ctx, level)
}
