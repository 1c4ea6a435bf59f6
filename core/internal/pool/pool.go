// Package pool keeps values that are worth having and safe to lose, in Ristretto.
package pool

import (
	"math/bits"
	"sync"
	"time"

	"github.com/dgraph-io/ristretto/v2"
)

// Ristretto stores only a hash of each key, so the key goes with the value.
type item[V any] struct {
	key     string
	value   V
	expires time.Time
}

// A Pool is a bounded cache. Any value may be refused or evicted at any time.
// A closed Pool is empty.
type Pool[V any] struct {
	mu    sync.RWMutex // Ristretto panics if Close overlaps another call
	cache *ristretto.Cache[string, *item[V]]
}

// New returns a pool of about the given number of values, whose costs add up to
// at most maxCost.
func New[V any](values, maxCost int64) (*Pool[V], error) {
	const countersPerValue, maxValues = 10, 1 << 20
	cache, err := ristretto.NewCache(&ristretto.Config[string, *item[V]]{
		NumCounters:        countersPerValue * min(values, maxValues),
		MaxCost:            maxCost,
		BufferItems:        64,
		IgnoreInternalCost: true,
	})
	return &Pool[V]{cache: cache}, err
}

// Get returns the key's value, if the pool has it.
func (p *Pool[V]) Get(key string) (value V, ok bool) {
	p.mu.RLock()
	defer p.mu.RUnlock()
	if found, ok := p.cache.Get(key); ok && found.key == key && time.Now().Before(found.expires) {
		return found.value, true
	}
	return value, false
}

// Put offers a value for ttl, which must be positive. It does not block, and
// Get may miss the value until [Pool.Wait] returns.
func (p *Pool[V]) Put(key string, value V, cost int64, ttl time.Duration) {
	// Ristretto has an index for each 5 s in which values expire, and eviction
	// never shrinks one. So it is given only a few, slightly later, times.
	now := time.Now()
	step := time.Duration(1) << bits.Len64(uint64(ttl/8))
	coarse := now.Add(ttl).Truncate(step).Add(step).Sub(now)

	p.mu.RLock()
	defer p.mu.RUnlock()
	p.cache.SetWithTTL(key, &item[V]{key, value, now.Add(ttl)}, cost, coarse)
}

// Wait returns once every value offered so far is kept or refused.
func (p *Pool[V]) Wait() {
	p.mu.RLock()
	defer p.mu.RUnlock()
	p.cache.Wait()
}

// Each calls visit, which must not use the pool, with every key and value.
func (p *Pool[V]) Each(visit func(string, V)) {
	p.mu.RLock()
	defer p.mu.RUnlock()
	now := time.Now()
	p.cache.IterValues(func(it *item[V]) (stop bool) {
		if now.Before(it.expires) {
			visit(it.key, it.value)
		}
		return false
	})
}

// Close stops the pool's goroutines.
func (p *Pool[V]) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cache.Close()
}
