package middleware

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/tierlock/tierlock/core"
)

// Unlock frees the keys that Lock middleware holds for this request, so that
// the rest of the handler, such as sending an e-mail, keeps nobody waiting. The
// context stays alive, but no longer has the guard. Pass the request's context,
// or Gin's c. The permits of Limit stay until the handler returns.
//
// It returns what [core.Guard.Unlock] does: [core.ErrLost] if the lease lapsed,
// which also ends the context, and [core.ErrNotHeld] if nothing is held. Under
// [WithTransaction] it frees nothing, and returns an error.
func Unlock(ctx context.Context) error {
	innermost := scopeFrom(ctx)
	if transactionAround(innermost) != nil {
		return errUnlockEarly
	}
	var errs []error
	for s := range innermost.all {
		// A request that a handler makes to itself leaves that handler's lock alone.
		if s.requestURI != innermost.requestURI || s.limiter != nil {
			continue
		}
		for _, h := range slices.Backward(s.holds) {
			if err := h.release(); !errors.Is(err, core.ErrNotHeld) {
				errs = append(errs, err)
			}
		}
	}
	if errs == nil {
		return core.ErrNotHeld
	}
	return errors.Join(errs...)
}

// releaseExcept frees the keys of s early, apart from the guess keep, if any.
func (s *scope) releaseExcept(keep string) {
	for _, h := range slices.Backward(s.holds) {
		if keep == "" || h.key != keep {
			_ = h.release() // the Locker logs a failure, and a loss ends the context
		}
	}
}

func (s *scope) endHolds() {
	for _, h := range slices.Backward(s.holds) {
		h.end()
	}
}

// A hold is the context of a handler under Lock or Limit. It behaves as the guard's,
// except that it survives an early release.
type hold struct {
	guard  *core.Guard
	parent context.Context
	key    string // set for a permit, or a key that a hidden route could have

	mu sync.Mutex
	// own is made only when somebody waits on the context or releases early.
	// Until then the guard's context answers, which costs no allocation.
	own      context.Context
	cancel   context.CancelCauseFunc
	stop     func() bool // stops watching for the guard's end
	released bool
}

func (h *hold) Deadline() (time.Time, bool) { return h.parent.Deadline() }

func (h *hold) Done() <-chan struct{} {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.separateLocked()
	return h.currentLocked().Done()
}

func (h *hold) Err() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.currentLocked().Err()
}

func (h *hold) Value(key any) any {
	h.mu.Lock()
	own, released := h.own, h.released
	h.mu.Unlock()
	if own != nil {
		// Package context finds a cancelable context by a key whose value is that context.
		if value := own.Value(key); released || value == own {
			return value
		}
	}
	return h.guard.Context().Value(key)
}

// String keeps package fmt out of fields that the mutex guards.
func (h *hold) String() string { return "tierlock.Lock.Context" }

// separateLocked makes h.own, unless the guard's context has already ended.
func (h *hold) separateLocked() {
	if guarded := h.guard.Context(); h.own == nil && guarded.Err() == nil {
		h.own, h.cancel = context.WithCancelCause(h.parent)
		h.stop = context.AfterFunc(guarded, func() { _ = h.Err() })
	}
}

// currentLocked returns the context that answers for h, after passing the
// guard's end on to it.
func (h *hold) currentLocked() context.Context {
	guarded := h.guard.Context()
	if h.own == nil {
		return guarded
	}
	// The parent's end reaches h.own by itself, and with the right error.
	if !h.released && guarded.Err() != nil && h.parent.Err() == nil {
		h.cancel(context.Cause(guarded))
	}
	return h.own
}

// release unlocks, and leaves the context alive unless the lease was lost.
func (h *hold) release() error {
	h.mu.Lock()
	h.separateLocked()
	h.released = h.released || h.currentLocked().Err() == nil
	cancel := h.cancel
	h.mu.Unlock()

	err := h.guard.Unlock()
	if cancel != nil && errors.Is(err, core.ErrLost) {
		cancel(core.ErrLost)
	}
	return err
}

// end unlocks, and ends the context.
func (h *hold) end() {
	h.mu.Lock()
	if h.own != nil {
		h.stop()
	}
	h.mu.Unlock()

	// The work is done whatever Unlock says, so the client must hear of it.
	// The Locker logs a lost lease or a failed release.
	_ = h.guard.Unlock()

	h.mu.Lock()
	defer h.mu.Unlock()
	if h.currentLocked(); h.own != nil {
		h.cancel(nil)
	}
}
