package core

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/tierlock/tierlock/core/internal/telemetry"
)

const (
	snapshotKeys    = 100
	snapshotHolders = 8
)

// A Snapshot is what one Locker was doing at about one moment. Its size is
// bounded, and its keys are shown as [WithTelemetryKeys] says.
type Snapshot struct {
	Namespace string    `json:"namespace"`
	Instance  string    `json:"instance"` // see [WithInstance]
	Taken     time.Time `json:"taken"`
	Held      int       `json:"held"`    // holders, of all keys
	Waiters   int       `json:"waiters"` // for all keys
	// Keys are the hottest 100: by waiters, then held ones, then by contention.
	Keys []KeyState `json:"keys"`
	// Waits are the latest 256, oldest first. Under load they are a sample that
	// keeps the longest, 8 for each quarter of a second.
	Waits   []RecentWait `json:"waits"`
	Backend Health       `json:"backend"`
}

// A KeyState describes a key that is in use, or was contended not long ago.
type KeyState struct {
	Key     string   `json:"key"`
	Limit   int      `json:"limit"` // of a semaphore's latest caller, or 0 for a lock
	Held    int      `json:"held"`
	Waiters int      `json:"waiters"`
	Holders []Holder `json:"holders"` // the oldest 8
	Remote  bool     `json:"remote"`  // the process waits in the store's queue
	// Grants, Contended and MeanHold go back as far as the pool remembers the key,
	// and leave out spells in which nobody had to wait.
	Grants    int64         `json:"grants"`
	Contended int64         `json:"contended"` // callers who found the key taken
	MeanHold  time.Duration `json:"mean_hold_ns"`
}

// id tells a lock from a semaphore with the same key.
func (k *KeyState) id() keyID {
	if k.Limit > 0 {
		return keyID{semaphoreSpace, k.Key}
	}
	return keyID{lockSpace, k.Key}
}

type keyID struct {
	space space
	key   string
}

// A Holder describes a guard that holds a key, or one of its permits.
type Holder struct {
	Name     string        `json:"name"`     // see [Named]
	TraceID  string        `json:"trace_id"` // empty if it has no trace
	Age      time.Duration `json:"age_ns"`
	Token    int64         `json:"token,string"` // as text, since a double would round it
	Shared   bool          `json:"shared"`
	Degraded bool          `json:"degraded"`
	Lost     bool          `json:"lost"`
}

// A RecentWait describes a caller who had to wait.
type RecentWait struct {
	Key     string        `json:"key"`
	Name    string        `json:"name"`
	TraceID string        `json:"trace_id"`
	Ended   time.Time     `json:"ended"`
	Local   time.Duration `json:"local_ns"` // in this process's queue
	Lease   time.Duration `json:"lease_ns"` // in the store's
	Error   string        `json:"error"`    // its error.type, or empty if it got the key
}

// Health describes the back end, together with that of [WithRecords].
type Health struct {
	Available bool      `json:"available"`
	Since     time.Time `json:"since"` // when Available last changed
	LastError string    `json:"last_error"`
	// LastErrorAt is when that error came, or zero if there has been none.
	LastErrorAt time.Time `json:"last_error_at,omitzero"`
	Calls       int64     `json:"calls"`
	Failures    int64     `json:"failures"`
}

