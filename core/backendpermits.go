package core

import (
	"context"
	"time"
)

// A PermitSession keeps the semaphores of [Locker.Acquire], whose keys are apart from
// those of locks and records.
//
// A semaphore is a queue of tickets. One ticket stands for all of a process's callers:
// it says how many permits they hold, and how many more they want. The store grants
// nothing. It only counts the permits that are ahead of a ticket, which are
//
//   - all that the tickets before it hold or want, and
//   - all that the tickets after it hold.
//
// A caller enters if those, and the permits that its own process holds, are fewer than
// its limit. That is safe because a ticket asks for more only at the end of the queue,
// and every later ticket counts all that it asked for, taken or not.
//
// A ticket lasts as a [Session]'s does, from the last call that stored it.
type PermitSession interface {
	Session
	// SetPermits stores each ticket and then counts what is ahead of it, and returns a
	// result for each. A ticket that moves is never missing from what another call
	// counts. There may be thousands of requests, each for a different key.
	SetPermits(context.Context, []PermitRequest) []PermitResult
}

// A PermitRequest creates a ticket, changes it, renews it, or removes it.
type PermitRequest struct {
	Ticket Ticket
	// Version rises with each request for the ticket, unless that is sent twice. One
	// below the stored version changes nothing, and its result counts for nothing.
	// A removal is obeyed whatever its Version and Turn.
	Version uint64
	// Turn is positive. A new ticket, or one whose Turn has risen, goes to the end of
	// the queue. Within one turn, Held plus Wanted never rises.
	Turn uint64
	// Taken is the latest turn in which a caller entered, so the store has had that turn.
	// One that can forget writes, as in a failover, takes a ticket with an earlier turn for
	// lost unless Held is 0: others may not have counted its permits. The rest may ignore it.
	Taken uint64
	// Held and Wanted are each 0 to [MaxPermits]. If both are 0 the ticket is removed,
	// and is never used again. A ticket that is not there is created only if Held is 0.
	Held, Wanted int
	// Limit is that of the first caller who waits. It tells the store whom to send a
	// [Notice]: a ticket that has room below Limit, beside Held and those ahead, for
	// more of the permits that it wants than it had room for before.
	Limit int
	Trace string // as in [AcquireRequest]
}

// A PermitResult is the outcome of a [PermitRequest].
type PermitResult struct {
	// Err is [ErrLost] if the ticket was not there, and Held is not 0. For a removal
	// it is as for [Session.Release]: ErrLost if it is sure that the ticket was gone.
	Err error
	// The rest matter only if Wanted is not 0. Ahead counts the permits that are ahead
	// of the ticket; if they are Limit or more, it may be too high. The others are as
	// in [AcquireResult], but a ticket with room for all that it wants needs no notice.
	Ahead     int
	Notifies  bool
	AskWithin time.Duration
	Trace     string
}

// MaxPermits is the highest limit of a semaphore.
const MaxPermits = 10_000
