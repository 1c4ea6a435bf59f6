package zklease

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/tierlock/tierlock/core"
)

const (
	// maxBatch bounds the bytes of a transaction. A server drops the connection
	// at its jute.maxbuffer, which is 1 MiB by default.
	maxBatch = 256 << 10
	// checkSize is what one check adds to a transaction, besides its path.
	checkSize = 17
)

// A renewal is a request for a grant that the link knows.
type renewal struct {
	index  int // among the requests
	ticket *ticket
	node   node
}

// renew checks that the nodes are still there, a few thousand to a transaction.
// The same write proves that the session has a lease left.
func (l *link) renew(ctx context.Context, reqs []core.RenewRequest) []error {
	until := time.Now().Add(l.Lease)
	errs := repeat(core.ErrLost, len(reqs))
	var todo []renewal
	l.mu.Lock()
	for i, req := range reqs {
		if t := l.tickets[req.Ticket]; t != nil && !t.doomed && t.granted && t.node.epoch == req.Epoch {
			todo = append(todo, renewal{i, t, t.node})
		}
	}
	l.mu.Unlock()

	for len(todo) > 0 {
		batch := firstBatch(todo)
		present, err := detach(ctx, l, func() (present int, err error) {
			err = l.try(ctx, until, func() (err error) {
				present, err = l.countPresent(batch)
				return err
			})
			return present, err
		}, nil)
		if err != nil {
			err = wrap(err)
			for _, r := range todo {
				errs[r.index] = err
			}
			break
		}
		l.mu.Lock()
		for _, r := range batch[:present] {
			// The sweep dooms a ticket under mu before it deletes the node,
			// so it either sees the new time or has been seen here.
			if !r.ticket.doomed && r.ticket.node == r.node {
				r.ticket.prolongLocked(until)
				errs[r.index] = nil
			}
		}
		l.mu.Unlock()
		todo = todo[min(present+1, len(batch)):]
	}
	return errs
}

func firstBatch(todo []renewal) []renewal {
	size := 0
	for i, r := range todo {
		if size += checkSize + len(r.node.path); size > maxBatch && i > 0 {
			return todo[:i]
		}
	}
	return todo
}

// countPresent returns how many nodes of batch come before the first that is
// missing, where a transaction stops. Only somebody who deletes a node by hand
// makes one miss.
func (l *link) countPresent(batch []renewal) (int, error) {
	checks := make([]any, len(batch)) // as Multi wants them
	for i, r := range batch {
		checks[i] = &zk.CheckVersionRequest{Path: r.node.path, Version: anyVersion}
	}
	results, err := l.conn.Multi(checks...)
	if i := slices.IndexFunc(results, func(r zk.MultiResponse) bool { return errors.Is(r.Error, zk.ErrNoNode) }); i >= 0 {
		return i, nil
	}
	return len(batch), err
}

func repeat(err error, n int) []error { return slices.Repeat([]error{err}, n) }
