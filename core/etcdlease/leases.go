package etcdlease

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/tierlock/tierlock/core"
)

// leases hands out a session's etcd leases, none of which is ever kept alive.
//
// Keeping one lease alive would prolong every ticket on it, even one that its
// holder gave up or whose write arrived after its release. A lease for each
// ticket would cost a round trip for each. So an etcd lease is granted for a
// little longer than the Locker's, serves all calls that start within that
// margin, and then runs out. A ticket lives on only by moving to a newer one.
type leases struct {
	client clientv3.Lease
	logger *slog.Logger
	ttl    time.Duration // whole seconds
	margin time.Duration // ttl less the Locker's lease

	turn    chan struct{} // a mutex that a context can give up on
	current *lease
	granted uint64
}

// A lease is one etcd lease.
type lease struct {
	id         clientv3.LeaseID
	generation generation
	asked      time.Time // etcd began to time it after this
}

func newLeases(client clientv3.Lease, settings core.Settings) *leases {
	ttl := (settings.Lease + settings.Lease/10 + time.Second - 1).Truncate(time.Second)
	return &leases{
		client: client,
		logger: settings.Logger,
		ttl:    ttl,
		margin: ttl - settings.Lease,
		turn:   make(chan struct{}, 1),
	}
}

// use calls fn with an etcd lease that lasts for the Locker's lease from now.
// If somebody has revoked that one, it calls fn again with another.
func (ls *leases) use(ctx context.Context, fn func(*lease) error) error {
	start := time.Now()
	l, err := ls.get(ctx, start, nil)
	if err != nil {
		return err
	}
	if err := fn(l); !errors.Is(err, rpctypes.ErrLeaseNotFound) {
		return err
	}
	if l, err = ls.get(ctx, start, l); err != nil {
		return err
	}
	return fn(l)
}

func (ls *leases) get(ctx context.Context, start time.Time, revoked *lease) (*lease, error) {
	select {
	case ls.turn <- struct{}{}:
		defer func() { <-ls.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if l := ls.current; l != nil && l != revoked && start.Sub(l.asked) <= ls.margin {
		return l, nil
	}
	asked := time.Now()
	resp, err := ls.client.Grant(ctx, int64(ls.ttl/time.Second))
	if err != nil {
		return nil, err
	}
	ls.granted++
	if ttl := time.Duration(resp.TTL) * time.Second; ttl > ls.ttl && ls.granted == 1 {
		ls.logger.WarnContext(ctx, "etcdlease: etcd's election timeout lengthens the lease, so a dead process keeps its keys for longer",
			"asked", ls.ttl, "granted", ttl)
	}
	ls.current = &lease{id: resp.ID, generation: nthGeneration(ls.granted), asked: asked}
	return ls.current, nil
}

// put writes a ticket on l.
func (l *lease) put(name, trace string) clientv3.Op {
	return clientv3.OpPut(name, string(l.generation)+trace, clientv3.WithLease(l.id))
}

// adopt moves a ticket to l from an older lease, keeping its create revision.
// It creates none, and a delayed request cannot move one back and so cut it short.
func (l *lease) adopt(name, trace string) clientv3.Op {
	older := clientv3.Compare(clientv3.Value(name), "<", string(l.generation))
	return when(older, l.put(name, trace))
}

// covers reports whether the ticket with this value is on l or a newer lease.
func (l *lease) covers(value []byte) bool {
	return generation(value) >= l.generation
}
