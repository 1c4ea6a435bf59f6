package etcdlease

import (
	"context"
	"fmt"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/tierlock/tierlock/core"
)

// permitBatch is as renewBatch. A request takes two operations, and names its key ten times.
const permitBatch = 32

var _ core.PermitSession = (*session)(nil)

func (s *session) SetPermits(ctx context.Context, reqs []core.PermitRequest) []core.PermitResult {
	results := make([]core.PermitResult, len(reqs))
	inBatches(len(reqs), permitBatch,
		func(from, to int) error { return s.setPermits(ctx, reqs[from:to], results[from:to]) },
		func(i int, err error) { results[i] = core.PermitResult{Err: s.explain("set permits", err)} })
	return results
}

// setPermits carries out one batch, and fills in results.
func (s *session) setPermits(ctx context.Context, reqs []core.PermitRequest, results []core.PermitResult) error {
	if len(reqs) == 1 && removes(reqs[0]) { // needs no lease
		return s.writePermits(ctx, nil, reqs, results)
	}
	return s.leases.use(ctx, len(reqs), func(l *etcdLease) error {
		// As for a lock, a waiter whose ticket is up to date needs only a read.
		if req := reqs[0]; len(reqs) == 1 && s.notifier.watchesPermits(req) {
			resp, err := s.kv.Txn(ctx).Then(s.names.readSemaphore(req.Ticket.Key)).Commit()
			if err != nil {
				return err
			}
			if sem, err := parseSemaphore(resp.Responses[0].GetResponseRange().GetKvs()); err == nil && s.isStored(sem, req, l) {
				results[0] = s.countPermits(req, sem, resp.Header.Revision)
				return nil
			}
		}
		return s.writePermits(ctx, l, reqs, results)
	})
}

func removes(req core.PermitRequest) bool { return req.Held+req.Wanted == 0 }

// isStored reports whether sem has a ticket as req would store it, on l or a newer lease.
func (s *session) isStored(sem semaphore, req core.PermitRequest, l *etcdLease) bool {
	i := sem.find(s.names.permitTurn(req))
	return i >= 0 && sem[i].generation >= l.generation &&
		sem[i].held == req.Held && sem[i].wanted == req.Wanted && sem[i].limit == req.Limit
}

// writePermits stores tickets, and reads the queues of those that want permits, in one transaction.
func (s *session) writePermits(ctx context.Context, l *etcdLease, reqs []core.PermitRequest, results []core.PermitResult) error {
	var ops []clientv3.Op
	var late []core.Notice
	for _, req := range reqs {
		if ops = append(ops, s.storePermits(l, req)); req.Wanted > 0 {
			ops = append(ops, s.names.readSemaphore(req.Ticket.Key))
		} else {
			s.notifier.unwatchPermits(req.Ticket)
		}
		if req.Held == 0 && req.Wanted > 0 {
			late = append(late, core.Notice{Ticket: req.Ticket, Permits: true})
		}
	}
	resp, err := s.notifier.commit(ctx, ops, late...)
	if err != nil {
		return err
	}
	answers := resp.Responses
	for i, req := range reqs {
		results[i] = core.PermitResult{}
		if req.Wanted == 0 {
			if !foundPermits(answers[0]) {
				results[i].Err = core.ErrLost
			}
			answers = answers[1:]
			continue
		}
		if sem, err := parseSemaphore(answers[1].GetResponseRange().GetKvs()); err != nil {
			results[i].Err = fmt.Errorf("etcdlease: set permits: %w", err)
		} else {
			results[i] = s.countPermits(req, sem, resp.Header.Revision)
		}
		answers = answers[2:]
	}
	return nil
}

// storePermits replaces a ticket unless a later request has, so that a delayed one
// changes neither its counts nor its lease. A comparison of values fails if there are none.
func (s *session) storePermits(l *etcdLease, req core.PermitRequest) clientv3.Op {
	ticket, turn := s.names.permitTicket(req.Ticket), s.names.permitTurn(req)
	if removes(req) {
		return clientv3.OpDelete(ticket, clientv3.WithPrefix())
	}
	put := clientv3.OpPut(turn, permitValue(req, l.generation), clientv3.WithLease(l.id))
	var create []clientv3.Op
	if req.Held == 0 {
		create = append(create, put)
	}
	older := clientv3.Compare(clientv3.Value(ticket), "<", permitAge(req, l.generation)).WithPrefix()
	return clientv3.OpTxn([]clientv3.Cmp{older},
		[]clientv3.Op{clientv3.OpDelete(ticket, clientv3.WithRange(turn)), put},
		[]clientv3.Op{when(createdAt(ticket, 0).WithPrefix(), create...)})
}

// foundPermits reports whether the operation from storePermits found its ticket.
func foundPermits(answer *etcdserverpb.ResponseOp) bool {
	txn := answer.GetResponseTxn()
	if txn == nil {
		return answer.GetResponseDeleteRange().GetDeleted() > 0
	}
	return txn.Succeeded || !txn.Responses[0].GetResponseTxn().GetSucceeded()
}

func (n names) readSemaphore(key string) clientv3.Op {
	return clientv3.OpGet(n.semaphore(key), clientv3.WithPrefix(),
		clientv3.WithSort(clientv3.SortByCreateRevision, clientv3.SortAscend))
}

// countPermits answers a request that wants permits from its queue at a revision. It
// watches the queue for as long as the ticket lacks room for some of them.
func (s *session) countPermits(req core.PermitRequest, sem semaphore, revision int64) core.PermitResult {
	i := sem.find(s.names.permitTicket(req.Ticket))
	if i < 0 {
		s.notifier.unwatchPermits(req.Ticket)
		return core.PermitResult{Err: core.ErrLost}
	}
	result := sem.count(i)
	if result.Notifies = sem.room(i) < sem[i].wanted; result.Notifies {
		s.notifier.watchPermits(s.names, req, revision)
	} else {
		s.notifier.unwatchPermits(req.Ticket)
	}
	return result
}
