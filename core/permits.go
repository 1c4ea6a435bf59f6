package core

import (
	"context"
	"errors"
	"fmt"

	"github.com/tierlock/tierlock/core/internal/rwqueue"
)

// Acquire waits for a permit of the semaphore key, and returns a guard that the caller
// must unlock. At most limit guards of a key are live over all processes, where limit is
// 1 to [MaxPermits]. While callers disagree about it, each heeds its own, and enters when
// fewer than that many are ahead of it. Nobody overtakes a waiter of the same process.
//
// A permit is renewed, lost and handed on as a lock is, and takes the same options, except
// for [Shared]. With [LocalOnOutage], the limit holds for each process during an outage.
//
// Semaphores and locks are apart, even under the same key. A permit's token is 0, and there
// is no re-entry: a holder that calls Acquire again needs a second permit. [GuardFrom] and
// [Locker.Holds] skip permits. A back end without semaphores gives [errors.ErrUnsupported].
func (l *Locker) Acquire(ctx context.Context, key string, limit int, opts ...LockOption) (*Guard, error) {
	c, err := l.permitConfig(limit, opts)
	if err != nil {
		return nil, err
	}
	return l.lockOne(ctx, key, &c)
}

// CheckLimit is [Locker.Check] for calls of [Locker.Acquire] with this limit.
func (l *Locker) CheckLimit(limit int, opts ...LockOption) error {
	_, err := l.permitConfig(limit, opts)
	return err
}

func (l *Locker) permitConfig(limit int, opts []LockOption) (c lockConfig, err error) {
	if limit < 1 || limit > MaxPermits {
		return c, fmt.Errorf("tierlock: the limit is %d, and must be from 1 to %d", limit, MaxPermits)
	}
	if l.locks.limiter == nil {
		return c, fmt.Errorf("tierlock: this back end has no semaphores: %w", errors.ErrUnsupported)
	}
	if c, err = l.lockConfig(opts); err == nil && c.mode == rwqueue.Shared {
		err = fmt.Errorf("tierlock: Shared is for locks, and a permit has no modes: %w", errors.ErrUnsupported)
	}
	c.mode, c.limit = rwqueue.Shared, int32(limit)
	return c, err
}

func (g *Guard) isPermit() bool { return g.holds[0].Limit > 0 }

// permitsInSightLocked counts the permits that may be free. So many waiters need nothing
// but the store's answer, and are no queue.
func (e *entry) permitsInSightLocked() int {
	if e.machine.QueuedInStore() {
		return 0
	}
	return max(0, e.usage.limit-e.machine.Queue().NumHolders())
}

// awaitWithdrawal waits until the store has forgotten a caller who found no permit free.
// Until then its place counts against others, who could find the key busy for nothing.
func (h *hold) awaitWithdrawal(ctx context.Context) {
	select {
	case <-h.wake:
	case <-ctx.Done():
	case <-h.guard.locker.locks.Expiry():
	}
	h.releasing = false
}
