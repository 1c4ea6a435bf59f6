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
	var wg sync.WaitGroup
	for first := 0; first < min(len(reqs), renewers*renewBatch); first += renewBatch {
		wg.Go(func() {
			for i := first; i < len(reqs); i += renewers * renewBatch {
				end := min(i+renewBatch, len(reqs))
				s.renew(ctx, reqs[i:end], errs[i:end])
			}
		})
	}
	wg.Wait()
	return errs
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
