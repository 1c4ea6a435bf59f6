package core

import (
	"context"
	"log/slog"
	"time"
)

// A Backend is a store in which processes queue for keys. Applications only
// pass one to [New]; the rest of this file is for those who write one, and
// package backendtest checks that they got it right.
//
// Several Lockers may share a Backend. Each opens a [Session] of its own.
type Backend interface {
	// Open does no I/O. It fails if the store cannot keep these settings,
	// such as a lease shorter than it can time.
	Open(Settings) (Session, error)
}

// Settings hold for the whole life of a [Session].
type Settings struct {
	// Namespace keeps keys and records apart from those of other namespaces.
	// It is 1 to 128 arbitrary bytes.
	Namespace string
	// ID is 16 random lower-case hex digits that name this session.
	ID string
	// Lease is how long a ticket outlives the last call that named it.
	Lease time.Duration
	// Notify tells the Locker about a ticket. It does not block, but
	// it must not be called under a lock that the session's methods take.
	Notify func(Notice)
	// Logger is never nil.
	Logger *slog.Logger
}

// A Session keeps a first-come, first-served queue of tickets for each key.
// An exclusive ticket is granted when no ticket is ahead of it, and a shared
// one when only shared tickets are.
//
// A ticket, waiting or granted, lasts for at least [Settings.Lease] from the
// start of the last successful Acquire or Renew that named it, and is gone soon
// after that. A grant does not prolong it, so any number of dead processes in
// a queue cost one lease in all. No client's wall clock may time a ticket.
//
// Every method is safe for concurrent use, returns when its context ends, and
// is safe to run twice: after an error the Locker cannot know what happened, so
// it repeats the call or releases the ticket. An error counts as an outage
// unless it says that the store answered. One that wraps [errors.ErrUnsupported]
// says that trying again won't help, as with a record from a later release, and
// one that wraps [ErrDeclined] that it may help later. Either is that call's alone.
//
// Further abilities are optional: [SharedSession], [YieldSession],
// [StampSession], [RecordSession], [TransactionSession], [PermitSession],
// [ShardSession], [QueueSession], [PermitQueueSession], [InstanceSession] and
// [InspectSession].
type Session interface {
	// Acquire puts an exclusive ticket at the end of its key's queue unless
	// it is there already, starts its lease afresh, and says whether it is
	// granted. It does not wait: the Locker calls again until it is.
	Acquire(context.Context, AcquireRequest) (AcquireResult, error)

	// Renew starts the leases of granted tickets afresh, and never creates a
	// ticket. It returns an error for each request: nil, [ErrLost] if the
	// ticket is gone or holds another epoch, or why that isn't known.
	// There may be thousands of requests, each for a different key.
	Renew(context.Context, []RenewRequest) []error

	// Release removes a ticket, granted or waiting, and lets the next ones in.
	// It returns [ErrLost] if it is sure that the ticket was gone already; the
	// Locker disregards that when it is repeating the call. The Locker never
	// uses a ticket again after asking for its release.
	Release(context.Context, ReleaseRequest) error

	// Close stops the session's goroutines. It frees no ticket early, because
	// a holder may still be running, and leaves the store's client open.
	Close() error
}

// A SharedSession can grant a key to several readers at once.
type SharedSession interface {
	Session
	// AcquireShared is Acquire for a shared ticket. A ticket never changes mode.
	AcquireShared(context.Context, AcquireRequest) (AcquireResult, error)
}

// A YieldSession can offer a key to other processes and queue for it again in
// one round trip. Without it the Locker makes two calls.
type YieldSession interface {
	Session
	// Yield is Release and then Acquire or AcquireShared, on one key.
	Yield(context.Context, YieldRequest) (YieldResult, error)
}

// A StampSession can tell whether a key had an exclusive holder between two
// calls, without delaying one. [Locker.ReadOptimistic] needs it.
type StampSession interface {
	Session
	// Stamp starts watching key. It returns 0 if key is held exclusively, and
	// may if an exclusive ticket waits.
	Stamp(ctx context.Context, key string) (int64, error)
	// Validate ends the watch, and reports true only if no exclusive ticket
	// can have been granted since Stamp returned stamp. It may report false
	// when it cannot tell, as for a very old stamp.
	Validate(ctx context.Context, key string, stamp int64) (bool, error)
}

// A RecordSession stores the records of [Locker.Once]. Their keys are apart
// from lock keys, and their data means nothing to the store.
type RecordSession interface {
	Session
	// Swap carries out each request atomically, and returns a result for each.
	// There may be thousands of requests, each for a different key. One that
	// fails with [ErrDeclined] must have written nothing.
	Swap(context.Context, []SwapRequest) []SwapResult
}

