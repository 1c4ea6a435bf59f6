package retry

import (
	"sync"
	"sync/atomic"
)

// A shard is one of a store's servers, which fails apart from the others. Most stores
// have one, whose name is empty.
type shard struct {
	name       string
	outage     atomic.Pointer[outage] // nil while it is up
	lastAnswer atomic.Int64           // the client's count of answers at its latest
	checking   atomic.Bool            // a probe is under way beside a call that has stalled

	small, large retryQueue // apart, so that no release waits for a result
	traffic      traffic
}

// shards has every shard that a key has been on. It is safe for concurrent use.
type shards struct {
	unnamed shard
	named   sync.Map // name to *shard
}

func (all *shards) get(name string) *shard {
	if name == "" {
		return &all.unnamed
	}
	s, ok := all.named.Load(name)
	if !ok {
		s, _ = all.named.LoadOrStore(name, &shard{name: name})
	}
	return s.(*shard)
}

func (all *shards) each(yield func(*shard) bool) {
	if yield(&all.unnamed) {
		for _, s := range all.named.Range {
			if !yield(s.(*shard)) {
				return
			}
		}
	}
}

// Shard names the server that has key. Keys of two shards must not share a call, or
// one that is frozen would hold up the other.
func (c *Client) Shard(key string) string {
	if c.Locate == nil {
		return ""
	}
	return c.Locate(key)
}

func (c *Client) shardOf(key string) *shard { return c.shards.get(c.Shard(key)) }
