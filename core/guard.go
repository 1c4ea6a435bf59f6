package core

import (
	"context"
	"sort"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tierlock/tierlock/core/internal/lease"
	"github.com/tierlock/tierlock/core/internal/telemetry"
)

// The bits of Guard.state. Each is set once and stays.
const (
	unlocked uint32 = 1 << iota
	lost
)

// A Guard is one holding of a key, of several after [Locker.LockAll], or of a permit.
// Its methods are safe for concurrent use.
type Guard struct {
	locker    *Locker
	parent    context.Context
	enclosing *Guard // whose context the caller passed, of any Locker
	holds     []hold // in the order of their keys
	only      [1]hold

	name     string
	wait     time.Duration // from the arrival of the first hold
	forBatch bool          // it was taken on behalf of a batch's callers
	state    atomic.Uint32
	trace    telemetry.LockTrace
	signals  atomic.Pointer[signals]
}

// Many guards are never asked for a channel, so these are made on demand.
type signals struct {
	mu      sync.Mutex
	ctx     context.Context
	cancel  context.CancelCauseFunc
	lost    chan struct{}
	holdFor *time.Timer
}

func (g *Guard) is(bits uint32) bool { return g.state.Load()&bits != 0 }

// lockSignals returns the guard's signals with their mutex held.
func (g *Guard) lockSignals() *signals {
	if g.signals.Load() == nil {
		g.signals.CompareAndSwap(nil, new(signals))
	}
	s := g.signals.Load()
	s.mu.Lock()
	return s
}

// Context returns a context that ends with the caller's, at Unlock, or with the
// cause [ErrLost] when the lease is lost. Passing a lock's to Lock re-enters.
func (g *Guard) Context() context.Context { return (*guardContext)(g) }

// Lost returns a channel that is closed when the lease is lost or [HoldFor] runs
// out, even if the caller's context ended before. Unlock does not close it.
func (g *Guard) Lost() <-chan struct{} {
	s := g.lockSignals()
	defer s.mu.Unlock()
	if s.lost == nil {
		s.lost = make(chan struct{})
		if g.is(lost) {
			close(s.lost)
		}
	}
	return s.lost
}

// Token returns the fencing token, which exceeds that of every earlier exclusive
// holder of the key in any process. It is 0 for a permit, or a shared or degraded guard.
// Tokens exceed 2^53, so store and compare them as int64, never as doubles.
//
// After [Locker.LockAll] each key has a token of its own, and this is that of the
// key that sorts first. See [Guard.TokenFor].
func (g *Guard) Token() int64 { return g.holds[0].Token }

// TokenFor returns the fencing token of one key, or 0 if it isn't the guard's.
func (g *Guard) TokenFor(key string) int64 {
	if h := g.holdOn(key); h != nil {
		return h.Token
	}
	return 0
}

func (g *Guard) holdOn(key string) *hold {
	// Searching by index reads only the keys, which no mutex guards.
	i, found := sort.Find(len(g.holds), func(i int) int { return strings.Compare(key, g.holds[i].key) })
	if !found {
		return nil
	}
	return &g.holds[i]
}

// Degraded reports whether the guard was granted under [LocalOnOutage] without a
// lease, so that another process may hold the key too.
func (g *Guard) Degraded() bool {
	for i := range g.holds {
		if g.holds[i].Degraded {
			return true
		}
	}
	return false
}

// begin starts the section, once every key is held.
func (g *Guard) begin(holdFor time.Duration) {
	if g.trace.On() {
		g.locker.telemetry.StartHold(&g.trace, g.describe())
	}
	if holdFor > 0 {
		s := g.lockSignals()
		defer s.mu.Unlock()
		s.holdFor = time.AfterFunc(holdFor, func() { g.revoke(lease.HoldFor) })
	}
}

func (g *Guard) describe() telemetry.Hold {
	return telemetry.Hold{Lock: g.holds[0].describe(), Keys: len(g.holds), Degraded: g.Degraded()}
}

// revoke treats all the keys that g holds as lost, so that none is renewed for it.
func (g *Guard) revoke(why lease.Loss) {
	l := g.locker
	for i := range g.holds {
		h := &g.holds[i]
		l.table.with(h.space(), h.key, func(e *entry) {
			if h.Holding() && !g.is(unlocked) {
				now := e.now()
				e.machine.Revoke(&h.Request, why, now)
				e.stepLocked(now)
			}
		})
	}
}

// lose tells h's guard that its lease is lost. It may be called under a shard's mutex,
// so it leaves the guard's other keys and the log to a goroutine.
func (h *hold) lose(why lease.Loss) {
	if g := h.guard; g.lose(why) {
		g.locker.tasks.Go(func() {
			g.revoke(why)
			g.locker.telemetry.LockLost(h.key, g.name, why)
		})
	}
}

// lose tells the holder, and reports whether that is news.
func (g *Guard) lose(why lease.Loss) bool {
	s := g.lockSignals()
	defer s.mu.Unlock()
	if g.is(lost) {
		return false
	}
	g.trace.NoteLoss(why) // before the holder can see the loss and end its span
	g.state.Or(lost)
	g.cancelableLocked(s)
	s.cancel(ErrLost)
	if s.lost != nil {
		close(s.lost)
	}
	return true
}

// end marks the guard unlocked, and reports false if it already was.
func (g *Guard) end() bool {
	if g.state.Or(unlocked)&unlocked != 0 {
		return false
	}
	if g.signals.Load() != nil {
		s := g.lockSignals()
		defer s.mu.Unlock()
		if s.cancel != nil {
			s.cancel(nil)
		}
		if s.holdFor != nil {
			s.holdFor.Stop()
		}
	}
	return true
}
