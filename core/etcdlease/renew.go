package etcdlease

import (
	"context"
	"fmt"
	"sync"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/tierlock/tierlock/core"
)

const (
	// renewBatch keeps a transaction within etcd's default limits of 128
	// operations and 1.5 MiB, even with the longest keys.
	renewBatch = 100
	// renewers is how many batches are in flight, to share etcd's disk writes.
	renewers = 4
)

func (s *session) Renew(ctx context.Context, reqs []core.RenewRequest) []error {
	errs := make([]error, len(reqs))
	inBatches(len(reqs), renewBatch, func(from, to int) { s.renew(ctx, reqs[from:to], errs[from:to]) })
	return errs
}

// inBatches calls send for requests 0 to n-1, up to size at a time, from a few goroutines.
func inBatches(n, size int, send func(from, to int)) {
	var wg sync.WaitGroup
	for first := 0; first < min(n, renewers*size); first += size {
		wg.Go(func() {
			for i := first; i < n; i += renewers * size {
				send(i, min(i+size, n))
			}
		})
	}
	wg.Wait()
}

// renew moves the tickets of one batch to the current lease, and fills in errs.
func (s *session) renew(ctx context.Context, reqs []core.RenewRequest, errs []error) {
	var resp *clientv3.TxnResponse
	err := s.leases.use(ctx, func(l *etcdLease) (err error) {
		ops := make([]clientv3.Op, len(reqs))
		for i, req := range reqs {
			revision, m := splitEpoch(req.Epoch)
			name := s.names.ticket(req.Ticket, m)
			// Revision 0 would match a ticket that is gone. No ticket has 1.
			ops[i] = when(createdAt(name, max(revision, 1)), l.moveTicket(name, req.Trace))
		}
		resp, err = s.kv.Txn(ctx).Then(ops...).Commit()
		return err
	})
	for i := range errs {
		if err != nil {
			errs[i] = fmt.Errorf("etcdlease: renew: %w", err)
		} else if !resp.Responses[i].GetResponseTxn().GetSucceeded() {
			errs[i] = core.ErrLost
		}
	}
}
