package core

import (
	"context"
	"time"
)

// A QueueSession can list the tickets of a lock. [Locker.Queue] needs it.
type QueueSession interface {
	Session
	// Queue returns the key's tickets in order, less those that have expired. It changes
	// nothing. A ticket is listed as soon as the call that stored it has returned.
	Queue(ctx context.Context, key string) ([]QueuedTicket, error)
}

// A PermitQueueSession can list the tickets of a semaphore. [Locker.PermitQueue] needs it.
type PermitQueueSession interface {
	PermitSession
	// PermitQueue is [QueueSession.Queue] for a semaphore, in the order of the tickets' turns.
	PermitQueue(ctx context.Context, key string) ([]QueuedTicket, error)
}

// A QueuedTicket is what any process can read of a ticket.
type QueuedTicket struct {
	// Session is the [Settings.ID] of its owner, or the store's own ID for that session.
	Session      string
	Own          bool // it is of the session that lists it
	Shared       bool
	Held, Wanted int    // of a semaphore's ticket, as in its latest [PermitRequest]
	Trace        string // as in [AcquireRequest], or empty unless the store has the ticket's own
}

// An InstanceSession keeps the names of [WithInstance], apart from tickets. The Locker
// stores its name in the background, now and then while it has tickets. No lock
// waits for that, and an error from either method is no outage.
type InstanceSession interface {
	QueueSession
	// SetInstance stores the session's name until keep from now. A store may instead keep
	// it for as long as the session can have tickets. A keep of 0 removes it. The name is
	// 1 to [MaxInstanceLen] arbitrary bytes, and is the same in every call.
	SetInstance(ctx context.Context, name string, keep time.Duration) error
	// Instances returns a name, or "", for each of some sessions that have tickets for key.
	// It changes nothing. There may be thousands of sessions.
	Instances(ctx context.Context, key string, sessions []string) ([]string, error)
}

// An InspectSession lets an operator at a record. [Locker.Inspect] and [Locker.Forget] need it.
type InspectSession interface {
	RecordSession
	// Peek reads a record, and changes nothing. Its error is as in [SwapResult].
	Peek(ctx context.Context, key string) (PeekResult, error)
	// SwapIdle is Swap for one request that is not Live, but it leaves a record that is
	// live, whatever its data. Old may be as long as any record. It reports whether it wrote.
	SwapIdle(context.Context, SwapRequest) (bool, error)
}

// A PeekResult describes a record as a [SwapResult] does, if there is one.
type PeekResult struct {
	Found bool
	Data  []byte
	Live  bool
	Keep  time.Duration
}
