package core

import "context"

// A TransactionSession keeps records in the database that has the application's work,
// and can commit both together. [Transactional] needs it.
//
// An attempt is named by 32 random lower-case hex digits. Its claim is written once, and
// is live for one lease. After that the attempt is kept alive apart from the record,
// since a transaction with a snapshot cannot replace a row that has changed under it.
type TransactionSession interface {
	RecordSession

	// Claim is Swap for a transactional attempt's claim. The write may be lost in a
	// crash, unless a later commit is kept. Claim does not wait for a transaction:
	// it reports a record that one has locked as live, and leaves it.
	Claim(context.Context, SwapRequest) SwapResult

	// KeepAlive makes attempts alive for [Settings.Lease] from now. It never waits
	// for a transaction. There may be thousands of attempts.
	KeepAlive(ctx context.Context, attempts []string) error

	// Alive reports whether KeepAlive has named the attempt within the last lease.
	Alive(ctx context.Context, attempt string) (bool, error)

	// Evict ends the attempt's transaction, in whichever process it is open, so that
	// its locks are freed. Safety does not depend on it.
	Evict(ctx context.Context, attempt string) error

	// Transaction does no I/O. ctx is that of the attempt's function, which begins the
	// transaction, if it wants one, through the back end's own API and [TransactionFrom].
	//
	// Once lapsed reports true, another process may be in the middle of an Evict, so the
	// transaction's connection must not serve anybody else.
	Transaction(ctx context.Context, attempt string, lapsed func() bool) Transaction
}

// A Transaction is the back end's side of one [Transactional] attempt. When the function
// has returned, the Locker calls Seal and then, if that reports true, either Commit or
// Rollback. Both leave nothing open, whatever they return and however their context ends.
//
// Their error wraps [ErrOutcomeUnknown] if the function ended the transaction by itself,
// [ErrRolledBack] if it is certain that nothing was committed and a fresh run may work,
// or [errors.ErrUnsupported] if it is certain and a fresh run would fail too.
type Transaction interface {
	// Seal keeps the transaction from beginning any later, and reports whether the
	// function has asked for it.
	Seal() bool

	// Commit replaces the record in the transaction if its data equals req.Old. Unlike
	// Swap it never creates one. It then calls confirm, and commits if that returns nil.
	// After any error but those above, it is not known whether it has committed.
	Commit(ctx context.Context, req SwapRequest, confirm func() error) error

	// Rollback returns nil unless the transaction had failed already. cause is the
	// function's error, or nil if it has a result.
	Rollback(ctx context.Context, cause error) error
}