// A ShardSession spreads its keys over servers that can fail apart. The Locker keeps
// a breaker for each, and never puts keys of two in one batch.
type ShardSession interface {
	Session
	// Shard names the server that has the lock, record and permits of key, as far as
	// the session knows. It does no I/O, and is called often. A name is not empty,
	// unless the session does not know yet. A call for a key that fails, or finds
	// that the key has moved, must lead the session to bring its names up to date.
	Shard(key string) string
}

// A Ticket is one place in one key's queue.
type Ticket struct {
	// Key is 1 to [MaxKeyLen] arbitrary bytes.
	Key string
	// ID is not zero, and is unique within the session.
	ID uint64
}

// An AcquireRequest asks for a key, or asks again.
type AcquireRequest struct {
	Ticket Ticket
	// Queue lets the ticket wait. Without it, a ticket that is not granted
	// is not left in the store.
	Queue bool
	// Trace names the span of the caller, in up to 64 hex digits. A store
	// may keep the trace of a key's latest holder, from this request or
	// from a renewal or release, and pass it to waiters. It may ignore it.
	Trace string
}

// An AcquireResult says where a ticket stands.
type AcquireResult struct {
	Granted bool
	// Epoch numbers a grant. It is positive, below 1<<53, and the same each
	// time the same grant is reported. The epoch of an exclusive grant
	// exceeds that of every earlier exclusive grant of the key.
	//
	// For a waiting ticket it matters only to a store that puts epochs in
	// its notices: earlier grants of this ticket had at most this epoch, and
	// later ones exceed it.
	Epoch int64
	// Notifies says that a [Notice] should come when the ticket's turn does,
	// so that asking again is only a safeguard, and can be rare.
	Notifies bool
	// AskWithin, if positive, is the longest that the Locker should wait
	// before it asks again, as when a ticket ahead is about to expire.
	AskWithin time.Duration
	// Ahead is roughly how many tickets are ahead of a waiting one, or zero if
	// that isn't known. A ticket that is far back is sent again less often.
	Ahead int
	// Trace is that of the holder which the ticket waits or waited for.
	Trace string
}

// A RenewRequest prolongs a grant.
type RenewRequest struct {
	Ticket Ticket
	Epoch  int64
	Trace  string // as in [AcquireRequest]
}

// A ReleaseRequest gives up a ticket.
type ReleaseRequest struct {
	Ticket Ticket
	Trace  string // as in [AcquireRequest]
}

// A YieldRequest gives up one ticket and asks for another.
type YieldRequest struct {
	Release ReleaseRequest
	Acquire AcquireRequest
	Shared  bool // the mode of the ticket to acquire
}

// A YieldResult answers both halves of a [YieldRequest].
type YieldResult struct {
	Lost    bool // Release would have returned [ErrLost]
	Acquire AcquireResult
}

// A Notice says that a waiting ticket may have been granted, unless it is Lost. Notices
// may be lost, late or repeated. The Locker releases a ticket that it no longer knows,
// so a session also sends one when an Acquire that its caller gave up on turns
// out to have reached the store.
type Notice struct {
	// Ticket is zero if notices may have been missed: every waiter asks again.
	Ticket Ticket
	// Epoch, if not zero, is the grant itself, and saves asking again.
	Epoch int64
	Trace string // as in [AcquireResult]
	// Permits says that Ticket is a [PermitSession]'s, and has fewer permits ahead of it now.
	Permits bool
	// Version, if not zero, is the one that such a ticket had when Ahead was counted, as
	// in [PermitResult]. That saves asking again, but does not prolong the ticket.
	Version uint64
	Ahead   int
	// Lost says instead that a granted ticket is gone, or is about to be. Its holders are
	// told before Notify returns, and not at their next renewal. No session has to send it.
	Lost bool
}

// A SwapRequest writes New if the key has no record, or one whose data equals
// Old or New. Otherwise it reads the record.
type SwapRequest struct {
	// Key is 1 to [MaxKeyLen] arbitrary bytes.
	Key string
	// Old is short, and may be empty. New is never empty.
	Old, New []byte
	// Live marks the record as live for [Settings.Lease] from now.
	// Without it the record stops being live.
	Live bool
	// Keep is how long from now the record lasts.
	Keep time.Duration
}

// A SwapResult is the outcome of a [SwapRequest].
type SwapResult struct {
	Err     error
	Swapped bool
	// The rest describe the record that stood in the way, if not Swapped.
	// One that the store itself cannot read has empty Data or, to say why, an
	// Err that wraps both [ErrOutcomeUnknown] and [errors.ErrUnsupported].
	// They may also be left out for a large record if Old equals New, as in a renewal.
	Data []byte
	Live bool
	Keep time.Duration // how much longer it lasts, at least
}
