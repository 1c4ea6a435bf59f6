package etcdlease

import (
	"context"
	"errors"
	"sync/atomic"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/tierlock/tierlock/core"
)

// A session decides whether a ticket is granted only by a linearizable read of its
// queue. A watch only says when to read again.
type session struct {
	kv        clientv3.KV
	names     names
	leases    *leasePool
	notifier  *notifier
	nameLease atomic.Pointer[nameLease]
	acquires  chan struct{} // one element for each in flight
}

// maxAcquires keeps most of a burst of calls in this process. There it holds up no renewal,
// and a call whose time runs out has cost etcd nothing.
const maxAcquires = 256

var (
	_ core.SharedSession = (*session)(nil)
	_ core.YieldSession  = (*session)(nil)
	_ core.StampSession  = (*session)(nil)
)

func (s *session) Acquire(ctx context.Context, req core.AcquireRequest) (core.AcquireResult, error) {
	return s.acquire(ctx, req, exclusive)
}

func (s *session) AcquireShared(ctx context.Context, req core.AcquireRequest) (core.AcquireResult, error) {
	return s.acquire(ctx, req, shared)
}

func (s *session) acquire(ctx context.Context, req core.AcquireRequest, m mode) (core.AcquireResult, error) {
	select {
	case s.acquires <- struct{}{}:
		defer func() { <-s.acquires }()
	case <-ctx.Done():
		return core.AcquireResult{}, s.explain("acquire", ctx.Err())
	}
	var pos position
	err := s.leases.use(ctx, 1, func(l *etcdLease) (err error) {
		if s.notifier.isWaiting(req.Ticket) {
			// A waiter whose lease is fresh needs only a read, so a change
			// of holder costs one write to disk instead of two.
			pos, err = s.readPosition(ctx, req.Ticket, m)
			if err != nil || pos.ticket != nil && l.covers(pos.ticket.Value) {
				return err
			}
		}
		pos, _, err = s.enqueue(ctx, l, req, m)
		return err
	})
	if err == nil && !req.Queue {
		pos, err = s.removeIfBlocked(ctx, pos, req.Ticket, m)
	}
	if err != nil {
		return core.AcquireResult{}, s.explain("acquire", err)
	}
	return s.finishAcquire(req.Ticket, m, pos), nil
}

// readPosition reads a ticket's position in its queue.
func (s *session) readPosition(ctx context.Context, t core.Ticket, m mode) (position, error) {
	resp, err := s.kv.Txn(ctx).Then(s.readQueue(t.Key)).Commit()
	if err != nil {
		return position{}, err
	}
	return s.positionIn(resp, t, m), nil
}

// enqueue puts a ticket in its queue or prolongs it, in one transaction that
// starts with the operations in first.
func (s *session) enqueue(ctx context.Context, l *etcdLease, req core.AcquireRequest, m mode, first ...clientv3.Op) (position, *clientv3.TxnResponse, error) {
	key, name := req.Ticket.Key, s.names.ticket(req.Ticket, m)
	create := []clientv3.Op{l.put(name, req.Trace)}
	if m == exclusive {
		create = append(create, clientv3.OpDelete(s.names.stamp(key)))
	}
	if !req.Queue {
		create = []clientv3.Op{when(createdAt(s.names.conflicting(key, m), 0).WithPrefix(), create...)}
	}
	createOrMove := clientv3.OpTxn([]clientv3.Cmp{createdAt(name, 0)}, create, []clientv3.Op{l.moveTicket(name, req.Trace)})
	resp, err := s.notifier.commit(ctx, append(first, createOrMove, s.readQueue(key)), core.Notice{Ticket: req.Ticket})
	if err != nil {
		return position{}, nil, err
	}
	return s.positionIn(resp, req.Ticket, m), resp, nil
}

// removeIfBlocked removes a ticket that was waiting and will wait no more. The
// removal depends on the blocker, so a delayed one cannot hit a later grant.
func (s *session) removeIfBlocked(ctx context.Context, pos position, t core.Ticket, m mode) (position, error) {
	for pos.ticket != nil && pos.blocker != nil {
		resp, err := s.kv.Txn(ctx).Then(
			when(createdAt(string(pos.blocker.Key), pos.blocker.CreateRevision), clientv3.OpDelete(string(pos.ticket.Key))),
			s.readQueue(t.Key),
		).Commit()
		if err != nil {
			return position{}, err
		}
		pos = s.positionIn(resp, t, m)
	}
	return pos, nil
}

