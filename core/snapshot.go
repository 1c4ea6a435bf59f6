package core

import (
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
	// Unlisted counts the keys that were not hot enough.
	Unlisted int `json:"unlisted"`
	// Waits are the latest 256, oldest first. Under load they are a sample that
	// keeps the longest, 8 for each quarter of a second.
	Waits   []RecentWait `json:"waits"`
	Backend Health       `json:"backend"`
}

// A KeyState describes a key that is in use, or was contended not long ago.
type KeyState struct {
	Key       string   `json:"key"`
	Semaphore bool     `json:"semaphore"` // its holders have permits; see [Locker.Acquire]
	Limit     int      `json:"limit"`     // of a semaphore's latest caller in this process, or 0
	Held      int      `json:"held"`
	Waiters   int      `json:"waiters"`
	Holders   []Holder `json:"holders"` // the oldest 8
	Remote    bool     `json:"remote"`  // the process waits in the store's queue
	// LongestWait is how long the first waiter, or the next batch, has waited so far.
	LongestWait time.Duration `json:"longest_wait_ns"`
	// Grants, Contended and MeanHold go back as far as the pool remembers the key,
	// and leave out spells in which nobody had to wait.
	Grants    int64         `json:"grants"`
	Contended int64         `json:"contended"` // callers who found the key taken; a batch counts as one
	MeanHold  time.Duration `json:"mean_hold_ns"`

	// Only a [Survey] has these.
	Exact bool        `json:"exact,omitzero"` // the query named this very key
	Queue *QueueState `json:"queue,omitzero"` // of a key that is Remote or Exact
}

// id tells a lock from a semaphore with the same key.
func (k *KeyState) id() keyID {
	if k.Semaphore {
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
	Batch    int           `json:"batch"` // if it is a batch, how many callers that has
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
	Batch   bool          `json:"batch"`    // it waited for a batch to start, and all of that is Local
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
	// Silent is how long a ping that is late has been waiting. Only a [Survey] has it.
	Silent time.Duration `json:"silent_ns,omitzero"`
}

// Snapshot describes the Locker for an operator. It does no I/O, and holds up only
// a small part of the keys at a time, for as long as it takes to look at them.
// [Locker.Survey] adds what only the store knows.
func (l *Locker) Snapshot() Snapshot {
	s := l.snapshot(keyFilter{}, 0)
	l.showKeys(s.Keys)
	return s
}

// snapshot lists the hottest keys that pass the filter, and up to so many that wait for
// another process, hot or not. The keys are as they are, until [Locker.showKeys].
func (l *Locker) snapshot(filter keyFilter, remote int) Snapshot {
	s := Snapshot{
		Namespace: telemetry.Label(l.namespace), Instance: telemetry.Escape(l.instance),
		Taken: time.Now(), Waiters: int(l.waiters.count.Load()),
		Keys: []KeyState{}, Waits: []RecentWait{}, Backend: l.health(),
	}
	for _, wait := range l.telemetry.RecentWaits() {
		s.Waits = append(s.Waits, RecentWait(wait))
	}

	// Keys are ranked by what is cheap to read, and only the winners looked at closely.
	hottest, awaited := ranking{size: snapshotKeys}, ranking{size: remote}
	offer := func(k KeyState) {
		var passes bool
		if passes, k.Exact = filter.match(k.Key); !passes {
			return
		}
		s.Unlisted++
		if hottest.offer(k); k.Remote && remote > 0 {
			awaited.offer(k)
		}
	}
	idle := l.pooledKeys()
	l.table.each(func(e *entry) {
		if k := e.stateLocked(); k.Held+k.Waiters+e.machine.Queue().NumWaiters() > 0 {
			s.Held += k.Held
			delete(idle, k.id())
			offer(k)
		}
	})
	for id, u := range idle {
		offer(u.state(id))
	}

	listed := slices.SortedFunc(slices.Values(slices.Concat(hottest.top(), awaited.top())), hotter)
	for _, k := range slices.CompactFunc(listed, func(a, b KeyState) bool { return a.id() == b.id() }) {
		k.Holders = []Holder{}
		if _, isIdle := idle[k.id()]; !isIdle {
			l.table.with(k.id().space, k.Key, func(e *entry) { e.detailLocked(&k) })
		}
		s.Keys = append(s.Keys, k)
	}
	s.Unlisted -= len(s.Keys)
	return s
}

func (l *Locker) showKeys(keys []KeyState) {
	for i := range keys {
		keys[i].Key = l.telemetry.ShowKey(keys[i].Key)
	}
}

// pooledKeys returns the keys that were contended not long ago.
func (l *Locker) pooledKeys() map[keyID]usage {
	keys := make(map[keyID]usage)
	l.pool.Each(func(key string, u usage) {
		if u.limit > 0 {
			keys[keyID{semaphoreSpace, strings.TrimPrefix(key, semaphorePrefix)}] = u
		} else {
			keys[keyID{lockSpace, key}] = u
		}
	})
	return keys
}

// levels counts the callers who hold and who wait.
func (l *Locker) levels() (held, waiters int64) {
	l.table.each(func(e *entry) { held += int64(e.machine.Queue().NumHolders()) })
	return held, l.waiters.count.Load()
}

func (u *usage) state(id keyID) KeyState {
	return KeyState{
		Key: id.key, Semaphore: id.space == semaphoreSpace, Limit: u.limit,
		Grants: u.grants, Contended: u.contended, MeanHold: u.meanHold,
	}
}

func (e *entry) stateLocked() KeyState {
	k := e.usage.state(keyID{e.space, e.key})
	k.Held, k.Waiters, k.Remote = e.machine.Queue().NumHolders(), e.waiters, e.machine.QueuedInStore()
	return k
}

// detailLocked brings k up to date, and adds its holders and its first waiter.
func (e *entry) detailLocked(k *KeyState) {
	exact, now, queue := k.Exact, e.locker.clock(), e.machine.Queue()
	*k = e.stateLocked()
	k.Exact, k.Holders = exact, []Holder{}
	if first := queue.Front(); first != nil && k.Waiters > 0 {
		k.LongestWait = now - first.Arrived
	}
	for r := range queue.Holders() {
		if len(k.Holders) == snapshotHolders {
			break
		}
		g := r.Caller.guard
		h := Holder{
			Name: telemetry.Label(g.name), TraceID: g.trace.ID(), Age: now - r.Decided,
			Token: r.Token, Shared: r.Caller.reads(), Degraded: r.Degraded, Lost: g.is(lost),
		}
		if g.forBatch {
			h.Batch = max(1, e.batchSize)
		}
		k.Holders = append(k.Holders, h)
	}
}

func (l *Locker) health() Health {
	if l.records == l.locks {
		return l.locks.health()
	}
	return l.locks.health().and(l.records.health())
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
