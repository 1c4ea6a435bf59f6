// Package once runs a function at most once for a key, over all processes, and keeps
// its result.
//
// A call first looks the key up (lookup.go). Duplicates within the process share one
// question to the store, and need none while the attempt runs here. That question is
// a claim (claim.go): it takes the key if it is free. The winner runs an attempt and
// saves its outcome (attempt.go), and renews its lease meanwhile (renew.go). A
// transactional attempt saves its result together with its work (transaction.go).
// An operator can read a record, and free its key (forget.go).
//
// A time here is a Duration since [Config.Origin].
package once

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tierlock/tierlock/core/internal/errs"
	"github.com/tierlock/tierlock/core/internal/lease"
	"github.com/tierlock/tierlock/core/internal/record"
	"github.com/tierlock/tierlock/core/internal/tasks"
)

// A SwapFunc carries out one request.
type SwapFunc func(record.SwapRequest) record.SwapResult

// A Store keeps the records. Its calls end by themselves, within a time limit.
type Store interface {
	// Swap also returns a time before the try that was answered was sent. Its
	// error matches errs.ErrUnavailable if trying later may help.
	Swap(record.SwapRequest) (res record.SwapResult, sent time.Duration)
	// Shard names the server that has key.
	Shard(key string) string
	// Renew makes one try at requests for one shard, and returns a result for each or none.
	Renew([]record.SwapRequest) []record.SwapResult
	// Later repeats a task about key in the background until it returns nil, for up to d.
	// The task sends size bytes of a result. A claim of key runs it first.
	Later(key string, size int, d time.Duration, task func(SwapFunc) error)
	// Outage returns an error while the store is known to be down for key.
	Outage(key string) error
	// Sleep waits for d, and reports false if the store was closed first.
	Sleep(d time.Duration) bool
}

// An Observer hears of one call's troubles. Only its Note methods are called under a mutex.
type Observer interface {
	NoteLoss(lease.Loss)
	NoteFailedRenewal(error)
	ReportLoss(lease.Loss)
	LogError(message string, err error)
}

// Waiters limits the callers who wait. Its methods are called under a mutex.
type Waiters interface {
	// Admit counts one more waiter, who makes so many for its key, or refuses it.
	Admit(forKey int) error
	Leave(n int)
}

// A Config describes a [Table].
type Config struct {
	Origin     time.Time
	Lease      lease.Length
	CacheBytes int64
	Store      Store
	Waiters    Waiters
	Tasks      *tasks.Group

	Transactions TransactionStore // nil if the store has none

	// Neither of these may block or call the Table.
	OnStart func() // an attempt has started, so Tick must be called regularly
	OnIdle  func() // a key is no longer in use
}

// A Table is one process's state of all Once keys. It is safe for concurrent use.
type Table struct {
	Config
	cache resultCache

	closing atomic.Bool
	forgets atomic.Uint64 // counts calls of Forget, each of which ends the trust in all earlier lookups

	mu        sync.Mutex
	keys      map[string]*keyState // nil when empty, which frees it after a burst
	abandoned bool
}

// New returns a Table, which must be closed.
func New(config Config) (*Table, error) {
	t := &Table{Config: config}
	return t, t.cache.init(config.CacheBytes)
}

func (t *Table) now() time.Duration { return time.Since(t.Origin) }

// A Request is one call of Once.
type Request struct {
	Key         string
	Fingerprint [sha256.Size]byte
	Span        [25]byte // for the record, so that replays can link to it
	Retention   time.Duration
	Await       time.Duration // how long to wait for a running attempt
	Rerun       bool          // run again if an earlier outcome is unknown
	Observer    Observer

	Transactional bool // the attempt is for [Attempt.RunIn]
}

// A Replay is the result of an earlier attempt.
type Replay struct {
	Result []byte
	Span   [25]byte
}

// A call is a request on its way to a decision.
type call struct {
	Request
	table    *Table
	state    *keyState
	seen     uint64      // the key's lookups up to this one are too old to trust
	deadline *time.Timer // of Await, while it counts as a waiter
}

// Begin returns an attempt that the caller must run, or else a result to replay.
func (t *Table) Begin(ctx context.Context, req Request) (*Attempt, Replay, error) {
	switch {
	case ctx.Err() != nil:
		return nil, Replay{}, errs.FromContext(ctx)
	case t.closing.Load():
		return nil, Replay{}, errs.ErrClosed
	}
	c := &call{Request: req, table: t}
	attempt, found, err := c.decide(ctx)
	if found == nil || err != nil {
		return attempt, Replay{}, err
	}
	return nil, Replay{bytes.Clone(found.Result), found.Span}, nil
}

func (c *call) decide(ctx context.Context) (*Attempt, *lookup, error) {
	if found := c.table.cached(c.Key); found != nil {
		return nil, found, c.refusal(found)
	}
	c.join()
	defer c.leave()
	for {
		attempt, found, err := c.lookUp(ctx)
		switch {
		case attempt != nil || err != nil:
			return attempt, nil, err
		case c.mayTakeOver(found):
			continue // another caller's claim found this, and took nothing over
		}
		if err = c.refusal(found); c.Await == 0 || !errors.Is(err, errs.ErrBusy) {
			return nil, found, err
		}
		if err := c.await(ctx, found); err != nil {
			return nil, nil, err
		}
	}
}

func (r *Request) mayTakeOver(found *lookup) bool {
	return found.err == nil && found.Fingerprint == r.Fingerprint && (found.rolledBack() || r.Rerun && found.unknown())
}

var errRunning = errs.WithRetryAfter(fmt.Errorf("%w: an earlier attempt is still running", errs.ErrBusy), time.Second)

// refusal says why a lookup is not a result for this request, if it isn't.
func (r *Request) refusal(found *lookup) error {
	switch {
	case found.err != nil:
		return found.err
	case found.Fingerprint != r.Fingerprint:
		return errs.ErrMismatch
	case found.State == record.Done:
		return nil
	case found.unknown():
		return errs.ErrOutcomeUnknown
	}
	return errRunning
}

// Drain refuses the callers who are waiting, and any who come later.
func (t *Table) Drain() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closing.Store(true)
	for _, s := range t.keys {
		s.wakeLocked()
	}
}

// Idle reports whether no call or attempt is under way.
func (t *Table) Idle() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.keys) == 0
}

// Calling reports whether a claim, a withdrawal or a save is under way.
func (t *Table) Calling() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, s := range t.keys {
		if s.claiming || s.attempt != nil && s.attempt.returned.Load() {
			return true
		}
	}
	return false
}

// Abandon tells the running attempts to stop, and counts them. No more will start.
func (t *Table) Abandon() (running int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.abandoned = true
	for _, s := range t.keys {
		if s.attempt != nil {
			s.attempt.loseLocked(lease.Closed)
			running++
		}
	}
	return running
}

// Close frees the cache.
func (t *Table) Close() { t.cache.close() }
