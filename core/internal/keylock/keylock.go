// Package keylock decides who in this process holds one key, and what the store
// must be told about it.
//
// A [Key] is a state machine. It has no mutex, clock or goroutine, and does no I/O.
// Its driver gives it one event at a time, each with a [Now], then carries out its
// [Key.Effects], and then does what [Key.Next] says.
//
// The events from callers are in queue.go, those from the store in calls.go, and
// those about the lease in holders.go. Each changes a little and ends in advance,
// which alone grants the key and decides which tickets the process needs. A key whose
// requests have limits is a semaphore: see permits.go.
//
// # What is promised
//
// Requests are granted in order of arrival, and never beside an incompatible holder or
// as many as their limit, whatever the store says and whatever the time is. A holder that
// is not degraded is covered by a granted ticket, or has been told of its loss by the
// first event at or after its lease's expiry. Every ticket that may have reached the
// store is released, unless [Key.Abandon] leaves it to expire.
//
// The tests check this for every order of events among a few callers. Start at
// model_test.go.
package keylock

import (
	"time"

	"github.com/tierlock/tierlock/core/internal/lease"
	"github.com/tierlock/tierlock/core/internal/rwqueue"
)

// A token is an epoch followed by this many bits that count hand-offs.
const (
	handoffBits = 10
	// MaxHandoffs is the most that [Config.Handoffs] may be.
	MaxHandoffs = 1<<handoffBits - 1
)

// A Config is shared by all the keys of a process.
type Config struct {
	Lease lease.Length
	// A turn ends after this many hand-offs, or this long after the grant.
	Handoffs int
	Turn     time.Duration
	// Yields says that one call can release a ticket and acquire another.
	Yields bool
	// NewTicket returns a ticket ID above zero and above all earlier ones.
	NewTicket func() uint64
	// Jitter returns a duration from zero to d.
	Jitter func(d time.Duration) time.Duration
}

// Now is the state of the world at an event.
type Now struct {
	Time   time.Duration // never less than at an earlier event
	Outage error         // matches errs.ErrUnavailable while the store is known to be down
}

// A Key is all that the process knows about one key. T is the driver's handle on a caller.
type Key[T any] struct {
	config  *Config
	now     Now
	effects []Effect[T]

	queue      rwqueue.Queue[Request[T]]
	tryLockers [rwqueue.Modes]int // waiters who will not wait for an unlock
	needLease  int                // waiters who may not be granted in an outage
	covered    int                // holders that the held ticket covers

	held     heldTicket
	waiting  [rwqueue.Modes]waitingTicket
	releases []pendingRelease[T] // oldest first
	calls    callState

	semaphore *semaphore[T] // nil for a lock

	// The first waiter needs nothing but a lease, and has since leaseWaitStart.
	waitsForLease  bool
	leaseWaitStart time.Duration
}

// Reset makes k a key that nobody wants, and keeps its buffers.
func (k *Key[T]) Reset(c *Config) {
	*k = Key[T]{config: c, effects: k.effects[:0], releases: k.releases[:0]}
}

// An EffectKind says what has happened.
type EffectKind uint8

// The kinds of [Effect].
const (
	Granted      EffectKind = iota + 1 // Request holds the key
	Refused                            // Request has an Err, and holds nothing
	Lost                               // Request must be told to stop, because of Loss
	Released                           // the release that Request waits for has ended with Err
	ReleaseLater                       // the store may still have Ticket, which k now forgets
)

// An Effect is something that the driver must pass on.
type Effect[T any] struct {
	Kind    EffectKind
	Request *Request[T]
	Loss    lease.Loss
	Ticket  uint64
	Err     error
	// Releasing says that a [Released] will follow this refusal.
	Releasing bool

	// Whom a request that is granted or refused was waiting for, if that is known.
	LocalHolder  *Request[T]
	RemoteHolder string // an [Answer.Holder]
}

// Effects passes to apply what has happened since the last call, in order. apply
// must not give k an event.
func (k *Key[T]) Effects(apply func(*Effect[T])) {
	for i := range k.effects {
		apply(&k.effects[i])
	}
	clear(k.effects)
	const typical = 16 // what a crowd needed is not worth keeping
	if k.effects = k.effects[:0]; cap(k.effects) > typical {
		k.effects = nil
	}
}

// A Step is what the driver must do next.
type Step struct {
	// Call says that a call is due. [Key.StartCall] returns it.
	Call bool
	// Interrupt says that the call in flight is for a ticket that has been given up,
	// and only delays its release. [Key.Answered] must still follow, with any error.
	Interrupt bool
	// TickAt is when to call [Key.Tick], or lease.Never. Renewals are not
	// included: they are collected at the regular ticks.
	TickAt time.Duration
	// Idle says that nothing is held, awaited or owed, so the key can be retired.
	Idle bool
}

// Next says what follows from the latest event.
func (k *Key[T]) Next() Step {
	step := Step{TickAt: lease.Never}
	if k.held.valid() {
		step.TickAt = k.held.lease.Expiry()
	}
	if k.calls.inFlight {
		step.Interrupt = k.semaphore == nil && !k.calls.releasing && k.waitingTicket(k.calls.acquiring) == nil
		return step
	}
	step.Call = len(k.releases) > 0
	for i := range k.waiting {
		switch t := &k.waiting[i]; {
		case !t.wanted:
		case t.due <= k.now.Time:
			step.Call = true
		default:
			step.TickAt = min(step.TickAt, t.due)
		}
	}
	step.Idle = !step.Call && k.queue.NumHolders() == 0 && k.queue.NumWaiters() == 0
	return step
}

// Tick is the event of time passing, or of an outage beginning or ending.
func (k *Key[T]) Tick(now Now) {
	k.begin(now)
	k.advance()
}

// begin starts every event. It notices a lease that has run out even if the tick is
// late, as after the process was frozen.
func (k *Key[T]) begin(now Now) {
	k.now = now
	if k.held.valid() && now.Time >= k.held.lease.Expiry() {
		k.loseLease(lease.Expired)
	}
}

// advance ends every event.
func (k *Key[T]) advance() {
	if k.semaphore != nil {
		k.advancePermits()
		return
	}
	k.grantFront()
	if k.tryLockers != [rwqueue.Modes]int{} && k.refuseTryLockers() {
		k.grantFront()
	}
	k.held.fresh = false
	k.planTickets()
	if len(k.releases) > 0 {
		k.deferReleases()
	}
}

func (k *Key[T]) emit(e Effect[T]) { k.effects = append(k.effects, e) }
