package redislease

import (
	"context"
	"fmt"
	"strconv"
	"testing"

	"github.com/tierlock/tierlock/core/internal/testrig/testredis"
	"github.com/tierlock/tierlock/core/internal/testrig/testserver"
)

func TestOneCallNamesEveryShard(t *testing.T) {
	t.Parallel()
	cluster := testredis.StartReplicatedCluster(t, testredis.Config{})
	p := newPeer(t, cluster.Client())
	owner := func(key string) int { return cluster.Owner(cluster.Slot(p.lockKey(key))) }
	callAndCompare := func(ctx context.Context) error {
		_, _ = p.Validate(ctx, "k", 1) // fails until the client has the new master
		for i := range 100 {
			key := strconv.Itoa(i)
			if got, want := (clusterSession{p.session}).Shard(key), cluster.Masters[owner(key)].Addr; got != want {
				return fmt.Errorf("%q is on %q, want %q", key, got, want)
			}
		}
		return nil
	}
	check(t, callAndCompare(t.Context()))
	cluster.Failover(owner("k"))
	testserver.Await(t, "the new name", callAndCompare)
}
