package zklease

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/tierlock/tierlock/core"
)

// An acquireCall is one call of Acquire or AcquireShared, or one request of SetPermits.
type acquireCall struct {
	core.AcquireRequest
	shared  bool
	permits bool
	start   time.Time
}

// A ticket is a zkSession's record of a node that exists or is being created.
// It stays until the node is known to be deleted, since the servers would
// otherwise keep the node for as long as the session lives.
type ticket struct {
	id      core.Ticket
	shared  bool
	queue   string       // the path of the key's node
	permits *permitState // nil unless it is a semaphore's

	// ioLock is held while talking to the servers about the ticket, also by a
	// call that has been given up on, so that no delete overtakes a create.
	ioLock    chan struct{}
	creating  bool      // a create was sent, and its outcome is not known
	deleting  bool      // likewise a delete
	alone     bool      // the queue had no other ticket when last seen
	ahead     int       // tickets that were ahead of it then
	confirmed time.Time // the start of the latest call whose write succeeded
	trace     string    // of the ticket that this one last waited for
	gone      bool      // removed from the zkSession
	missing   bool      // its node was gone before it was deleted

	// Written under ioLock and zkSession.mu, so read under either.
	node    node
	granted bool

	// Guarded by zkSession.mu.
	expires  time.Time
	unwanted bool // released or expired: it can only be removed
	expired  bool
	watch    *watch
}

// A node is a ticket's place in ZooKeeper. The zero node is none.
type node struct {
	queueEntry
	path string
	// epoch is the transaction that created it. Unlike the sequence number,
	// that still rises after the key's node has been removed.
	epoch   int64
	permits permitEntry // of a semaphore's ticket, whose queueEntry has only a name
}

// find returns a ticket, or nil.
func (z *zkSession) find(id core.Ticket) *ticket {
	z.mu.Lock()
	defer z.mu.Unlock()
	return z.tickets[id]
}

// register finds or adds a call's ticket, and prolongs it. It reports whether the
// ticket is unwanted, in which case the call cannot use it.
func (z *zkSession) register(c acquireCall) (t *ticket, unwanted bool) {
	z.mu.Lock()
	defer z.mu.Unlock()
	t = z.tickets[c.Ticket]
	if t == nil {
		t = &ticket{id: c.Ticket, shared: c.shared, queue: queuePath(z.base, c.Ticket.Key), ioLock: make(chan struct{}, 1)}
		if c.permits {
			t.queue, t.permits = semaphorePath(z.base, c.Ticket.Key), new(permitState)
		}
		z.tickets[c.Ticket] = t
	}
	t.prolongLocked(c.start.Add(z.Lease))
	return t, t.unwanted
}

func (t *ticket) prolongLocked(until time.Time) {
	if until.After(t.expires) {
		t.expires = until
	}
}

func (z *zkSession) setNode(t *ticket, n node, granted bool) {
	z.mu.Lock()
	defer z.mu.Unlock()
	t.node, t.granted = n, granted
}

// markForRemoval makes the sweep remove t if the caller fails to.
func (z *zkSession) markForRemoval(t *ticket) {
	z.mu.Lock()
	defer z.mu.Unlock()
	t.unwanted = true
}

// forget drops a ticket that has no node.
func (z *zkSession) forget(t *ticket) {
	t.gone = true
	z.mu.Lock()
	defer z.mu.Unlock()
	t.unwanted = true
	t.unwatchLocked()
	delete(z.tickets, t.id)
}

// withIOLock runs op through retry, holding a slot and t's ioLock.
func (z *zkSession) withIOLock(ctx context.Context, t *ticket, until time.Time, op func() error) error {
	if err := z.acquireSemaphore(ctx, z.slots); err != nil {
		return err
	}
	defer func() { <-z.slots }()
	if err := z.acquireSemaphore(ctx, t.ioLock); err != nil {
		return err
	}
	defer func() { <-t.ioLock }()
	return z.retry(ctx, until, op)
}

