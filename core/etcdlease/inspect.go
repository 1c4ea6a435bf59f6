package etcdlease

import (
	"context"
	"errors"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/tierlock/tierlock/core"
)

var (
	_ core.InstanceSession    = (*session)(nil)
	_ core.PermitQueueSession = (*session)(nil)
)

func (s *session) Queue(ctx context.Context, key string) ([]core.QueuedTicket, error) {
	resp, err := s.kv.Do(ctx, s.readQueue(key))
	if err != nil {
		return nil, s.explain("list a queue", err)
	}
	var tickets []core.QueuedTicket
	for _, kv := range resp.Get().Kvs {
		m, name, _ := strings.Cut(strings.TrimPrefix(string(kv.Key), s.names.queue(key)), "/")
		t := s.queuedTicket(name, traceOf(kv))
		t.Shared = mode(m+"/") == shared
		tickets = append(tickets, t)
	}
	return tickets, nil
}

func (s *session) PermitQueue(ctx context.Context, key string) ([]core.QueuedTicket, error) {
	resp, err := s.kv.Do(ctx, s.names.readSemaphore(key))
	var sem semaphore
	if err == nil {
		sem, err = parseSemaphore(resp.Get().Kvs)
	}
	if err != nil {
		return nil, s.explain("list a semaphore", err)
	}
	tickets := make([]core.QueuedTicket, len(sem))
	for i, t := range sem {
		tickets[i] = s.queuedTicket(strings.TrimPrefix(t.name, s.names.semaphore(key)), t.trace)
		tickets[i].Held, tickets[i].Wanted = t.held, t.wanted
	}
	return tickets, nil
}

// queuedTicket describes the ticket whose name begins SESSION-TICKET.
func (s *session) queuedTicket(name, trace string) core.QueuedTicket {
	owner, _, _ := strings.Cut(name, "-")
	return core.QueuedTicket{Session: owner, Own: owner == s.names.session, Trace: trace}
}

// A nameLease is the etcd lease that has the session's name, and nothing else. Unlike
// those of tickets it is kept alive, which costs etcd no write.
type nameLease struct {
	id      clientv3.LeaseID
	seconds int64
}

func (s *session) SetInstance(ctx context.Context, name string, keep time.Duration) error {
	if err := s.setInstance(ctx, name, int64((keep+time.Second-1)/time.Second)); err != nil {
		return s.explain("store the instance's name", err)
	}
	return nil
}

func (s *session) setInstance(ctx context.Context, name string, seconds int64) error {
	leases := s.leases.client
	if seconds == 0 {
		_, err := s.kv.Delete(ctx, s.names.instances()+s.names.session)
		s.nameLease.Store(nil)
		return err
	}
	if l := s.nameLease.Load(); l != nil && l.seconds == seconds {
		if _, err := leases.KeepAliveOnce(ctx, l.id); !errors.Is(err, rpctypes.ErrLeaseNotFound) {
			return err
		}
	}
	granted, err := leases.Grant(ctx, seconds)
	if err != nil {
		return err
	}
	if _, err := s.kv.Put(ctx, s.names.instances()+s.names.session, name, clientv3.WithLease(granted.ID)); err != nil {
		return err
	}
	s.nameLease.Store(&nameLease{granted.ID, seconds})
	return nil
}

// Instances reads the names of the whole namespace, which takes one request.
func (s *session) Instances(ctx context.Context, _ string, sessions []string) ([]string, error) {
	prefix := s.names.instances()
	resp, err := s.kv.Get(ctx, prefix, clientv3.WithPrefix())
	if err != nil {
		return nil, s.explain("read the names of instances", err)
	}
	found := make(map[string]string, len(resp.Kvs))
	for _, kv := range resp.Kvs {
		found[string(kv.Key[len(prefix):])] = string(kv.Value)
	}
	names := make([]string, len(sessions))
	for i, id := range sessions {
		names[i] = found[id]
	}
	return names, nil
}
