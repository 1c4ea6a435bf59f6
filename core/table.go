package core

import (
	"hash/maphash"
	"sync"
	"time"

	"github.com/tierlock/tierlock/core/internal/keymap"
)

const (
	shardBits = 6
	cacheLine = 64
	maxSpares = 8 // in each shard
)

var seed = maphash.MakeSeed()

func hashOf(key string) uint64 { return maphash.String(seed, key) }

// shardOf picks a shard by the bits of a hash that a keymap does not use.
func shardOf(hash uint64) uint64 { return hash >> (64 - shardBits) }

// The table owns an entry for every key that is held, awaited or still being
// settled with the store. Nothing else decides who holds a key.
type table struct {
	shards [1 << shardBits]shard
}

type shard struct {
	locker *Locker

	mu      sync.Mutex
	entries keymap.Map[entry]
	spares  []*entry // retired, and ready for the next keys
	_       [cacheLine]byte
}

func (t *table) init(l *Locker) {
	for i := range t.shards {
		t.shards[i].locker = l
	}
}

// lock returns the key's shard with its mutex held, and the key's hash.
func (t *table) lock(key string) (*shard, uint64) {
	hash := hashOf(key)
	s := &t.shards[shardOf(hash)]
	s.mu.Lock()
	return s, hash
}

// with calls visit under the mutex of the key's entry, if there is one.
func (t *table) with(key string, visit func(e *entry, now time.Duration)) {
	s, hash := t.lock(key)
	defer s.mu.Unlock()
	if e := s.entries.Get(hash, key); e != nil {
		visit(e, s.locker.now())
	}
}

// each calls visit for every entry, holding one shard's mutex at a time.
func (t *table) each(visit func(e *entry, now time.Duration)) {
	for i := range t.shards {
		s := &t.shards[i]
		s.mu.Lock()
		if s.entries.Len() > 0 {
			now := s.locker.now()
			for e := range s.entries.Values() {
				visit(e, now)
			}
		}
		s.mu.Unlock()
	}
}

func (t *table) empty() bool {
	for i := range t.shards {
		s := &t.shards[i]
		s.mu.Lock()
		n := s.entries.Len()
		s.mu.Unlock()
		if n > 0 {
			return false
		}
	}
	return true
}

// entryLocked returns the key's entry, making one if need be. The caller must
// give a new entry a reason to stay, or let it retire, before unlocking.
func (s *shard) entryLocked(hash uint64, key string) *entry {
	e := s.entries.Get(hash, key)
	if e != nil {
		return e
	}
	if last := len(s.spares) - 1; last >= 0 {
		e, s.spares[last], s.spares = s.spares[last], nil, s.spares[:last]
	} else {
		e = &entry{shard: s, locker: s.locker}
	}
	e.key, e.hash = key, hash
	s.entries.Put(hash, key, e)
	s.locker.keeper.wake(s.locker)
	return e
}

// retireLocked removes an entry that nothing refers to any more, except holds
// that are absent and timers, which both find nothing to do.
func (e *entry) retireLocked() {
	s := e.shard
	s.entries.Delete(e.hash, e.key)
	e.saveUsageLocked()
	if e.poll != nil {
		e.poll.Stop()
	}
	e.keyState = keyState{}
	if len(s.spares) < maxSpares {
		s.spares = append(s.spares, e)
	}
	e.locker.progressed()
}
