package zklease

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/tierlock/tierlock/core"
)

// A claim is one call of Acquire or AcquireShared.
type claim struct {
	core.AcquireRequest
	shared bool
	start  time.Time
}

// A ticket is a link's record of a node that exists or may come to. It stays
// until the node is surely gone, since the servers would keep that for as long
// as the session lives.
type ticket struct {
	id     core.Ticket
	shared bool
	queue  string // the path of the key's node

	// turn is held while talking to the servers about the ticket, also by a
	// call that has been given up on, so that no delete overtakes a create.
	turn     chan struct{}
	creating bool      // a create was sent, and its outcome is not known
	deleting bool      // likewise a delete
	alone    bool      // the queue had no other ticket when last seen
	proven   time.Time // the start of the latest call that made its write
	trace    string    // of the ticket that this one last waited for
	gone     bool      // removed from the link
	missing  bool      // its node was gone before it was deleted

	// Written under turn and link.mu, so read under either.
	node    node
	granted bool

	// Guarded by link.mu.
	expires time.Time
	doomed  bool // released or lapsed: it can only be removed
	lapsed  bool
	watch   *watch
}

// A node is a ticket's place in ZooKeeper. The zero node is none.
type node struct {
	place
	path string
	// epoch is the transaction that created it. Unlike the sequence number,
	// that still rises after the key's node has been removed.
	epoch int64
}

// find returns a ticket, or nil.
func (l *link) find(id core.Ticket) *ticket {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.tickets[id]
}

// enter finds or adds a claim's ticket and, unless it is doomed, prolongs it.
func (l *link) enter(c claim) (t *ticket, doomed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	t = l.tickets[c.Ticket]
	if t == nil {
		t = &ticket{id: c.Ticket, shared: c.shared, queue: queuePath(l.base, c.Ticket.Key), turn: make(chan struct{}, 1)}
		l.tickets[c.Ticket] = t
	}
	t.prolongLocked(c.start.Add(l.Lease))
	return t, t.doomed
}

func (t *ticket) prolongLocked(until time.Time) {
	if until.After(t.expires) {
		t.expires = until
	}
}

func (l *link) setNode(t *ticket, n node, granted bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	t.node, t.granted = n, granted
}

// doom leaves t to the sweep, should the caller fail to remove it.
func (l *link) doom(t *ticket) {
	l.mu.Lock()
	defer l.mu.Unlock()
	t.doomed = true
}

// forget drops a ticket that has no node.
func (l *link) forget(t *ticket) {
	t.gone = true
	l.mu.Lock()
	defer l.mu.Unlock()
	t.doomed = true
	t.unwatchLocked()
	delete(l.tickets, t.id)
}

// inTurn runs op by way of try, with a slot and t's turn.
func (l *link) inTurn(ctx context.Context, t *ticket, until time.Time, op func() error) error {
	if err := l.take(ctx, l.slots); err != nil {
		return err
	}
	defer func() { <-l.slots }()
	if err := l.take(ctx, t.turn); err != nil {
		return err
	}
	defer func() { <-t.turn }()
	return l.try(ctx, until, op)
}

// acquire returns [core.ErrLost] if the ticket or the link is gone, and the
// claim should be made again.
func (l *link) acquire(ctx context.Context, c claim) (core.AcquireResult, error) {
	t, doomed := l.enter(c)
	if doomed {
		if err := l.release(ctx, t); err != nil {
			return core.AcquireResult{}, err
		}
		return core.AcquireResult{}, core.ErrLost
	}
	return detach(ctx, l, func() (res core.AcquireResult, err error) {
		err = l.inTurn(ctx, t, c.start.Add(l.Lease), func() (err error) {
			res, err = l.stand(ctx, t, c)
			return err
		})
		return res, err
	}, func() { l.remind(t) })
}

// remind tells the Locker of a ticket that it may think never came to be.
func (l *link) remind(t *ticket) {
	l.mu.Lock()
	wanted := !t.doomed && t.node.path != ""
	l.mu.Unlock()
	if wanted {
		l.Notify(core.Notice{Ticket: t.id})
	}
}

// release removes t, which may be nil.
func (l *link) release(ctx context.Context, t *ticket) error {
	if t == nil {
		return core.ErrLost
	}
	l.mu.Lock()
	t.doomed = true
	lapsed := t.lapsed
	l.mu.Unlock()
	missing, err := detach(ctx, l, func() (missing bool, err error) {
		err = l.inTurn(ctx, t, time.Time{}, func() error {
			err := l.remove(t)
			missing = t.missing
			return err
		})
		return missing, err
	}, nil)
	if err == nil && (lapsed || missing) {
		return core.ErrLost
	}
	return err
}

// trade tries to replace old by the claim's ticket in one write. Whatever comes
// of that, release and acquire can carry on from it.
func (l *link) trade(ctx context.Context, old *ticket, c claim) bool {
	t, doomed := l.enter(c)
	if doomed || t == old {
		return false
	}
	traded, _ := detach(ctx, l, func() (traded bool, err error) {
		err = l.inTurn(ctx, t, c.start.Add(l.Lease), func() error {
			if err := l.take(ctx, old.turn); err != nil {
				return err
			}
			defer func() { <-old.turn }()
			if old.gone || old.deleting || old.node.path == "" || t.gone || t.creating || t.node.path != "" {
				return nil
			}
			err := l.join(t, c, old)
			traded = old.gone
			return err
		})
		return traded, err
	}, func() { l.remind(t) })
	return traded
}

// sweep removes the tickets whose lease has run out, or whose release failed.
func (l *link) sweep() {
	const workers = maxCalls / 4
	ticker := time.NewTicker(l.beat)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-l.ctx.Done():
			return
		}
		due := l.due()
		var wg sync.WaitGroup
		for first := range min(workers, len(due)) {
			wg.Go(func() {
				for i := first; i < len(due); i += workers {
					err := l.inTurn(l.ctx, due[i], time.Time{}, func() error { return l.remove(due[i]) })
					if errors.Is(err, errors.ErrUnsupported) {
						l.end(err) // The node can now go only with its session.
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

// due dooms the tickets that have lapsed, and returns all that can be removed.
func (l *link) due() (due []*ticket) {
	now := time.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, t := range l.tickets {
		if !t.doomed && now.After(t.expires) {
			t.doomed, t.lapsed = true, true
		}
		if t.doomed && l.connected {
			due = append(due, t)
		}
	}
	return due
}
