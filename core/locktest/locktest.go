// Package locktest is a store in memory that fails when a test tells it to. It is for
// testing your own handlers and jobs against a busy key, a lost lease, an outage and a
// crash, with no server.
//
//	store := locktest.NewStore()
//	defer store.Close()
//	first, second := store.NewLocker(), store.NewLocker() // two processes
//
// The Lockers are real ones, and the store has locks, permits and the records of
// [core.Locker.Once]. It has no transactions, so [core.Transactional] needs a database.
//
// A fault has taken effect when its method returns, so a test need not sleep. Any method may
// be called from inside the handler under test, which is how to put a fault at an exact
// step. Under [testing/synctest], make and close the Store inside the bubble.
//
// Like package httptest, it panics when a test uses it wrongly.
package locktest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tierlock/tierlock/core"
)

// namespace is that of the Lockers that NewLocker makes.
const namespace = "locktest"

// A Store stands for the server that a service's processes share. It is safe for concurrent use.
//
// It is also a [core.Backend], for code that makes and closes its own Locker. Such a Locker
// cannot be disconnected or killed, and takes up to a second to notice [Store.Up].
type Store struct {
	memory core.Backend
	down   atomic.Bool
	made   atomic.Int64 // calls of NewLocker

	mu        sync.Mutex // held during every call to memory
	sessions  []*session
	processes []*process
	notices   []func() // to send once mu is unlocked
}

// NewStore returns an empty Store, which the caller must close.
func NewStore() *Store { return &Store{memory: core.InProcess()} }

