package core

import (
	"hash/maphash"
	"sync"
)

const (
	shards    = 64
	cacheLine = 64
	maxSpares = 8 // in each shard
)

var seed = maphash.MakeSeed()

// The table owns an entry for every key that is held, awaited or still being settled
// with the store. Nothing else decides who holds a key.
//
// Lock order: a shard's mutex comes before any other, and two shards' are never held
// at once. No mutex is held during a call to the store.
type table [shards]shard

// A space is a set of keys. A lock and a semaphore with the same key have nothing in common.
type space uint8

const (
	lockSpace space = iota
	semaphoreSpace
	spaces
)

type shard struct {
	mu      sync.Mutex
	entries [spaces]map[string]*entry
	spares  []*entry // retired, and ready for the next keys
	_       [cacheLine]byte
}

// lock returns the key's shard with its mutex held.
func (t *table) lock(key string) *shard {
	s := &t[maphash.String(seed, key)%shards]
	s.mu.Lock()
	return s
}

// with calls visit under the mutex of the key's entry, if there is one.
func (t *table) with(in space, key string, visit func(*entry)) {
	s := t.lock(key)
	defer s.mu.Unlock()
	if e := s.entries[in][key]; e != nil {
		visit(e)
	}
}

// each calls visit for every entry, holding one shard's mutex at a time, and returns
// how many there were.
func (t *table) each(visit func(*entry)) (n int) {
	for i := range t {
		s := &t[i]
		s.mu.Lock()
		for _, entries := range s.entries {
			n += len(entries)
			for _, e := range entries {
				visit(e)
			}
		}
		s.mu.Unlock()
	}
	return n
}

func (t *table) empty() bool {
	for i := range t {
		s := &t[i]
		s.mu.Lock()
		n := len(s.entries[lockSpace]) + len(s.entries[semaphoreSpace])
		s.mu.Unlock()
		if n > 0 {
			return false
		}
	}
	return true
}

// shrink frees the maps that are empty, since a map keeps the room that a burst needed.
func (t *table) shrink() {
	for i := range t {
		s := &t[i]
		s.mu.Lock()
		for in, entries := range s.entries {
			if len(entries) == 0 {
				s.entries[in] = nil
			}
		}
		s.mu.Unlock()
	}
}

// entryLocked returns the key's entry, making one if need be. The caller must end
// with [entry.stepLocked], which retires an entry that has no reason to stay.
func (s *shard) entryLocked(l *Locker, in space, key string) *entry {
	e := s.entries[in][key]
	if e != nil {
		return e
	}
	if last := len(s.spares) - 1; last >= 0 {
		e, s.spares[last], s.spares = s.spares[last], nil, s.spares[:last]
	} else {
		e = newEntry(l, s)
	}
	if s.entries[in] == nil {
		s.entries[in] = make(map[string]*entry)
	}
	e.space, e.key, s.entries[in][key] = in, key, e
	l.renewer.start()
	return e
}

// removeLocked takes out an entry that has been reset.
func (s *shard) removeLocked(in space, key string, e *entry) {
	delete(s.entries[in], key)
	if len(s.spares) < maxSpares {
		s.spares = append(s.spares, e)
	}
}