// Snapshot describes the Locker for an operator. It does no I/O, and holds up only
// a small part of the keys at a time, for as long as it takes to look at them.
func (l *Locker) Snapshot() Snapshot {
	s := Snapshot{
		Namespace: telemetry.Label(l.namespace), Instance: telemetry.Label(l.instance),
		Taken: time.Now(), Waiters: int(l.waiters.count.Load()),
		Keys: []KeyState{}, Waits: []RecentWait{}, Backend: l.locks.health(),
	}
	for _, wait := range l.telemetry.RecentWaits() {
		s.Waits = append(s.Waits, RecentWait(wait))
	}
	if l.records != l.locks {
		s.Backend = s.Backend.and(l.records.health())
	}

	// Keys are ranked by what is cheap to read, and only the winners looked at closely.
	var hottest ranking
	l.table.each(func(e *entry) {
		k := e.stateLocked()
		if s.Held += k.Held; k.Held+e.machine.Queue().NumWaiters() > 0 {
			hottest.offer(k)
		}
	})
	inUse := make(map[keyID]bool)
	for _, k := range hottest.top() {
		inUse[k.id()] = true
	}
	l.pool.Each(func(key string, u usage) {
		if u.limit > 0 {
			key = strings.TrimPrefix(key, semaphorePrefix)
		}
		if k := (KeyState{Key: key, Limit: u.limit, Grants: u.grants, Contended: u.contended, MeanHold: u.meanHold}); !inUse[k.id()] {
			hottest.offer(k)
		}
	})
	for _, k := range hottest.top() {
		if id := k.id(); inUse[id] {
			l.table.with(id.space, id.key, func(e *entry) {
				k = e.stateLocked()
				k.Holders = e.holdersLocked()
			})
		}
		if k.Key = l.telemetry.ShowKey(k.Key); k.Holders == nil {
			k.Holders = []Holder{}
		}
		s.Keys = append(s.Keys, k)
	}
	return s
}

// levels counts the callers who hold and who wait.
func (l *Locker) levels() (held, waiters int64) {
	l.table.each(func(e *entry) { held += int64(e.machine.Queue().NumHolders()) })
	return held, l.waiters.count.Load()
}

func (e *entry) stateLocked() KeyState {
	return KeyState{
		Key: e.key, Limit: e.usage.limit, Held: e.machine.Queue().NumHolders(), Waiters: e.waiters, Remote: e.machine.QueuedInStore(),
		Grants: e.usage.grants, Contended: e.usage.contended, MeanHold: e.usage.meanHold,
	}
}

func (e *entry) holdersLocked() (holders []Holder) {
	now := e.locker.clock()
	for r := range e.machine.Queue().Holders() {
		if len(holders) == snapshotHolders {
			break
		}
		g := r.Caller.guard
		holders = append(holders, Holder{
			Name: telemetry.Label(g.name), TraceID: g.trace.ID(), Age: now - r.Decided,
			Token: r.Token, Shared: r.Caller.reads(), Degraded: r.Degraded, Lost: g.is(lost),
		})
	}
	return holders
}

// A ranking finds the hottest keys among any number, in bounded space.
type ranking struct {
	keys []KeyState
	cut  bool // keys[snapshotKeys-1] is the coolest that can still get in
}

func hotter(a, b KeyState) int {
	return cmp.Or(cmp.Compare(b.Waiters, a.Waiters), cmp.Compare(min(b.Held, 1), min(a.Held, 1)),
		cmp.Compare(b.Contended, a.Contended), cmp.Compare(a.Key, b.Key), cmp.Compare(a.Limit, b.Limit))
}

func (r *ranking) offer(k KeyState) {
	if r.cut && hotter(k, r.keys[snapshotKeys-1]) > 0 {
		return
	}
	if r.keys = append(r.keys, k); len(r.keys) == 2*snapshotKeys {
		r.top()
	}
}

func (r *ranking) top() []KeyState {
	slices.SortFunc(r.keys, hotter)
	if len(r.keys) >= snapshotKeys {
		r.keys, r.cut = r.keys[:snapshotKeys], true
	}
	return r.keys
}

func (s *store) health() Health {
	seen := s.Health()
	h := Health{Available: seen.Available, Since: seen.Since, Calls: seen.Calls, Failures: seen.Failures}
	if seen.LastError != nil {
		h.LastError, h.LastErrorAt = telemetry.Label(seen.LastError.Error()), seen.LastErrorAt
	}
	return h
}

// and merges the health of two stores. One that is down speaks for both.
func (h Health) and(other Health) Health {
	if h.Available && (!other.Available || other.Since.After(h.Since)) {
		h, other = other, h
	}
	if h.LastError == "" || h.Available == other.Available && other.LastErrorAt.After(h.LastErrorAt) {
		h.LastError, h.LastErrorAt = other.LastError, other.LastErrorAt
	}
	h.Calls += other.Calls
	h.Failures += other.Failures
	return h
}
