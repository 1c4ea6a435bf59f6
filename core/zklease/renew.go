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

// A renewal is a request for a grant that the zkSession knows.
type renewal struct {
	index  int // among the requests
	ticket *ticket
	node   node
}

// renew checks that the nodes are still there, a few thousand to a transaction.
// The same write proves that the session has a lease left.
func (z *zkSession) renew(ctx context.Context, reqs []core.RenewRequest) []error {
	until := time.Now().Add(z.Lease)
	errs := repeat(core.ErrLost, len(reqs))
	var todo []renewal
	z.mu.Lock()
	for i, req := range reqs {
		if t := z.tickets[req.Ticket]; t != nil && !t.unwanted && t.granted && t.node.epoch == req.Epoch {
			todo = append(todo, renewal{i, t, t.node})
		}
	}
	z.mu.Unlock()

	for len(todo) > 0 {
		batch := firstBatch(todo)
		checked, err := runCancellable(ctx, z, func() (checked checkResult, err error) {
			err = z.retry(ctx, until, func() (err error) {
				checked, err = z.checkNodes(batch)
				return err
			})
			return checked, err
		}, nil)
		if err != nil {
			err = wrap(err)
			for _, r := range todo {
				errs[r.index] = err
			}
			break
		}
		present := checked.present
		if checked.refused != nil {
			errs[batch[present].index] = wrap(checked.refused)
		}
		z.mu.Lock()
		for _, r := range batch[:present] {
			// The sweep marks a ticket under mu before it deletes the node. So
			// either it sees the new expiry, or its mark is visible here.
			if !r.ticket.unwanted && r.ticket.node == r.node {
				r.ticket.prolongLocked(until)
				errs[r.index] = nil
			}
		}
		z.mu.Unlock()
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

// A checkResult says how far a transaction of checks got. It stops at the first node that
// is missing or may not be read, which happens only if somebody has changed it by hand.
type checkResult struct {
	present int   // nodes before that one
	refused error // why it may not be read
}

func (z *zkSession) checkNodes(batch []renewal) (checkResult, error) {
	checks := make([]any, len(batch)) // as Multi wants them
	for i, r := range batch {
		checks[i] = &zk.CheckVersionRequest{Path: r.node.path, Version: anyVersion}
	}
	results, err := z.conn.Multi(checks...)
	for i, r := range results {
		switch {
		case errors.Is(r.Error, zk.ErrNoNode):
			return checkResult{present: i}, nil
		case errors.Is(r.Error, zk.ErrNoAuth):
			return checkResult{i, z.explain(r.Error)}, nil
		}
	}
	return checkResult{present: len(batch)}, err
}

func repeat(err error, n int) []error { return slices.Repeat([]error{err}, n) }
