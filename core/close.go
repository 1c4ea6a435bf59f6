package core

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// closeGrace is how long Close outstays its context, so that waiters leave the store's
// queues, claims are withdrawn and results saved even when it is called with no time left.
const closeGrace = 100 * time.Millisecond

// Close refuses new callers and present waiters with [ErrClosed], and waits for
// holders and [Locker.Once] attempts to finish. Holders may still re-enter.
//
// If ctx ends first, Close returns an error that wraps the context's. Those
// still running are told as if their leases were lost, and the leases are left to
// expire, so that no key is freed under a holder.
//
// Close leaves the back end's client open. It may be called more than once.
func (l *Locker) Close(ctx context.Context) error {
	l.closing.Store(true)
	l.table.each(func(e *entry) {
		now := e.now()
		e.machine.RefuseAll(ErrClosed, now)
		e.stepLocked(now)
	})
	l.onces.Drain()

	var err error
	if !l.drain(ctx, l.idle) {
		if n := l.abandon(); n > 0 {
			err = fmt.Errorf("tierlock: closed while %d holders were still running: %w", n, ctx.Err())
		}
		grace, cancel := context.WithTimeout(l.ctx, closeGrace)
		defer cancel()
		l.drain(grace, l.noCalls)
	}
	l.shutdown.Do(func() {
		if !l.abandoned.Load() { // tickets that are left to expire keep their name
			l.locks.removeName(ctx)
		}
		err = errors.Join(err, l.stop())
	})
	return err
}

// drain waits until done reports true, or reports false when ctx ends.
func (l *Locker) drain(ctx context.Context, done func() bool) bool {
	for !done() {
		select {
		case <-l.progress:
		case <-l.ctx.Done(): // another Close got there first
			return true
		case <-ctx.Done():
			return false
		}
	}
	return true
}

// progressed tells a waiting Close that something has finished.
func (l *Locker) progressed() {
	if l.closing.Load() {
		select {
		case l.progress <- struct{}{}:
		default:
		}
	}
}

// idle reports whether nothing is held, running or owed to a reachable store.
func (l *Locker) idle() bool {
	return l.table.empty() && l.onces.Idle() && !l.locks.Pending() && !l.records.Pending()
}

// noCalls reports whether no call about a lock or a Once key is on its way to the store.
func (l *Locker) noCalls() bool {
	calling := l.onces.Calling()
	l.table.each(func(e *entry) { calling = calling || e.machine.Calling() })
	return !calling
}

// abandon tells everyone who is still running, and counts them.
func (l *Locker) abandon() (running int) {
	l.abandoned.Store(true)
	l.table.each(func(e *entry) {
		now := e.now()
		running += e.machine.Queue().NumHolders()
		e.machine.Abandon(now)
		e.stepLocked(now)
	})
	return running + l.onces.Abandon()
}

// stop ends the Locker's goroutines. It copes with a Locker that is half made.
func (l *Locker) stop() error {
	l.cancel()
	l.renewer.stop()
	l.tasks.Wait()
	err := l.telemetry.Close()
	if l.locks != nil {
		err = errors.Join(err, l.locks.session.Close())
	}
	if l.records != nil && l.records != l.locks {
		err = errors.Join(err, l.records.session.Close())
	}
	l.tasks.Wait() // for what the sessions' last notices began
	if l.pool != nil {
		l.pool.Close()
	}
	if l.onces != nil {
		l.onces.Close()
	}
	return err
}
