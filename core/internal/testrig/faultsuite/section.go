package faultsuite

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tierlock/tierlock/core"
)

// do makes one call, and tells the monitor what happens inside it.
func (w *worker) do(ctx context.Context, j job) error {
	switch j.mode {
	case Once:
		return w.once(ctx, j)
	case Optimistic:
		return w.read(ctx, j)
	case Permit:
		return w.takePermits(ctx, j)
	default:
		return w.lock(ctx, j)
	}
}

func (w *worker) lock(ctx context.Context, j job) (err error) {
	var guard *core.Guard
	switch j.mode {
	case LockAll:
		guard, err = w.locker.LockAll(ctx, j.keys, core.Wait(j.wait))
	case Shared:
		guard, err = w.locker.Lock(ctx, j.keys[0], core.Wait(j.wait), core.Shared())
	default:
		guard, err = w.locker.Lock(ctx, j.keys[0], core.Wait(j.wait))
	}
	if err != nil {
		return err
	}
	tokens := make([]int64, len(j.keys))
	for i, key := range j.keys {
		tokens[i] = guard.TokenFor(key)
	}
	section := w.enter(j, tokens)
	w.keepHolding(j, section, guard)
	section.Trusted = w.report("Leave", section).Now
	// An unlock that reports no loss claims that the whole section was protected.
	if err = guard.Unlock(); !errors.Is(err, core.ErrLost) {
		w.report("Trust", section)
	}
	return err
}

func (w *worker) enter(j job, tokens []int64) Report {
	reply := w.report("Enter", Report{Mode: j.mode, Keys: j.keys, Tokens: tokens, Asked: j.asked, Pinned: j.pinned})
	return Report{Section: reply.Now, Pinned: j.pinned}
}

// keepHolding keeps telling the monitor up to which moment no loss has been signalled.
//
// A process that wakes from a freeze, ours or a busy machine's, has to run
// before it can notice anything. So a moment counts only if there is still no
// signal some ticks after it. With one thread for all goroutines, every timer
// that was due at that moment has had its turn by then.
func (w *worker) keepHolding(j job, section Report, guards ...*core.Guard) {
	moments := []moment{section.Section}
	for j.keepHolding() {
		time.Sleep(tick)
		if slices.ContainsFunc(guards, isLost) {
			w.report("Told", section)
			for j.keepHolding() {
				time.Sleep(tick)
			}
			return
		}
		if len(moments) == settleTicks {
			section.Trusted, moments = moments[0], moments[1:]
		}
		moments = append(moments, w.report("Trust", section).Now)
	}
}

func isLost(g *core.Guard) bool {
	select {
	case <-g.Lost():
		return true
	default:
		return false
	}
}

// read reports each run of the function. Success claims that no writer overlapped
// the last one.
func (w *worker) read(ctx context.Context, j job) error {
	var section Report
	err := w.locker.ReadOptimistic(ctx, j.keys[0], func(context.Context) error {
		section = w.enter(j, []int64{0})
		for j.keepHolding() {
			time.Sleep(tick)
		}
		section.Trusted = w.report("Leave", section).Now
		return nil
	}, core.Wait(j.wait))
	if err == nil {
		w.report("Trust", section)
	}
	return err
}

func (w *worker) once(ctx context.Context, j job) error {
	var opts []core.OnceOption
	if j.wait > 0 && !j.pinned {
		opts = append(opts, core.AwaitResult(j.wait))
	}
	result, _, err := w.locker.Once(ctx, j.keys[0], []byte(j.keys[0]), func(context.Context) ([]byte, error) {
		run := Report{Keys: j.keys, Asked: j.asked}
		if j.retryable {
			run.Note = noteRetryable
		}
		ran := w.report("Run", run).Now
		for j.keepHolding() {
			time.Sleep(tick)
		}
		if j.retryable {
			return nil, core.Retryable(errNothingDone)
		}
		return []byte(ran.String()), nil
	}, opts...)
	if err == nil {
		w.report("Answer", Report{Keys: j.keys, Note: string(result)})
	}
	return err
}
