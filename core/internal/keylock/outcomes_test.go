//go:build !race

package keylock

import "github.com/tierlock/tierlock/core/internal/lease"

// An outcome is something that the scenarios must bring about, or else the checks on it
// would pass for want of anything to check.
type outcome struct {
	name    string
	reached bool
}

func (o *outcome) reach() { o.reached = true }

var outcomes []*outcome

func newOutcome(name string) *outcome {
	outcomes = append(outcomes, &outcome{name: name})
	return outcomes[len(outcomes)-1]
}

var (
	grantedByStore   = newOutcome("a grant from the store")
	grantedByNotice  = newOutcome("a grant from a notice")
	grantedByHandoff = newOutcome("a hand-off")
	grantedInside    = newOutcome("re-entry")
	grantedDegraded  = newOutcome("a grant without a lease")
	grantTooLate     = newOutcome("a grant that comes too late to trust")
	readerMoved      = newOutcome("a reader who goes on under a newer ticket")

	refusedAsAsked    = newOutcome("a refusal with the error that the driver gave")
	refusedInOutage   = newOutcome("a refusal in an outage")
	refusedInsideLost = newOutcome("a refusal to re-enter a lost holder")
	refusedUpgrade    = newOutcome("a refusal to upgrade")
	busyHere          = newOutcome("a TryLock that finds a local caller in its way")
	busyInStore       = newOutcome("a TryLock that finds the store busy")

	losses = map[lease.Loss]*outcome{
		lease.Expired: newOutcome("a lease that runs out"),
		lease.Gone:    newOutcome("a lease that is gone from the store"),
		lease.HoldFor: newOutcome("a holder told of HoldFor"),
		lease.Closed:  newOutcome("a holder told of Close"),
	}

	yielded         = newOutcome("a call that releases and acquires")
	releaseReported = newOutcome("a Released")
	releaseDeferred = newOutcome("a ReleaseLater")
	unknownTicket   = newOutcome("a notice of an unknown ticket")

	noPlaceWithoutLease = newOutcome("a waiter with no place, for want of a store or a lease")
	placeInHeldTicket   = newOutcome("a writer whose place is the held ticket")
	placeCameEarly      = newOutcome("a place given up because its turn came early")
	placeAheadOfReaders = newOutcome("a writer's place given up to earlier readers")

	permitsShared     = newOutcome("permits in two processes at once")
	permitByNotice    = newOutcome("a permit from a notice")
	permitByHandoff   = newOutcome("a permit by hand-off")
	permitDegraded    = newOutcome("a permit without a lease")
	permitBusyInStore = newOutcome("a Wait(0) that finds the permits taken elsewhere")
	permitUnpinned    = newOutcome("a ticket that goes on without a holder who was told to stop")
	requestOvertaken  = newOutcome("a request that a later one overtakes")
)
