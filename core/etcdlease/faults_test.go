package etcdlease_test

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/etcdlease"
	"github.com/tierlock/tierlock/core/internal/testrig/faultsuite"
	"github.com/tierlock/tierlock/core/internal/testrig/testserver"
)

func TestFaults(t *testing.T) {
	t.Parallel()
	faultsuite.Run(t, faultsuite.Harness{
		Lease:   shortLease,
		Without: []faultsuite.Mode{faultsuite.Once},
		Start: func(t *testing.T) faultsuite.Store {
			cluster := startCluster(t, 3)
			return faultsuite.Store{Addrs: addrs(cluster), Faults: []faultsuite.Fault{
				{Name: "loss of the leader", Inject: func() { killLeader(t, cluster).Start() }},
				{Name: "restart of all members", Inject: func() { restart(cluster) }},
			}}
		},
		Connect: func(t *testing.T, link faultsuite.Link) core.Backend {
			return etcdlease.New(connect(t, link.Addrs...))
		},
	})
}

// The lease is long enough for any election, so here nothing may be lost.
func TestLocksOutliveTheLeader(t *testing.T) {
	t.Parallel()
	cluster := startCluster(t, 3)
	c := connect(t, addrs(cluster)...)
	holder, waiter := open(t, c, longLease), open(t, c, longLease)
	held := holder.holds(ticket(1))
	waiter.waits(ticket(1))
	stillHeld := func() {
		t.Helper()
		testserver.Await(t, "a renewal", func(ctx context.Context) error {
			err := holder.Renew(ctx, []core.RenewRequest{held})[0]
			if errors.Is(err, core.ErrLost) {
				t.Fatal("the lock is lost")
			}
			return err
		})
		waiter.waits(ticket(1))
	}

	killLeader(t, cluster)
	stillHeld()
	restart(cluster)
	stillHeld()
	holder.release(ticket(1))
	waiter.isNotified(ticket(1))
	if epoch := waiter.holds(ticket(1)).Epoch; epoch <= held.Epoch {
		t.Errorf("epoch %d came after %d", epoch, held.Epoch)
	}
}

func addrs(cluster []member) (addrs []string) {
	for _, m := range cluster {
		addrs = append(addrs, m.addr)
	}
	return addrs
}

// killLeader returns the member that it killed, when the others serve again.
func killLeader(t *testing.T, cluster []member) member {
	t.Helper()
	leader := -1
	await(t, "a leader", true, func() bool {
		leader = slices.IndexFunc(cluster, func(m member) bool { return m.metric(t, "etcd_server_is_leader") == 1 })
		return leader >= 0
	})
	cluster[leader].Kill()
	for i, m := range cluster {
		if i != leader {
			testserver.Await(t, "a new leader", m.Command.Ready)
		}
	}
	return cluster[leader]
}

func restart(cluster []member) {
	for _, m := range cluster {
		m.Kill()
	}
	for _, m := range cluster {
		m.Launch()
	}
	for _, m := range cluster {
		m.Start()
	}
}
