package etcdlease

import (
	"context"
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
	inBatches(len(reqs), renewBatch,
		func(from, to int) error { return s.renew(ctx, reqs[from:to], errs[from:to]) },
		func(i int, err error) { errs[i] = s.explain("renew", err) })
	return errs
}

// inBatches calls send for requests 0 to n-1, up to size at a time, from a few goroutines.
// It calls failed for each request of a batch that failed, after trying that in halves if
// its size or one of its keys may be the cause.
func inBatches(n, size int, send func(from, to int) error, failed func(int, error)) {
	var try func(from, to int)
	try = func(from, to int) {
		switch err := send(from, to); {
		case err == nil:
		case to-from > 1 && partMayWork(err):
			try(from, (from+to)/2)
			try((from+to)/2, to)
		default:
			for i := from; i < to; i++ {
				failed(i, err)
			}
		}
	}
	var wg sync.WaitGroup
	for first := 0; first < min(n, renewers*size); first += size {
		wg.Go(func() {
			for i := first; i < n; i += renewers * size {
				try(i, min(i+size, n))
			}
		})
	}
	wg.Wait()
}

// renew moves the tickets of one batch to the current lease, and marks in errs those that are lost.
func (s *session) renew(ctx context.Context, reqs []core.RenewRequest, errs []error) error {
	var resp *clientv3.TxnResponse
	err := s.leases.use(ctx, len(reqs), func(l *etcdLease) (err error) {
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
	if err != nil {
		return err
	}
	for i := range errs {
		if !resp.Responses[i].GetResponseTxn().GetSucceeded() {
			errs[i] = core.ErrLost
		}
	}
	return nil
}
