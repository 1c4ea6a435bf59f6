package core

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/tierlock/tierlock/core/internal/errs"
	"github.com/tierlock/tierlock/core/internal/hooks"
	"github.com/tierlock/tierlock/core/internal/lease"
)

const (
	// minRetryAfter is the estimate for a key of which nothing is known.
	minRetryAfter = 10 * time.Millisecond

	// sampledWaiters is how many of the latest waiters stand for the rest.
	sampledWaiters = 8
)

// withEstimateLocked adds how long the present holder and queue should take, to an
// error that is due to them.
func (e *entry) withEstimateLocked(err error, now time.Duration) error {
	crowded := errors.Is(err, ErrTimeout) || errors.Is(err, ErrOverloaded)
	if !crowded && !errors.Is(err, ErrBusy) || errors.Is(err, ErrUnavailable) {
		return err
	}
	estimate := max(minRetryAfter, e.freeInLocked(now))
	if crowded {
		estimate = spread(estimate)
	}
	return errs.WithRetryAfter(err, estimate)
}

// spread keeps those who are refused together from coming back together.
func spread(d time.Duration) time.Duration { return max(minRetryAfter, d-d/4+rand.N(d/2+1)) }

// freeInLocked estimates when the holder has finished, and every waiter has been served
// or has given up.
func (e *entry) freeInLocked(now time.Duration) time.Duration {
	each, present := e.usage.meanHold, e.usage.meanHold
	if since, busy := e.machine.BusySince(); busy {
		present = max(present, now-since) // a long hold tends to go on
	}
	if each == 0 {
		each = present
	}
	drain, measured := e.admission.Drain(e.waiters)
	if !measured {
		drain = each * time.Duration(e.machine.Queue().NumWaiters()/max(1, e.usage.limit))
	}
	if drain == 0 {
		return present
	}
	return max(present, min(present+drain, lease.After(e.lastLeavesInLocked(now), each)))
}

// lastLeavesInLocked estimates when the last waiter will give up, if it is not served.
func (e *entry) lastLeavesInLocked(now time.Duration) (longest time.Duration) {
	q, queue := &e.admission, e.machine.Queue()
	if e.waiters > queue.NumWaiters() { // a batch's callers, whom only their Batcher knows
		return cmp.Or(q.Patience(now), hooks.DefaultWait)
	}
	sampled := 0
	for r := range queue.WaitersBackward() {
		longest = max(longest, q.Stay(r.Caller.caller(), now)-(now-r.Arrived))
		if sampled++; sampled == sampledWaiters {
			break
		}
	}
	return longest
}
