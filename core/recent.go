package core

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
}

// recentWaits is the ring behind Snapshot.Waits.
type recentWaits struct {
	// Until periodEnd, a wait must be longer than bar to be worth the mutex.
	periodEnd, bar atomic.Int64

	mu          sync.Mutex
	ring        [recentSize]pastWait
	first, next int // the period's places, counted without wrapping
}

func (r *recentWaits) add(h *hold, err error) {
	if int64(h.decided) < r.periodEnd.Load() && int64(h.decided-h.arrived) < r.bar.Load() {
		return
	}
	w := pastWait{key: h.key, name: h.guard.name, errorType: errorType(err), traceID: h.guard.currentTraceID(), ended: h.decided}
	w.local, w.lease = h.waits()

	r.mu.Lock()
	defer r.mu.Unlock()
	if int64(w.ended) >= r.periodEnd.Load() {
		r.first = r.next
		r.bar.Store(0)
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
	r.bar.Store(int64(r.shortestLocked().lasted()))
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

func (r *recentWaits) list(l *Locker) []RecentWait {
	r.mu.Lock()
	past := slices.Clone(r.ring[:min(r.next, recentSize)])
	r.mu.Unlock()
	slices.SortStableFunc(past, func(a, b pastWait) int { return cmp.Compare(a.ended, b.ended) })

	now := time.Now()
	waits := make([]RecentWait, len(past))
	for i, w := range past {
		waits[i] = RecentWait{
			Key: l.keyDisplay.show(w.key), Name: label(w.name), TraceID: showTraceID(w.traceID),
			Ended: now.Add(w.ended - now.Sub(l.started)), Local: w.local, Lease: w.lease, Error: w.errorType,
		}
	}
	return waits
}
