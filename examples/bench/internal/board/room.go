package board

import "sync/atomic"

// A Room watches the sections of a semaphore.
type Room struct {
	// Used is the nanoseconds spent in the sections that began while the trial was measuring.
	Used atomic.Int64

	inside, most atomic.Int32
}

// Enter begins a section, and returns how many are now inside.
func (r *Room) Enter() int {
	n := r.inside.Add(1)
	for most := r.most.Load(); n > most && !r.most.CompareAndSwap(most, n); {
		most = r.most.Load()
	}
	return int(n)
}

// Leave ends a section.
func (r *Room) Leave() { r.inside.Add(-1) }

// Most returns the most that were ever inside.
func (r *Room) Most() int { return int(r.most.Load()) }
