package main

import (
	"errors"
	"fmt"
	"time"
)

const exclusive, shared = false, true

func exclusionChecks() []check {
	return []check{
		{"a writer waits for a writer", waitsFor(exclusive, exclusive)},
		{"a reader waits for a writer", waitsFor(exclusive, shared)},
		{"a writer waits for a reader", waitsFor(shared, exclusive)},
		{"readers share a key", readersShare},
	}
}

// lockKey has characters that stores escape.
func lockKey(id string) string { return "stock:{é}/%;| " + id }

// waitsFor checks that b is refused while a holds the key, and that b queues and
// is served once a unlocks.
func waitsFor(holderShared, waiterShared bool) func(a, b *process, id string) error {
	return func(a, b *process, id string) error {
		key := lockKey(id)
		held, err := a.lock(LockRequest{Key: key, Shared: holderShared})
		if err != nil {
			return err
		}
		if err := b.wantBusy(key, waiterShared); err != nil {
			return err
		}

		var next Grant
		served := make(chan error, 1)
		go func() {
			var err error
			next, err = b.lock(LockRequest{Key: key, Shared: waiterShared})
			served <- err
		}()
		if err := b.awaitQueued(key, served); err != nil {
			return err
		}
		if err := a.unlock(held); err != nil {
			return err
		}
		if err := <-served; err != nil {
			return fmt.Errorf("the waiter was not served: %w", err)
		}
		// One version made this ticket, and the other's release may have granted it.
		return errors.Join(a.wantBusy(key, holderShared), b.unlock(next))
	}
}

func readersShare(a, b *process, id string) error {
	key := lockKey(id)
	first, err := a.lock(LockRequest{Key: key, Shared: true})
	if err != nil {
		return err
	}
	second, err := b.lock(LockRequest{Key: key, Shared: true, Try: true})
	if err != nil {
		return err
	}
	if err := a.unlock(first); err != nil {
		return err
	}
	// The first reader's release must leave the second one's ticket.
	return errors.Join(a.wantBusy(key, exclusive), b.unlock(second))
}

func (p *process) wantBusy(key string, shared bool) error {
	grant, err := call[Grant](p, "Lock", LockRequest{Key: key, Shared: shared, Try: true})
	if err == nil && !grant.Busy {
		return incompatible("TryLock on a key that the other process holds", "the key", "ErrBusy")
	}
	return err
}

// awaitQueued waits until p has a ticket in the store's queue. It fails if p's
// Lock, which reports to served, returns first.
func (p *process) awaitQueued(key string, served <-chan error) error {
	for {
		if queued, err := call[bool](p, "Queued", key); queued || err != nil {
			return err
		}
		select {
		case err := <-served:
			if err != nil {
				return err
			}
			return incompatible("Lock on a key that the other process holds", "the key", "a wait")
		case <-time.After(time.Millisecond):
		}
	}
}
