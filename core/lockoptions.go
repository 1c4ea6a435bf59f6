package core

import (
	"errors"
	"fmt"
	"time"

	"github.com/tierlock/tierlock/core/internal/rwqueue"
)

// A LockOption changes one call that takes a lock or a permit. The zero value does
// nothing, and a later option overrides an earlier one.
type LockOption struct {
	kind lockOptionKind
	d    time.Duration
	name string
}

type lockOptionKind uint8

const (
	optionWait lockOptionKind = iota + 1
	optionHoldFor
	optionShared
	optionAllowDegraded
	optionName
)

// Wait gives up with [ErrTimeout] after d, or when the context ends if that is
// sooner. Wait(0) is [Locker.TryLock]. Without it, a call waits until its
// context's deadline, or for 30 s if there is none.
func Wait(d time.Duration) LockOption { return LockOption{kind: optionWait, d: d} }

// HoldFor treats the lock as lost once it has been held for d. The holder is
// told and renewal stops, so other processes get the key within one more lease.
// Callers in this process still wait for [Guard.Unlock].
func HoldFor(d time.Duration) LockOption { return LockOption{kind: optionHoldFor, d: d} }

// Shared takes the key beside other shared holders, and apart from exclusive ones.
func Shared() LockOption { return LockOption{kind: optionShared} }

// LocalOnOutage carries on when the store is unavailable, with a guard that
// excludes only the callers of this Locker. See [Guard.Degraded].
func LocalOnOutage() LockOption { return LockOption{kind: optionAllowDegraded} }

// Named labels the call in metrics, spans and snapshots. The name must come from
// a small set, such as a service's routes, and not from a key.
func Named(name string) LockOption { return LockOption{kind: optionName, name: name} }

type lockConfig struct {
	name          string
	wait, holdFor time.Duration
	waitSet       bool
	mode          rwqueue.Mode
	limit         int32 // of a permit
	allowDegraded bool
	forBatch      bool
}

// Check returns the error, if any, that every call with these options would
// return: a value out of range, or [errors.ErrUnsupported] for something that the
// back end lacks. It does no I/O, and is for failing at start-up.
func (l *Locker) Check(opts ...LockOption) error {
	_, err := l.lockConfig(opts)
	return err
}

func (l *Locker) lockConfig(opts []LockOption) (c lockConfig, err error) {
	for _, opt := range opts {
		switch opt.kind {
		case optionWait:
			if opt.d < 0 {
				return c, fmt.Errorf("tierlock: Wait(%v): the time must be at least 0", opt.d)
			}
			c.wait, c.waitSet = opt.d, true
		case optionHoldFor:
			if opt.d <= 0 {
				return c, fmt.Errorf("tierlock: HoldFor(%v): the time must be above 0", opt.d)
			}
			c.holdFor = opt.d
		case optionShared:
			if l.locks.sharer == nil {
				return c, fmt.Errorf("tierlock: this back end has no shared locks: %w", errors.ErrUnsupported)
			}
			c.mode = rwqueue.Shared
		case optionAllowDegraded:
			c.allowDegraded = true
		case optionName:
			c.name = opt.name
		}
	}
	return c, nil
}
