package core

import "time"

// leastRetryAfter is the estimate for a key of which nothing is known.
const leastRetryAfter = 10 * time.Millisecond

// usage is what is worth remembering about a key between uses. Only keys that
// somebody had to wait for go to the pool, so the rest never pay for it.
type usage struct {
	grants, contended int64
	meanHold          time.Duration // a moving average
}

func (u *usage) held(d time.Duration) {
	if u.meanHold == 0 {
		u.meanHold = d
	} else {
		u.meanHold += (d - u.meanHold) / 8
	}
}

// contendedLocked counts a caller who found the key taken. The first one brings
// in what the pool remembers.
func (e *entry) contendedLocked() {
	if e.usage.contended++; e.usage.contended > 1 {
		return
	}
	past, hit := e.locker.pool.Get(e.key)
	e.locker.metrics.lookedUp(hit)
	e.usage.grants += past.grants
	e.usage.contended += past.contended
	if past.meanHold != 0 {
		e.usage.meanHold = past.meanHold
	}
}

func (e *entry) saveUsageLocked() {
	if e.usage.contended > 0 {
		e.locker.pool.Put(e.key, e.usage, 1, e.locker.poolIdle)
	}
}

// retryLocked adds to err how long the present holder and queue should take.
func (e *entry) retryLocked(err error, now time.Duration) error {
	each, present := e.usage.meanHold, e.usage.meanHold
	if h := e.root.holders.front; h != nil {
		present = max(present, now-h.decided) // a long hold tends to go on
	} else if e.asked.queued {
		present = max(present, now-e.askedSince)
	}
	if each == 0 {
		each = present
	}
	return &refusal{err, max(leastRetryAfter, present+each*time.Duration(e.root.queue.len))}
}
