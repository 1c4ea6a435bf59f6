package redislease

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

// A shardMap remembers which master of a cluster has each bucket. The client's own
// map can't serve in its place, because a look at that may wait for the network.
type shardMap struct {
	slots   *slotLoader
	names   names
	masters [buckets]atomic.Pointer[redis.Client]
}

// name returns the address of the bucket's master, or "" if that isn't known.
func (m *shardMap) name(bucket uint8) string {
	if master := m.masters[bucket].Load(); master != nil {
		return master.Options().Addr
	}
	return ""
}

// lookUp asks the client for the master of o's key. If that is news, the client has
// another map of slots, and every bucket is looked up.
func (m *shardMap) lookUp(ctx context.Context, o *op) (*redis.Client, error) {
	cluster, err := m.slots.await(ctx)
	if refusalOf(err) == refusedCommand {
		return nil, unsupported(err, "a cluster's client needs a server in cluster mode that allows CLUSTER SHARDS or CLUSTER SLOTS")
	} else if err != nil {
		return nil, err
	}
	master, err := cluster.MasterForKey(ctx, o.key)
	known := m.masters[o.bucket].Load()
	switch {
	case err == nil && master == known:
		return master, nil
	case err != nil && (known != nil || !masterFailed(err)):
		return nil, err
	}
	for bucket := range buckets {
		if master, err := cluster.MasterForKey(ctx, m.names.bucketCounter(uint8(bucket))); err == nil {
			m.masters[bucket].Store(master)
		}
	}
	return master, err
}

// masterFailed reports whether err says that the client has a map of slots, in which
// the key's master has failed and has no successor.
func masterFailed(err error) bool { return errors.Is(err, redis.ErrClusterTopologyUnhealthy) }
