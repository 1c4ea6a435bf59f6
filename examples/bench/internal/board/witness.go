package board

import "sync/atomic"

// A Witness watches the sections of one key. Readers write nothing to it, so
// watching them does not make them take turns.
type Witness struct {
	// state counts the writers who are inside in its low half, and all who
	// ever entered in its high half.
	state    atomic.Uint64
	token    atomic.Int64
	overlaps atomic.Int64
	_        [40]byte
}

// Enter begins a write. It objects if another writer is inside, or if token,
// unless it is 0, does not exceed the last one. Tokens give away two processes
// that both think they have the key, even if their sections never meet.
func (w *Witness) Enter(token int64) {
	alone := uint32(w.state.Add(1<<32|1)) == 1
	if !alone || token != 0 && w.token.Swap(token) >= token {
		w.Object()
	}
}

// Leave ends a write.
func (w *Witness) Leave() { w.state.Add(^uint64(0)) }

// A Mark is the moment at which a read began.
type Mark uint64

// Mark begins a read.
func (w *Witness) Mark() Mark { return Mark(w.state.Load()) }

// Undisturbed reports whether no writer has been inside at any time since m.
func (w *Witness) Undisturbed(m Mark) bool { return uint32(m) == 0 && w.Mark() == m }

// Object records an overlap.
func (w *Witness) Object() { w.overlaps.Add(1) }
