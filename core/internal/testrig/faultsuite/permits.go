package faultsuite

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/tierlock/tierlock/core"
)

const (
	permitKey = "exports"
	// permitLimit is low, so that the permits are contended.
	permitLimit = 2
)

// allPermits are the keys of a job that takes every permit. Any other holder is its rival.
func allPermits() []string { return slices.Repeat([]string{permitKey}, permitLimit) }

// takePermits holds a permit for each of the job's keys, as one section.
func (w *worker) takePermits(ctx context.Context, j job) (err error) {
	var guards []*core.Guard
	unlock := func() (err error) {
		for _, guard := range guards {
			err = errors.Join(err, guard.Unlock())
		}
		return err
	}
	for _, key := range j.keys {
		guard, err := w.locker.Acquire(ctx, key, permitLimit, core.Wait(j.wait))
		if err != nil {
			return errors.Join(err, unlock())
		}
		guards = append(guards, guard)
	}
	section := w.enter(j, make([]int64, len(guards)))
	w.keepHolding(j, section, guards...)
	section.Trusted = w.report("Leave", section).Now
	if err = unlock(); !errors.Is(err, core.ErrLost) {
		w.report("Trust", section)
	}
	return err
}

// checkLimit is [history.checkOverlap] for the holds of a semaphore: it allows no
// more than the limit at once.
func (h *history) checkLimit(holds []*hold) (found []violation) {
	var open []*hold
	for _, b := range holds {
		open = slices.DeleteFunc(open, func(a *hold) bool { return max(a.left, a.trusted) < b.entered })
		local := slices.DeleteFunc(slices.Clone(open), func(a *hold) bool { return a.process != b.process })
		// The limit is exceeded for as long as b and those trusted the longest all are.
		slices.SortFunc(open, func(x, y *hold) int { return cmp.Compare(y.trusted, x.trusted) })
		if len(local) >= permitLimit {
			found = append(found, violation{localOverLimit, fmt.Sprintf("%s: %v and %v", b.key, local, b)})
		} else if len(open) >= permitLimit && h.unexcused(b.entered, min(b.trusted, open[permitLimit-1].trusted)) {
			found = append(found, violation{overLimit, fmt.Sprintf("%s: %v and %v", b.key, open[:permitLimit], b)})
		}
		open = append(open, b)
	}
	return found
}
