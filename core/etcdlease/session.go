package etcdlease

import (
	"context"
	"errors"
	"fmt"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/tierlock/tierlock/core"
)

// A session judges every ticket by a linearizable look at its queue. A watch
// only says when to look again.
type session struct {
	kv     clientv3.KV
	names  names
	leases *leases
	waits  *waits
}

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
	var st standing
	err := s.leases.use(ctx, func(l *lease) (err error) {
		if s.waits.has(req.Ticket) {
			// A waiter whose lease is fresh needs only a read, which spares
			// the change of holder a second write to disk.
			st, err = s.look(ctx, req.Ticket, m)
			if err != nil || st.ticket != nil && l.covers(st.ticket.Value) {
				return err
			}
		}
		st, _, err = s.enter(ctx, l, req, m)
		return err
	})
	if err == nil && !req.Queue {
		st, err = s.leaveIfBlocked(ctx, st, req.Ticket, m)
	}
	if err != nil {
		return core.AcquireResult{}, fmt.Errorf("etcdlease: acquire: %w", err)
	}
	return s.settle(req.Ticket, m, st), nil
}

// look reads where a ticket stands.
func (s *session) look(ctx context.Context, t core.Ticket, m mode) (standing, error) {
	resp, err := s.kv.Txn(ctx).Then(s.readQueue(t.Key)).Commit()
	if err != nil {
		return standing{}, err
	}
	return s.standingIn(resp, t, m), nil
}

// enter puts a ticket in its queue or prolongs it, in one transaction that
// starts with the operations in first.
func (s *session) enter(ctx context.Context, l *lease, req core.AcquireRequest, m mode, first ...clientv3.Op) (standing, *clientv3.TxnResponse, error) {
	key, name := req.Ticket.Key, s.names.ticket(req.Ticket, m)
	create := []clientv3.Op{l.put(name, req.Trace)}
	if m == exclusive {
		create = append(create, clientv3.OpDelete(s.names.stamp(key)))
	}
	if !req.Queue {
		create = []clientv3.Op{when(created(s.names.rivals(key, m), 0).WithPrefix(), create...)}
	}
	place := clientv3.OpTxn([]clientv3.Cmp{created(name, 0)}, create, []clientv3.Op{l.adopt(name, req.Trace)})
	resp, err := s.waits.commit(ctx, req.Ticket, append(first, place, s.readQueue(key)))
	if err != nil {
		return standing{}, nil, err
	}
	return s.standingIn(resp, req.Ticket, m), resp, nil
}

// leaveIfBlocked removes a ticket that was waiting and will wait no more. The
// removal depends on the blocker, so a delayed one cannot hit a later grant.
func (s *session) leaveIfBlocked(ctx context.Context, st standing, t core.Ticket, m mode) (standing, error) {
	for st.ticket != nil && st.blocker != nil {
		resp, err := s.kv.Txn(ctx).Then(
			when(created(string(st.blocker.Key), st.blocker.CreateRevision), clientv3.OpDelete(string(st.ticket.Key))),
			s.readQueue(t.Key),
		).Commit()
		if err != nil {
			return standing{}, err
		}
		st = s.standingIn(resp, t, m)
	}
	return st, nil
}

// settle watches a ticket's blocker for as long as it has one.
func (s *session) settle(t core.Ticket, m mode, st standing) core.AcquireResult {
	if st.ticket != nil && st.blocker != nil {
		s.waits.follow(t, st)
		return core.AcquireResult{Notifies: true, Trace: st.trace}
	}
	s.waits.forget(t)
	if st.ticket == nil {
		return core.AcquireResult{Trace: st.trace}
	}
	return core.AcquireResult{Granted: true, Epoch: epochOf(st.ticket.CreateRevision, m)}
}

func (s *session) Release(ctx context.Context, req core.ReleaseRequest) error {
	s.waits.forget(req.Ticket)
	resp, err := s.kv.Txn(ctx).Then(s.remove(req.Ticket)...).Commit()
	if err != nil {
		return fmt.Errorf("etcdlease: release: %w", err)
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
		// etcd judges all of a transaction's conditions before it changes
		// anything, so the old ticket would count as the new one's rival.
		err := s.Release(ctx, req.Release)
		lost := errors.Is(err, core.ErrLost)
		if err != nil && !lost {
			return core.YieldResult{}, err
		}
		res, err := s.acquire(ctx, req.Acquire, m)
		return core.YieldResult{Lost: lost, Acquire: res}, err
	}

	s.waits.forget(req.Release.Ticket)
	var res core.YieldResult
	err := s.leases.use(ctx, func(l *lease) error {
		st, resp, err := s.enter(ctx, l, req.Acquire, m, s.remove(req.Release.Ticket)...)
		if err != nil {
			return err
		}
		res = core.YieldResult{Lost: !removed(resp), Acquire: s.settle(req.Acquire.Ticket, m, st)}
		return nil
	})
	if err != nil {
		return res, fmt.Errorf("etcdlease: yield: %w", err)
	}
	return res, nil
}

func (s *session) Close() error {
	s.waits.close()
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

// standingIn reads the answer to a transaction that ended with readQueue.
func (s *session) standingIn(resp *clientv3.TxnResponse, t core.Ticket, m mode) standing {
	queue := resp.Responses[len(resp.Responses)-1].GetResponseRange().GetKvs()
	return locate(queue, resp.Header.Revision, s.names.ticket(t, m), s.names.rivals(t.Key, m))
}

// created holds if name was created at revision or, for 0, does not exist.
func created(name string, revision int64) clientv3.Cmp {
	return clientv3.Compare(clientv3.CreateRevision(name), "=", revision)
}

func when(condition clientv3.Cmp, then ...clientv3.Op) clientv3.Op {
	return clientv3.OpTxn([]clientv3.Cmp{condition}, then, nil)
}
