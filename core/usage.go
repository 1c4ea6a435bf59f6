package core

import (
	"time"

	"github.com/tierlock/tierlock/core/internal/admission"
)

// usage is what is worth remembering about a key between uses. Only keys that
// somebody had to wait for go to the pool, so the rest never pay for it.
type usage struct {
	grants, contended int64
	meanHold          time.Duration // a moving average
	limit             int           // of a semaphore's latest caller

	// Only in the pool, and only for a key that was overloaded lately, since it is large.
	// A queue that is kept short can run empty for a moment.
	overload *admission.Queue
}

// semaphorePrefix keeps a semaphore apart from the lock with its key, in the pool. A lock
// whose key starts with it could only have its figures mixed up.
const semaphorePrefix = "\x00semaphore\x00"

func (e *entry) poolKey() string {
	if e.space == semaphoreSpace {
		return semaphorePrefix + e.key
	}
	return e.key
}

func (u *usage) held(d time.Duration) {
	if u.meanHold == 0 {
		u.meanHold = d
	} else {
		u.meanHold += (d - u.meanHold) / 8
	}
}

// contendedLocked counts a caller who found the key taken. The first one brings in
// what the pool remembers.
func (e *entry) contendedLocked(now time.Duration) {
	if e.usage.contended++; e.usage.contended > 1 {
		return
	}
	past, hit := e.locker.pool.Get(e.poolKey())
	e.locker.telemetry.LookedUp(hit)
	e.usage.grants += past.grants
	e.usage.contended += past.contended
	if past.meanHold != 0 {
		e.usage.meanHold = past.meanHold
	}
	if past.overload != nil && past.overload.Remembers(now) {
		e.admission = *past.overload
	}
}

func (e *entry) saveUsageLocked(now time.Duration) {
	if e.usage.contended == 0 {
		return
	}
	if e.admission.Remembers(now) {
		e.usage.overload = new(e.admission)
	}
	e.locker.pool.Put(e.poolKey(), e.usage, 1, e.locker.poolIdle)
}
