package etcdlease

import (
	"context"
	"errors"
	"log/slog"
	"sync"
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
//
// For a user other than root, each write makes etcd check the permission on every key
// that its lease has already. So a lease that has [leaseKeys] is followed by another of
// the same generation, which covers the same calls.
type leasePool struct {
	client clientv3.Lease
	logger *slog.Logger
	ttl    time.Duration // whole seconds
	margin time.Duration // ttl less the Locker's lease

	warn sync.Once

	mu          sync.Mutex
	current     *etcdLease
	keys        int // that may have been put on current
	generations uint64
}

// leaseKeys is the most keys on an etcd lease, unless one transaction puts more there.
const leaseKeys = 32

// An etcdLease is one lease in etcd, as opposed to the Locker's lease on a key.
type etcdLease struct {
	generation generation
	began      time.Time // etcd started the clock of no lease of this generation before then

	// The first call that uses the lease has it granted, so a burst of calls waits for its
	// leases all at once. granting is a channel, so that the wait ends with a context.
	granting chan struct{}
	id       clientv3.LeaseID // set once, under granting
}

func newLeasePool(client clientv3.Lease, settings core.Settings) *leasePool {
	ttl := (settings.Lease + settings.Lease/10 + time.Second - 1).Truncate(time.Second)
	return &leasePool{
		client: client,
		logger: settings.Logger,
		ttl:    ttl,
		margin: ttl - settings.Lease,
	}
}

// use calls fn with an etcd lease that lasts for the Locker's lease from now, and has
// room for that many keys. If somebody has revoked that one, it calls fn again with another.
func (p *leasePool) use(ctx context.Context, keys int, fn func(*etcdLease) error) error {
	start := time.Now()
	l := p.reserve(start, keys, nil)
	if err := p.grant(ctx, l); err != nil {
		return err
	}
	if err := fn(l); !errors.Is(err, rpctypes.ErrLeaseNotFound) {
		return err
	}
	l = p.reserve(start, keys, l)
	if err := p.grant(ctx, l); err != nil {
		return err
	}
	return fn(l)
}

// reserve chooses the lease for a call's keys. It may not have been granted yet.
func (p *leasePool) reserve(start time.Time, keys int, revoked *etcdLease) *etcdLease {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch l := p.current; {
	case l == nil || start.Sub(l.began) > p.margin || revoked != nil && revoked.generation == l.generation:
		p.generations++
		p.current, p.keys = newLease(nthGeneration(p.generations), time.Now()), 0
	case p.keys+keys > leaseKeys:
		p.current, p.keys = newLease(l.generation, l.began), 0
	}
	p.keys += keys
	return p.current
}

func newLease(g generation, began time.Time) *etcdLease {
	return &etcdLease{generation: g, began: began, granting: make(chan struct{}, 1)}
}

// grant has etcd grant l, unless it has.
func (p *leasePool) grant(ctx context.Context, l *etcdLease) error {
	select {
	case l.granting <- struct{}{}:
		defer func() { <-l.granting }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if l.id != clientv3.NoLease {
		return nil
	}
	resp, err := p.client.Grant(ctx, int64(p.ttl/time.Second))
	if err != nil {
		return err
	}
	if ttl := time.Duration(resp.TTL) * time.Second; ttl > p.ttl {
		p.warn.Do(func() {
			p.logger.WarnContext(ctx, "etcdlease: etcd's election timeout lengthens the lease, so a dead process keeps its keys for longer",
				"asked", p.ttl, "granted", ttl)
		})
	}
	l.id = resp.ID
	return nil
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
