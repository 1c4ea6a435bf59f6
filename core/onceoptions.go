package core

import (
	"errors"
	"fmt"
	"time"
)

const (
	defaultRetention = 24 * time.Hour
	maxRetention     = 10 * 365 * 24 * time.Hour
)

// A OnceOption changes one call of [Locker.Once]. The zero value does nothing, and
// a later option overrides an earlier one.
type OnceOption struct {
	kind onceOptionKind
	d    time.Duration
	name string
}

type onceOptionKind uint8

const (
	optionRetain onceOptionKind = iota + 1
	optionAwait
	optionRerun
	optionOnceName
	optionTransactional
)

// Retention keeps the outcome for d after the attempt ends: 24 h by default, and from
// 1 ms to 10 years. After that the key is new again.
func Retention(d time.Duration) OnceOption { return OnceOption{kind: optionRetain, d: d} }

// AwaitResult waits up to d for a running attempt to end, in place of returning
// [ErrBusy] at once. A wait that runs out matches both that and [ErrTimeout].
func AwaitResult(d time.Duration) OnceOption { return OnceOption{kind: optionAwait, d: d} }

// Rerun runs fn again in place of returning [ErrOutcomeUnknown]. The earlier
// attempt may have done its work, or may still be doing it in a process that is
// cut off, so fn should look first when [IsRerun] says so.
func Rerun() OnceOption { return OnceOption{kind: optionRerun} }

// OnceNamed is [Named] for [Locker.Once].
func OnceNamed(name string) OnceOption { return OnceOption{kind: optionOnceName, name: name} }

type onceConfig struct {
	retain, await time.Duration
	rerun         bool
	transactional bool
	name          string
}

// CheckOnce is [Locker.Check] for [Locker.Once].
func (l *Locker) CheckOnce(opts ...OnceOption) error {
	_, err := l.onceConfig(opts)
	return err
}

func (l *Locker) onceConfig(opts []OnceOption) (onceConfig, error) {
	c := onceConfig{retain: defaultRetention}
	if l.records.recorder == nil {
		return c, fmt.Errorf("tierlock: this back end keeps no Once records; name one that does with core.WithRecords: %w", errors.ErrUnsupported)
	}
	for _, opt := range opts {
		switch opt.kind {
		case optionRetain:
			if c.retain = opt.d; opt.d < time.Millisecond || opt.d > maxRetention {
				return c, fmt.Errorf("tierlock: Retention(%v): the time must be from 1ms to 10 years", opt.d)
			}
		case optionAwait:
			if c.await = opt.d; opt.d < 0 {
				return c, fmt.Errorf("tierlock: AwaitResult(%v): the time must be at least 0", opt.d)
			}
		case optionRerun:
			c.rerun = true
		case optionOnceName:
			c.name = opt.name
		case optionTransactional:
			if _, c.transactional = l.records.session.(TransactionSession); !c.transactional {
				return c, fmt.Errorf("tierlock: the store of the Once records has no transactions; keep them in the database that has your work, "+
					"with core.WithRecords(sqllease.New(db, dialect)): %w", errors.ErrUnsupported)
			}
		}
	}
	return c, nil
}
