// Package keymap is a map for keys that come and go quickly. It takes the hash
// that its caller made to pick a shard, allocates nothing per key, and gives
// memory back after a burst, which a built-in map never does.
package keymap

import "iter"

const minSlots = 8

type slot[V any] struct {
	hash  uint64
	key   string
	value *V // nil in an empty slot
}

// A Map is an open-addressing table, at most half full. The zero value is
// empty. A key must always come with the same hash, from a seeded function.
type Map[V any] struct {
	slots []slot[V]
	len   int
}

// Len counts the keys.
func (m *Map[V]) Len() int { return m.len }

// Get returns the key's value, or nil.
func (m *Map[V]) Get(hash uint64, key string) *V {
	if m.len == 0 {
		return nil
	}
	return m.slots[m.find(hash, key)].value
}

// Put sets the key's value, which must not be nil.
func (m *Map[V]) Put(hash uint64, key string, value *V) {
	if 2*m.len >= len(m.slots) {
		m.resize(max(minSlots, 2*len(m.slots)))
	}
	s := &m.slots[m.find(hash, key)]
	if s.value == nil {
		m.len++
	}
	s.hash, s.key, s.value = hash, key, value
}

// Delete removes the key, if it is there.
func (m *Map[V]) Delete(hash uint64, key string) {
	if m.len == 0 {
		return
	}
	gap := m.find(hash, key)
	if m.slots[gap].value == nil {
		return
	}
	// Move up each later key whose search would otherwise stop at the gap.
	mask := uint64(len(m.slots) - 1)
	for i := (gap + 1) & mask; m.slots[i].value != nil; i = (i + 1) & mask {
		if (i-m.slots[i].hash)&mask >= (i-gap)&mask {
			m.slots[gap], gap = m.slots[i], i
		}
	}
	m.slots[gap] = slot[V]{}
	m.len--
	if len(m.slots) > minSlots && 8*m.len < len(m.slots) {
		m.resize(len(m.slots) / 2)
	}
}

// Values yields the values that the map had when the loop began, so the loop
// may change the map.
func (m *Map[V]) Values() iter.Seq[*V] {
	return func(yield func(*V) bool) {
		values := make([]*V, 0, m.len)
		for i := range m.slots {
			if v := m.slots[i].value; v != nil {
				values = append(values, v)
			}
		}
		for _, v := range values {
			if !yield(v) {
				return
			}
		}
	}
}

// find returns the slot that has the key, or the empty one where it belongs.
func (m *Map[V]) find(hash uint64, key string) uint64 {
	mask := uint64(len(m.slots) - 1)
	for i := hash & mask; ; i = (i + 1) & mask {
		if s := &m.slots[i]; s.value == nil || s.hash == hash && s.key == key {
			return i
		}
	}
}

func (m *Map[V]) resize(size int) {
	old := m.slots
	m.slots = make([]slot[V], size)
	for _, s := range old {
		if s.value != nil {
			m.slots[m.find(s.hash, s.key)] = s
		}
	}
}
