package zklease

import (
	"errors"
	"fmt"
	"math"
	"time"
)

// maxLease gives the longest session time-out that the protocol can express.
const maxLease = math.MaxInt32 / 3 * 2 * time.Millisecond

// A timing maps a lease onto a ZooKeeper session.
//
// A ticket must outlive a successful call by a lease, and its node dies with
// the session. Only the leader expires sessions, and a request to a follower
// does not reach the leader's timer, even if it is a write: the follower lists
// the sessions it has heard from when the leader pings it, twice a tick. So a
// read proves nothing, as a follower that is cut off still answers it, and
// a write proves only that the leader knows of requests half a tick older.
//
// Hence the session lasts longer than a lease, a heartbeat keeps it far from
// its end, and each call that starts a lease makes a write, after a heartbeat
// that is recent enough to cover the lease, and old enough to have been reported
// to the leader. Normally there is one already.
type timing struct {
	timeout      time.Duration // of the session
	reportLag    time.Duration // half a tick at most, as a server grants at least two ticks
	interval     time.Duration // between heartbeats, and between sweeps
	silenceLimit time.Duration // how long a server may be silent before the next is tried
}

func timingFor(lease time.Duration) timing {
	timeout := (lease*3/2 + time.Millisecond - 1).Truncate(time.Millisecond)
	return timing{
		timeout:      timeout,
		reportLag:    timeout / 4,
		interval:     max(lease/16, time.Millisecond),
		silenceLimit: max(lease/4, time.Second),
	}
}

// checkGranted refuses any session time-out but the one that was asked for.
// A shorter one would let a rival in under a holder, and a longer one would
// leave the keys of a dead process locked for longer than was chosen.
func (t timing) checkGranted(granted time.Duration) error {
	fits := granted * 2 / 3
	switch {
	case granted < t.timeout:
		return fmt.Errorf("the lease needs a session time-out of %v, and the server allows at most %v: raise its maxSessionTimeout, or use a lease of at most %v: %w",
			t.timeout, granted, fits.Truncate(time.Millisecond), errors.ErrUnsupported)
	case granted > t.timeout:
		return fmt.Errorf("the lease needs a session time-out of %v, and the server allows no less than %v: lower its minSessionTimeout and tickTime, or use a lease of at least %v: %w",
			t.timeout, granted, (fits + time.Millisecond - 1).Truncate(time.Millisecond), errors.ErrUnsupported)
	}
	return nil
}

// A heartbeatLog works out how long the session is sure to last.
type heartbeatLog struct {
	known   time.Time   // the leader has heard of the session since then
	pending []heartbeat // later ones, oldest first
}

type heartbeat struct {
	sent     time.Time
	reported time.Time // by then, the follower has reported it to the leader
}

// lastHeard returns a time since which the leader has heard of the session, given
// that a write which is sent after now succeeds.
func (p *heartbeatLog) lastHeard(now time.Time) time.Time {
	for len(p.pending) > 0 && !p.pending[0].reported.After(now) {
		if sent := p.pending[0].sent; sent.After(p.known) {
			p.known = sent
		}
		p.pending = p.pending[1:]
	}
	return p.known
}
