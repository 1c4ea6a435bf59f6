package main

import (
	"context"
	"sync"
)

// A groupCommit is the yardstick for batches: the least that a service could write
// by hand. One goroutine in each process runs a transaction for all who wait, and the
// row's lock orders the processes. It has no lease, no limits and no way to give up.
type groupCommit struct {
	wanted chan struct{} // holds a signal while the open group has buyers and no transaction

	mu   sync.Mutex
	open *group
}

type group struct {
	buyers []int64
	done   chan struct{}
	sold   int // to the first buyers
	err    error
}

// startGroupCommit takes [ledger.Ledger.Transaction], and serves until ctx ends.
func startGroupCommit(ctx context.Context, transaction func(context.Context, func() []int64) (int, error)) purchase {
	c := &groupCommit{wanted: make(chan struct{}, 1)}
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-c.wanted:
			}
			// Buyers can join until the transaction has the row.
			take := sync.OnceValue(c.take)
			sold, err := transaction(ctx, func() []int64 { return take().buyers })
			g := take()
			g.sold, g.err = sold, err
			close(g.done)
		}
	}()
	return c.buy
}

func (c *groupCommit) take() *group {
	c.mu.Lock()
	defer c.mu.Unlock()
	g := c.open
	c.open = nil
	return g
}

func (c *groupCommit) buy(_ context.Context, buyer int64) error {
	c.mu.Lock()
	if c.open == nil {
		c.open = &group{done: make(chan struct{})}
		c.wanted <- struct{}{}
	}
	g, place := c.open, len(c.open.buyers)
	g.buyers = append(g.buyers, buyer)
	c.mu.Unlock()
	<-g.done
	return answer(place < g.sold, g.err)
}
