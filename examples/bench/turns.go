package main

import (
	"context"
	"runtime"
	"sync"
	"time"

	"github.com/tierlock/tierlock/examples/bench/internal/lag"
)

// turnLength is tierlock's default.
const turnLength = 10 * ms

// takingTurns is a lock for one key that costs next to nothing, and moves between
// processes as often as tierlock does: each has its turn by the clock. It shows
// how much of the distance to the limit is the machine's doing.
func (w *worker) takingTurns() lockFunc {
	var local sync.Mutex
	cycle, first := time.Duration(w.Load.Processes)*turnLength, time.Duration(w.Index)*turnLength
	return func(_ context.Context, _ string, run section) error {
		local.Lock()
		defer local.Unlock()
		now := time.Now()
		if into := (time.Duration(now.UnixNano()) - first) % cycle; into >= turnLength {
			lag.SleepUntil(now.Add(cycle - into))
		}
		for !w.board.Taken.CompareAndSwap(false, true) { // the last turn's last section
			runtime.Gosched()
		}
		defer w.board.Taken.Store(false)
		return run(0)
	}
}
