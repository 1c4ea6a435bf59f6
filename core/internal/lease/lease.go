// Package lease is the timing of leases, for locks and for Once attempts alike.
//
// It reads no clock. A time here is a Duration since some origin on the caller's
// monotonic clock.
package lease

import (
	"math"
	"time"
)

// Never is a time that does not come.
const Never = time.Duration(math.MaxInt64)

// WithdrawalWait is how long a caller who has already failed waits for the store to
// take its ticket or claim back. That is long enough for a healthy store, so whatever
// the caller does next finds the key free.
const WithdrawalWait = 20 * time.Millisecond

// After adds d to the time t without overflowing.
func After(t, d time.Duration) time.Duration { return t + min(d, Never-t) }

// A Length is how long the store keeps a lease after the last call that named it.
type Length time.Duration

// trusted is how long a holder counts on a lease, from before it asked for it. The
// other tenth allows for clock drift and a late timer.
func (n Length) trusted() time.Duration { return time.Duration(n - n/10) }

// RenewalInterval is the time between renewals. It is also the least that must be
// left of a lease for a new holder to start on it.
func (n Length) RenewalInterval() time.Duration { return time.Duration(n / 3) }

// LongestPoll is the longest time between calls that keep a waiting ticket alive. A
// grant that comes just before the next still has a RenewalInterval left.
func (n Length) LongestPoll() time.Duration { return time.Duration(n / 2) }

// RenewalTimeout is how long one try at a renewal may take.
func (n Length) RenewalTimeout() time.Duration { return time.Duration(n / 2) }

// resendAfter is how soon a renewal is sent again if it has not succeeded, even
// while the first is in flight: that one may be stuck on a dead connection.
func (n Length) resendAfter() time.Duration { return min(time.Duration(n/6), 500*time.Millisecond) }

// TickInterval is the time between looks at all leases. A new holder has more than
// that left, so a tick sees every lease before it can run out.
func (n Length) TickInterval() time.Duration { return min(time.Duration(n/12), 250*time.Millisecond) }

// Imminent reports whether the time t may come before the next tick does, so that
// it needs a timer of its own. Most leases and waits end long before that.
func (n Length) Imminent(t, now time.Duration) bool { return t-now <= 2*n.TickInterval() }

// A Lease is what a holder knows of its lease.
type Lease struct {
	length  Length
	expiry  time.Duration
	renewAt time.Duration
}

// Start returns the lease that a call sent at the given time has obtained.
func (n Length) Start(sent time.Duration) Lease {
	return Lease{length: n, expiry: sent + n.trusted(), renewAt: sent + n.RenewalInterval()}
}

// Expiry is when the holder must be told to stop. The store keeps the lease a little longer.
func (l *Lease) Expiry() time.Duration { return l.expiry }

// Usable reports whether enough is left for a new holder to start.
func (l *Lease) Usable(now time.Duration) bool { return l.expiry-now >= l.length.RenewalInterval() }

// StartRenewal reports whether a renewal is due, and if so takes it to be sent now.
func (l *Lease) StartRenewal(now time.Duration) bool {
	if now < l.renewAt {
		return false
	}
	l.renewAt = now + l.length.resendAfter()
	return true
}

// Renewed takes in a successful renewal that was sent at the given time. Answers
// may come in any order.
func (l *Lease) Renewed(sent time.Duration) {
	if renewed := l.length.Start(sent); renewed.expiry > l.expiry {
		*l = renewed
	}
}

// A Loss says why a holder was told to stop.
type Loss string

// These are also the values of tierlock.reason in telemetry.
const (
	Expired Loss = "expired"  // no renewal was answered in time
	Gone    Loss = "gone"     // the store no longer has the lease
	HoldFor Loss = "hold_for" // HoldFor ran out
	Closed  Loss = "closed"   // Close could wait no longer
)
