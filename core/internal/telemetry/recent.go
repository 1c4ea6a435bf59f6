package telemetry

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/trace"
)

// A hot key would fill the ring in under a millisecond, so each period gets only
// a few places in it, which go to its longest waits.
const (
	recentSize      = 256
	recentPerPeriod = 8
	recentPeriod    = 250 * time.Millisecond
)

type pastWait struct {
	key, name, errorType string
	traceID              trace.TraceID
	ended, local, lease  time.Duration
	batch                bool
}

// recentWaits is a ring of the latest waits.
type recentWaits struct {
	// Until periodEnd, a wait must be longer than threshold to be worth the mutex.
	periodEnd, threshold atomic.Int64

	mu          sync.Mutex
	ring        [recentSize]pastWait
	first, next int // the period's places, counted without wrapping
}

// wants reports whether a wait may be long enough to be kept.
func (r *recentWaits) wants(arrived, lasted time.Duration) bool {
	return int64(arrived+lasted) >= r.periodEnd.Load() || int64(lasted) >= r.threshold.Load()
}

func (r *recentWaits) add(w pastWait) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if int64(w.ended) >= r.periodEnd.Load() {
		r.first = r.next
		r.threshold.Store(0)
		r.periodEnd.Store(int64(w.ended + recentPeriod))
	}
	if r.next-r.first < recentPerPeriod {
		r.ring[r.next%recentSize] = w
		r.next++
		return
	}
	if shortest := r.shortestLocked(); w.lasted() > shortest.lasted() {
		*shortest = w
	}
	r.threshold.Store(int64(r.shortestLocked().lasted()))
}

func (w *pastWait) lasted() time.Duration { return w.local + w.lease }

func (r *recentWaits) shortestLocked() *pastWait {
	shortest := &r.ring[r.first%recentSize]
	for i := r.first; i < r.next; i++ {
		if w := &r.ring[i%recentSize]; w.lasted() < shortest.lasted() {
			shortest = w
		}
	}
	return shortest
}

// A RecentWait has the fields of core.RecentWait.
type RecentWait struct {
	Key, Name, TraceID string
	Ended              time.Time
	Local, Lease       time.Duration
	Error              string
	Batch              bool
}

// RecentWaits returns a sample of the latest waits, oldest first.
func (o *Observer) RecentWaits() []RecentWait {
	r := &o.recent
	r.mu.Lock()
	past := slices.Clone(r.ring[:min(r.next, recentSize)])
	r.mu.Unlock()
	slices.SortStableFunc(past, func(a, b pastWait) int { return cmp.Compare(a.ended, b.ended) })

	origin := o.wallTime(0)
	waits := make([]RecentWait, len(past))
	for i, w := range past {
		waits[i] = RecentWait{o.ShowKey(w.key), Label(w.name), showTraceID(w.traceID), origin.Add(w.ended), w.local, w.lease, w.errorType, w.batch}
	}
	return waits
}
