package core

import (
	"cmp"
	"errors"
	"runtime"
	"time"

	"github.com/tierlock/tierlock/core/internal/errs"
	"github.com/tierlock/tierlock/core/internal/lease"
	"github.com/tierlock/tierlock/core/internal/telemetry"
)

// worthYielding is a section beside which a trip through the scheduler is cheap.
const worthYielding = 25 * time.Microsecond

// Unlock ends the guard. It takes no context, and waits for the store no longer
// than [WithStoreTimeout] allows.
//
// If it returns nil, the key has been handed on or freed, unless nested guards or
// other readers still hold it. It returns [ErrLost] if the lease lapsed, and
// [ErrNotHeld] the second time. After [ErrUnavailable] the section was safe
// throughout, and the key is freed when the store is back or the lease runs out.
func (g *Guard) Unlock() error {
	if !g.end() {
		return ErrNotHeld
	}
	l := g.locker
	var span telemetry.Release
	if g.trace.On() {
		span = g.startRelease()
	}
	// With several keys, a call made here would put off the time limit on the others.
	ended, handedOn := unlockAll(g.holds, len(g.holds) == 1 && !g.is(lost))
	err := g.awaitReleases()
	held := ended - g.holds[len(g.holds)-1].Decided
	l.telemetry.Unlocked(&g.trace, span, g.name, held, err)

	// The next holder is queued behind this goroutine, which may have a whole
	// response to write. All the other waiters need the next holder to run.
	if handedOn && held > worthYielding {
		runtime.Gosched()
	}
	return err
}

// startRelease starts the span of an Unlock. If the tracer panics, it frees the keys.
func (g *Guard) startRelease() telemetry.Release {
	panicked := true
	defer func() {
		if panicked {
			g.giveBack(g.holds)
		}
	}()
	span := g.locker.telemetry.StartRelease(&g.trace, g.describe())
	panicked = false
	return span
}

// giveBack unlocks whatever a failed call had got. The last hold may have been refused.
func (g *Guard) giveBack(holds []hold) {
	g.end()
	granted := holds
	if last := &holds[len(holds)-1]; last.entry == nil || last.Err != nil {
		granted = holds[:len(holds)-1]
	}
	unlockAll(granted, false)
	awaitBriefly(holds)
}

// unlockAll unlocks granted holds, whose releases then run side by side. It returns
// when it began, and whether it has handed a key to a caller in this process.
func unlockAll(holds []hold, mayCall bool) (began time.Duration, handedOn bool) {
	for i := range holds {
		h := &holds[i]
		at, handed, call := h.unlock(mayCall)
		if call {
			h.entry.makeCall()
		}
		began, handedOn = cmp.Or(began, at), handedOn || handed
	}
	return began, handedOn
}

// unlock gives h's unlock to its key's machine. If that starts the release that h
// waits for, and mayCall is set, it reports that the caller must make the call.
func (h *hold) unlock(mayCall bool) (at time.Duration, handedOn, call bool) {
	e := h.entry
	e.shard.mu.Lock()
	defer e.shard.mu.Unlock()
	now, queue := e.now(), e.machine.Queue()
	waiters, oldestWaiter := queue.NumWaiters(), lease.Never
	if waiters > 0 {
		oldestWaiter = queue.Front().Arrived
	}
	e.past.Add(&h.guard.trace, h.Decided, now.Time, oldestWaiter)
	if h.Outer == nil {
		e.sectionEndedLocked(h, now.Time)
	}
	if h.wake != nil { // its one signal so far has been received
		e.spareWake, h.wake = h.wake, nil
	}
	releasing := e.machine.Unlock(&h.Request, now)
	handedOn = queue.NumWaiters() < waiters
	if e.nextCallLocked(now) {
		if releasing && mayCall {
			return now.Time, handedOn, true
		}
		e.startCallLocked()
	}
	if h.releasing = releasing; releasing {
		h.expectSignalsLocked()
	}
	return now.Time, handedOn, false
}

// awaitReleases returns the result of Unlock.
func (g *Guard) awaitReleases() (err error) {
	if g.is(lost) {
		awaitBriefly(g.holds)
		return ErrLost
	}
	var expiry <-chan struct{}
	for i := range g.holds {
		h := &g.holds[i]
		if h.releasing && expiry == nil { // a release may have to wait for an earlier call
			expiry = g.locker.locks.Expiry()
		}
		released := h.releaseResult(expiry)
		if released == nil {
			continue
		}
		if err = cmp.Or(err, released); errors.Is(released, ErrLost) && g.lose(lease.Gone) {
			g.locker.telemetry.LockLost(h.key, g.name, lease.Gone)
		}
	}
	if g.is(lost) {
		return ErrLost
	}
	return err
}

// releaseResult waits for the outcome of h's release, if that is still to come.
func (h *hold) releaseResult(expiry <-chan struct{}) error {
	if h.releasing {
		select {
		case <-h.wake:
		case <-expiry:
			if len(h.wake) == 0 {
				return errs.ErrSilent
			}
			<-h.wake
		}
	}
	return h.released
}

// awaitBriefly gives the holds' releases a moment to end, for a caller who has failed already.
func awaitBriefly(holds []hold) {
	var limit <-chan time.Time
	for i := range holds {
		h := &holds[i]
		if !h.releasing {
			continue
		}
		if limit == nil {
			limit = time.After(lease.WithdrawalWait)
		}
		select {
		case <-h.wake:
		case <-limit:
			return
		}
	}
}
