// Package memstore is a store in this process's memory. Its methods keep the contract
// of core.Session and its optional abilities, and never block or fail.
package memstore

import (
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"
)

// A Store has any number of namespaces. It is safe for concurrent use.
type Store struct {
	started time.Time
	seed    maphash.Seed

	mu         sync.Mutex
	namespaces map[string]*namespace
}

type namespace [64]shard

type shard struct {
	mu      sync.Mutex
	locks   map[string]*lock
	spare   *lock // saves the next key an allocation
	epoch   int64
	records records

	semaphores map[string]semaphore
}

// New returns an empty Store.
func New() *Store {
	return &Store{started: time.Now(), seed: maphash.MakeSeed(), namespaces: make(map[string]*namespace)}
}

// A Session is one process's view of a namespace.
type Session struct {
	ID string // by which others see its tickets; it is set before the first call

	instance  atomic.Pointer[instance]
	store     *Store
	namespace *namespace
	lease     time.Duration
	notify    func(Notice)
}

// A Notice tells a session that a ticket of its own, which was waiting, has the key,
// or can take permits.
type Notice struct {
	Key     string
	Ticket  uint64
	Epoch   int64
	Trace   string // of the holder that it waited for
	Permits bool
	Version uint64 // of a semaphore's ticket
	Ahead   int    // the permits that are ahead of it
}

// Open returns a session whose tickets last for lease. It calls notify with no mutex held.
func (s *Store) Open(name string, lease time.Duration, notify func(Notice)) *Session {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.namespaces[name] == nil {
		s.namespaces[name] = new(namespace)
	}
	return &Session{store: s, namespace: s.namespaces[name], lease: lease, notify: notify}
}

func (s *Session) shard(key string) *shard {
	return &s.namespace[maphash.String(s.store.seed, key)%uint64(len(s.namespace))]
}

func (s *Session) now() time.Duration { return time.Since(s.store.started) }
