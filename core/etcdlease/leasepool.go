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

// A leasePool hands out a session's etcd leases, none of which is ever kept alive.
//
// Keeping one lease alive would prolong every ticket on it, even one that its
// holder gave up or whose write arrived after its release. A lease for each
// ticket would cost a round trip for each. So an etcd lease is granted for a
// little longer than the Locker's, serves all calls that start within that
// margin, and then runs out. A ticket lives on only by moving to a newer one.
type leasePool struct {
	client clientv3.Lease
	logger *slog.Logger
	ttl    time.Duration // whole seconds
	margin time.Duration // ttl less the Locker's lease

	mutex   chan struct{} // guards the fields below; a channel, so that waiting ends with a context
	current *etcdLease
	granted uint64
}

// An etcdLease is one lease in etcd, as opposed to the Locker's lease on a key.
type etcdLease struct {
	id         clientv3.LeaseID
	generation generation
	requested  time.Time // etcd started the lease's clock no earlier than this
}

func newLeasePool(client clientv3.Lease, settings core.Settings) *leasePool {
	ttl := (settings.Lease + settings.Lease/10 + time.Second - 1).Truncate(time.Second)
	return &leasePool{
		client: client,
		logger: settings.Logger,
		ttl:    ttl,
		margin: ttl - settings.Lease,
		mutex:  make(chan struct{}, 1),
	}
}

// use calls fn with an etcd lease that lasts for the Locker's lease from now.
// If somebody has revoked that one, it calls fn again with another.
func (p *leasePool) use(ctx context.Context, fn func(*etcdLease) error) error {
	start := time.Now()
	l, err := p.get(ctx, start, nil)
	if err != nil {
		return err
	}
	if err := fn(l); !errors.Is(err, rpctypes.ErrLeaseNotFound) {
		return err
	}
	if l, err = p.get(ctx, start, l); err != nil {
		return err
	}
	return fn(l)
}

func (p *leasePool) get(ctx context.Context, start time.Time, revoked *etcdLease) (*etcdLease, error) {
	select {
	case p.mutex <- struct{}{}:
		defer func() { <-p.mutex }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if l := p.current; l != nil && l != revoked && start.Sub(l.requested) <= p.margin {
		return l, nil
	}
	requested := time.Now()
	resp, err := p.client.Grant(ctx, int64(p.ttl/time.Second))
	if err != nil {
		return nil, err
	}
	p.granted++
	if ttl := time.Duration(resp.TTL) * time.Second; ttl > p.ttl && p.granted == 1 {
		p.logger.WarnContext(ctx, "etcdlease: etcd's election timeout lengthens the lease, so a dead process keeps its keys for longer",
			"asked", p.ttl, "granted", ttl)
	}
	p.current = &etcdLease{id: resp.ID, generation: nthGeneration(p.granted), requested: requested}
	return p.current, nil
}

// put writes a ticket on l.
func (l *etcdLease) put(name, trace string) clientv3.Op {
	return clientv3.OpPut(name, string(l.generation)+trace, clientv3.WithLease(l.id))
}

// moveTicket moves a ticket to l from an older lease, keeping its create revision.
// It never creates a ticket. It compares generations, so that a delayed request
// cannot move a ticket back to a lease that ends sooner.
func (l *etcdLease) moveTicket(name, trace string) clientv3.Op {
	older := clientv3.Compare(clientv3.Value(name), "<", string(l.generation))
	return when(older, l.put(name, trace))
}

// covers reports whether the ticket with this value is on l or a newer lease.
func (l *etcdLease) covers(value []byte) bool {
	return generation(value) >= l.generation
}