// finishAcquire turns a position into the result of an acquire. It watches the
// blocker of a waiting ticket, and stops watching for any other.
func (s *session) finishAcquire(t core.Ticket, m mode, pos position) core.AcquireResult {
	if pos.ticket != nil && pos.blocker != nil {
		s.notifier.watchBlocker(t, pos)
		return core.AcquireResult{Notifies: true, Ahead: pos.ahead, Trace: pos.trace}
	}
	s.notifier.unwatch(t)
	if pos.ticket == nil {
		return core.AcquireResult{Trace: pos.trace}
	}
	return core.AcquireResult{Granted: true, Epoch: epochOf(pos.ticket.CreateRevision, m)}
}

func (s *session) Release(ctx context.Context, req core.ReleaseRequest) error {
	s.notifier.unwatch(req.Ticket)
	resp, err := s.kv.Txn(ctx).Then(s.remove(req.Ticket)...).Commit()
	if err != nil {
		return s.explain("release", err)
	}
	if !removed(resp) {
		return core.ErrLost
	}
	return nil
}

func (s *session) Yield(ctx context.Context, req core.YieldRequest) (core.YieldResult, error) {
	m := exclusive
	if req.Shared {
		m = shared
	}
	if !req.Acquire.Queue {
		// etcd evaluates all of a transaction's conditions before it changes
		// anything, so the old ticket would count as conflicting with the new one.
		err := s.Release(ctx, req.Release)
		lost := errors.Is(err, core.ErrLost)
		if err != nil && !lost {
			return core.YieldResult{}, err
		}
		res, err := s.acquire(ctx, req.Acquire, m)
		return core.YieldResult{Lost: lost, Acquire: res}, err
	}

	s.notifier.unwatch(req.Release.Ticket)
	var res core.YieldResult
	err := s.leases.use(ctx, 1, func(l *etcdLease) error {
		pos, resp, err := s.enqueue(ctx, l, req.Acquire, m, s.remove(req.Release.Ticket)...)
		if err != nil {
			return err
		}
		res = core.YieldResult{Lost: !removed(resp), Acquire: s.finishAcquire(req.Acquire.Ticket, m, pos)}
		return nil
	})
	if err != nil {
		return res, s.explain("yield", err)
	}
	return res, nil
}

func (s *session) Close() error {
	s.notifier.close()
	return nil
}

// remove deletes a ticket of either mode.
func (s *session) remove(t core.Ticket) []clientv3.Op {
	return []clientv3.Op{clientv3.OpDelete(s.names.ticket(t, exclusive)), clientv3.OpDelete(s.names.ticket(t, shared))}
}

// removed reports whether a transaction that began with remove found the ticket.
func removed(resp *clientv3.TxnResponse) bool {
	deleted := func(op *etcdserverpb.ResponseOp) bool { return op.GetResponseDeleteRange().GetDeleted() > 0 }
	return deleted(resp.Responses[0]) || deleted(resp.Responses[1])
}

func (s *session) readQueue(key string) clientv3.Op {
	return clientv3.OpGet(s.names.queue(key), clientv3.WithPrefix(),
		clientv3.WithSort(clientv3.SortByCreateRevision, clientv3.SortAscend))
}

// positionIn reads the answer to a transaction that ended with readQueue.
func (s *session) positionIn(resp *clientv3.TxnResponse, t core.Ticket, m mode) position {
	queue := resp.Responses[len(resp.Responses)-1].GetResponseRange().GetKvs()
	return locate(queue, resp.Header.Revision, s.names.ticket(t, m), s.names.conflicting(t.Key, m))
}

// createdAt is true if name was created at revision or, for 0, does not exist.
func createdAt(name string, revision int64) clientv3.Cmp {
	return clientv3.Compare(clientv3.CreateRevision(name), "=", revision)
}

func when(condition clientv3.Cmp, then ...clientv3.Op) clientv3.Op {
	return clientv3.OpTxn([]clientv3.Cmp{condition}, then, nil)
}
