package redislease

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// A batch is kept small enough not to hold up Redis's other clients.
	maxBatchOps   = 512
	maxBatchBytes = 1 << 20
	// A batch smaller than this waits for the callers who have just been answered,
	// as their next calls are moments away. A caller who is alone never waits.
	goodBatch = 64
	// A small batch also waits for a flight with over crowd times as many callers.
	// Or else the last to wake would have every second round trip to itself.
	crowd = 4

	// With two batches under way, Redis works on one while Go makes the next.
	// One that has taken stallAfter no longer counts as under way, so a dead
	// connection delays only its own calls.
	batchesUnderWay = 2
	stallAfter      = 20 * time.Millisecond
	// maxFlights bounds the batches to one server that somebody waits for.
	// The client's pool bounds those that everybody has given up on.
	maxFlights = 8

	// go-redis dials five times for one command. So a server that could not be
	// reached gets one batch at a time and, after paceAfter, one in each
	// paceEvery, which keeps it under ten attempts a second.
	paceAfter = 300 * time.Millisecond
	paceEvery = 650 * time.Millisecond
)

// A flight is a batch that has been taken from the queue.
type flight struct {
	lane    *lane
	calls   []*call
	callers int
	started time.Time
	// deadline is the latest of the callers', or zero if one has none.
	deadline time.Time
	// unreachable is set by the sender, if no answer came.
	unreachable bool

	// The batcher's mutex guards these.
	wanted int // calls not abandoned
	cancel context.CancelFunc
}

// A lane holds the calls for one server, and decides when they may go.
type lane struct {
	// node is a cluster's master. It is nil in the first lane, which takes the
	// calls that have no known master, and all calls where there is no cluster.
	node *redis.Client
	// reported is when the server last reported on its settings.
	reported atomic.Pointer[time.Time]
	// down says that the last flight to land had no answer.
	down atomic.Bool
	wake chan struct{}

	// The batcher's mutex guards the rest.
	queue     []*call
	flights   []*flight // oldest first
	lastStart time.Time
	downSince time.Time
	paced     bool
	waking    int // callers who have their answers, and have yet to run

	coming  bool // a worker is about to look at the queue
	parked  int  // workers that wait on wake, and have not been sent for
	alarm   *time.Timer
	alarmAt time.Time
}

// alarmBy reports whether l will be looked at again no later than at.
func (l *lane) alarmBy(at time.Time) bool { return !l.alarmAt.IsZero() && !l.alarmAt.After(at) }

// informed reports whether the server has lately reported on its settings.
func (l *lane) informed(now time.Time) bool {
	at := l.reported.Load()
	return at != nil && now.Sub(*at) <= reportEvery
}

// opensLocked returns the earliest time for the next flight, which is zero if it
// may start at once. It reports false if another must end, or a caller wake, first.
func (l *lane) opensLocked() (time.Time, bool) {
	switch n := len(l.flights); {
	case n == maxFlights, l.waking > 0 && len(l.queue) < goodBatch:
		return time.Time{}, false
	case l.paced, n > 0 && l.down.Load():
		return l.lastStart.Add(paceEvery), true
	case n >= batchesUnderWay:
		return l.flights[n-batchesUnderWay].started.Add(stallAfter), true
	case n > 0 && len(l.queue)*crowd < min(l.flights[n-1].callers, goodBatch):
		return l.flights[n-1].started.Add(stallAfter), true
	default:
		return time.Time{}, true
	}
}

// takeLocked starts a flight, if there is room for one and anything to send.
func (l *lane) takeLocked(cancel context.CancelFunc) *flight {
	if len(l.queue) == 0 {
		return nil
	}
	now := time.Now()
	if at, ok := l.opensLocked(); !ok || at.After(now) {
		return nil
	}
	f := &flight{lane: l, started: now, cancel: cancel}
	f.calls = make([]*call, 0, min(len(l.queue), maxBatchOps))
	taken, size, bounded := 0, 0, true
	for _, c := range l.queue {
		if !c.abandoned {
			if size += c.size(); len(f.calls) == maxBatchOps || (size > maxBatchBytes && len(f.calls) > 0) {
				break
			}
			if len(f.calls) == 0 || f.calls[len(f.calls)-1].caller != c.caller {
				f.callers++
			}
			c.flight = f
			f.calls = append(f.calls, c)
			bounded = bounded && !c.caller.deadline.IsZero()
			if c.caller.deadline.After(f.deadline) {
				f.deadline = c.caller.deadline
			}
		}
		taken++
	}
	l.queue = slices.Delete(l.queue, 0, taken)
	if len(l.queue) == 0 && cap(l.queue) > 4*maxBatchOps {
		l.queue = nil // a burst is over
	}
	if !bounded {
		f.deadline = time.Time{}
	}
	if f.wanted = len(f.calls); f.wanted == 0 {
		return nil
	}
	l.flights, l.lastStart = append(l.flights, f), now
	return f
}

func (l *lane) forgetLocked(f *flight) {
	if i := slices.Index(l.flights, f); i >= 0 {
		l.flights = slices.Delete(l.flights, i, i+1)
	}
}

// landLocked notes what a finished flight says about the server.
func (l *lane) landLocked(f *flight) {
	l.forgetLocked(f)
	switch {
	case !f.unreachable:
		l.down.Store(false)
		l.paced = false
	case f.wanted == 0:
		// It may only have been cancelled, or be old news of one dead connection.
	case !l.down.Swap(true):
		l.downSince = time.Now()
	default:
		l.paced = time.Since(l.downSince) >= paceAfter
	}
}