// NewLocker returns the Locker of one more process. Unless [core.WithInstance] is among
// the options, the processes are named "process-1", "process-2" and so on.
func (s *Store) NewLocker(opts ...core.Option) *core.Locker {
	p, name := &process{store: s}, core.WithInstance(fmt.Sprint("process-", s.made.Add(1)))
	var err error
	if p.locker, err = core.New(namespace, p, append([]core.Option{name}, opts...)...); err != nil {
		panic("locktest: NewLocker: " + err.Error())
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.processes = append(s.processes, p)
	return p.locker
}

// Open implements [core.Backend].
func (s *Store) Open(settings core.Settings) (core.Session, error) { return s.open(settings), nil }

// Close closes the Lockers of [Store.NewLocker] without waiting. Holders that are still
// running are told that their leases are lost.
func (s *Store) Close() {
	for _, p := range s.allProcesses() {
		closeNow(p.locker)
	}
}

// Hold takes a lock from another process, named "elsewhere", until release is called. No fault
// touches that process. The key is held against every Locker that the Store has by then,
// whatever its namespace, and against later ones from [Store.NewLocker].
//
// The key must be free. For a route's default key, see middleware.ResourceKey.
func (s *Store) Hold(key string) (release func()) {
	if key == "" || len(key) > core.MaxKeyLen {
		panic(fmt.Sprintf("locktest: Hold(%.32q): a key has 1 to %d bytes", key, core.MaxKeyLen))
	}
	const forever = 100 * 365 * 24 * time.Hour
	ctx, id, ticket := context.Background(), fmt.Sprintf("%016x", rand.Uint64()), core.Ticket{Key: key, ID: 1}

	s.mu.Lock()
	defer s.unlock()
	holders := map[string]memorySession{namespace: nil}
	for _, c := range s.sessions {
		holders[c.settings.Namespace] = nil
	}
	for name := range holders {
		holder := s.openMemory(core.Settings{Namespace: name, ID: id, Lease: forever, Notify: func(core.Notice) {}})
		if res, _ := holder.Acquire(ctx, core.AcquireRequest{Ticket: ticket}); !res.Granted {
			panic(fmt.Sprintf("locktest: Hold(%q): the key is held already", key))
		}
		_ = holder.SetInstance(ctx, "elsewhere", forever)
		holders[name] = holder
	}
	return func() {
		s.mu.Lock()
		defer s.unlock()
		for _, holder := range holders {
			_ = holder.Release(ctx, core.ReleaseRequest{Ticket: ticket}) // it fails only the second time
		}
	}
}

// LoseLease takes a key's lock, and its permits, from whoever has them. Their contexts end
// with the cause [core.ErrLost], and then the next process in the queue gets the key.
// Some Locker must hold the key.
//
// A [core.Locker.Once] attempt has a lease of its own: see [Store.Disconnect] and [Store.Kill].
func (s *Store) LoseLease(key string) {
	type grant struct {
		*session
		ticket
	}
	var grants []grant
	var others []string
	s.mu.Lock()
	for _, c := range s.sessions {
		for t, state := range c.tickets {
			if state.granted && t.Key == key {
				grants = append(grants, grant{c, t})
			} else if state.granted {
				others = append(others, t.Key)
			}
		}
	}
	s.mu.Unlock()
	if grants == nil {
		slices.Sort(others)
		panic(fmt.Sprintf("locktest: LoseLease(%q): no Locker holds that key; the keys that are held are %q", key, slices.Compact(others)))
	}

	for _, g := range grants {
		g.settings.Notify(core.Notice{Ticket: g.Ticket, Permits: g.permits, Lost: true})
	}
	s.mu.Lock()
	defer s.unlock()
	for _, g := range grants {
		g.expireLocked(g.ticket)
	}
}

// Down makes every call to the store fail, so that callers get [core.ErrUnavailable].
// The store keeps its data, and its clock runs on: a holder loses its lease only if the
// outage lasts that long.
func (s *Store) Down() { s.down.Store(true) }

// Up ends the outage of [Store.Down].
func (s *Store) Up() {
	s.down.Store(false)
	for _, p := range s.allProcesses() {
		p.resume()
	}
}

// Disconnect is [Store.Down] for one process, while the others are served. Within a lease its
// holders and attempts are told [core.ErrLost], and soon afterwards the others get their keys.
func (s *Store) Disconnect(l *core.Locker) {
	s.processOf("Disconnect", l).disconnected.Store(true)
}

// Reconnect undoes [Store.Disconnect].
func (s *Store) Reconnect(l *core.Locker) {
	p := s.processOf("Reconnect", l)
	p.disconnected.Store(false)
	p.resume()
}

// Kill crashes a process, and skips the lease for which the others would wait: its locks and
// permits are free, and the outcome of its running attempts is unknown. To see that lease
// pass, use [Store.Disconnect].
//
// Go cannot stop a goroutine, so the process's handlers run on, with contexts that have
// ended. Nothing that they return is stored, and the test should disregard it too.
func (s *Store) Kill(l *core.Locker) {
	p := s.processOf("Kill", l)
	p.killed.Store(true)
	closeNow(l)

	s.mu.Lock()
	defer s.unlock()
	p.expireAllLocked()
}

// A process is a Locker of NewLocker's, with its session. It is that Locker's back end too.
type process struct {
	*session
	store  *Store
	locker *core.Locker
}

func (p *process) Open(settings core.Settings) (core.Session, error) {
	p.session = p.store.open(settings)
	return p.session, nil
}

// resume has the Locker find out now, and not at its next probe, that the store is back.
func (p *process) resume() {
	if p.fault() == nil {
		_ = p.locker.Ping(context.Background()) // it fails only after Close, or another fault
	}
}

func (s *Store) allProcesses() []*process {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.processes)
}

func (s *Store) processOf(method string, l *core.Locker) *process {
	for _, p := range s.allProcesses() {
		if p.locker == l {
			return p
		}
	}
	panic("locktest: " + method + " needs a Locker from this Store's NewLocker")
}

// unlock unlocks mu, and sends the notices that came of the calls made under it.
func (s *Store) unlock() {
	notices := s.notices
	s.notices = nil
	s.mu.Unlock()
	for _, send := range notices {
		send()
	}
}

func closeNow(l *core.Locker) {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	_ = l.Close(ctx) // it reports the holders that it has cut off
}