// acquire returns [core.ErrLost] if the ticket or the zkSession is gone, and the
// call should be made again.
func (z *zkSession) acquire(ctx context.Context, c acquireCall) (core.AcquireResult, error) {
	return withTicket(ctx, z, c, func(t *ticket) (core.AcquireResult, error) { return z.acquireNode(ctx, t, c) })
}

// withTicket registers a call's ticket, and runs op under its ioLock. It returns
// [core.ErrLost] if the ticket could only be removed.
func withTicket[T any](ctx context.Context, z *zkSession, c acquireCall, op func(*ticket) (T, error)) (T, error) {
	t, unwanted := z.register(c)
	if unwanted {
		var none T
		return none, cmp.Or(z.release(ctx, t), core.ErrLost)
	}
	return runCancellable(ctx, z, func() (res T, err error) {
		err = z.withIOLock(ctx, t, c.start.Add(z.Lease), func() (err error) {
			res, err = op(t)
			return err
		})
		return res, err
	}, func() { z.notifyLateCreate(t) })
}

// notifyLateCreate reports a node that was created after its Acquire had
// returned, so that the Locker can release it.
func (z *zkSession) notifyLateCreate(t *ticket) {
	z.mu.Lock()
	wanted := !t.unwanted && t.node.path != ""
	z.mu.Unlock()
	if wanted {
		z.Notify(core.Notice{Ticket: t.id, Permits: t.permits != nil})
	}
}

// release removes t, which may be nil.
func (z *zkSession) release(ctx context.Context, t *ticket) error {
	if t == nil {
		return core.ErrLost
	}
	z.mu.Lock()
	t.unwanted = true
	expired := t.expired
	z.mu.Unlock()
	missing, err := runCancellable(ctx, z, func() (missing bool, err error) {
		err = z.withIOLock(ctx, t, time.Time{}, func() error {
			err := z.remove(t)
			missing = t.missing
			return err
		})
		return missing, err
	}, nil)
	if err == nil && (expired || missing) {
		return core.ErrLost
	}
	return err
}

// replaceTicket tries to replace old by the call's ticket in one write. If that fails
// at any point, release and acquire finish the job.
func (z *zkSession) replaceTicket(ctx context.Context, old *ticket, c acquireCall) bool {
	t, unwanted := z.register(c)
	if unwanted || t == old {
		return false
	}
	replaced, _ := runCancellable(ctx, z, func() (replaced bool, err error) {
		err = z.withIOLock(ctx, t, c.start.Add(z.Lease), func() error {
			if err := z.acquireSemaphore(ctx, old.ioLock); err != nil {
				return err
			}
			defer func() { <-old.ioLock }()
			if old.gone || old.deleting || old.node.path == "" || t.gone || t.creating || t.node.path != "" {
				return nil
			}
			err := z.createNode(t, c, old)
			replaced = old.gone
			return err
		})
		return replaced, err
	}, func() { z.notifyLateCreate(t) })
	return replaced
}

// sweep removes the tickets whose lease has run out, or whose release failed.
func (z *zkSession) sweep() {
	const workers = maxCalls / 4
	ticker := time.NewTicker(z.interval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-z.ctx.Done():
			return
		}
		removable := z.removable()
		var wg sync.WaitGroup
		for first := range min(workers, len(removable)) {
			wg.Go(func() {
				for i := first; i < len(removable); i += workers {
					err := z.withIOLock(z.ctx, removable[i], time.Time{}, func() error { return z.remove(removable[i]) })
					if errors.Is(err, errors.ErrUnsupported) {
						z.end(err) // The node can now go only with its session.
					}
					if err != nil {
						return
					}
				}
			})
		}
		wg.Wait()
	}
}

// removable marks expired tickets for removal, and returns all marked tickets
// if there is a connection.
func (z *zkSession) removable() (removable []*ticket) {
	now := time.Now()
	z.mu.Lock()
	defer z.mu.Unlock()
	for _, t := range z.tickets {
		if !t.unwanted && now.After(t.expires) {
			t.unwanted, t.expired = true, true
		}
		if t.unwanted && z.connected {
			removable = append(removable, t)
		}
	}
	return removable
}
