package retry

import (
	"context"
	"errors"
	"sync"
	"time"
)

// ErrInterrupted ends a call that nobody waits for any more. It is neither an answer
// nor a failure of the store.
var ErrInterrupted = errors.New("tierlock: store call interrupted")

// An Interrupt lets a call be ended early, by a context or by another goroutine. It
// serves one call after another.
type Interrupt struct {
	mu     sync.Mutex
	caller context.Context
	fired  bool
	try    *tryContext // that is running, if any

	// The timer is left running from try to try, since nearly all end long before it fires.
	timer   *time.Timer
	firesAt time.Time // or zero
}

// Reset makes i ready for the next call, which is to end with caller.
func (i *Interrupt) Reset(caller context.Context) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.caller, i.fired = caller, false
}

// Fire ends the try that is running, and prevents any other until Reset.
func (i *Interrupt) Fire() {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.fired = true
	i.endTryLocked()
}

// run makes one try within the limit. Unless i is nil, it can end the try sooner.
func (i *Interrupt) run(limit *TimeLimit, call Call) error {
	if i == nil {
		return call.recovering(limit.Context())
	}
	try := &tryContext{interrupt: i, due: time.Now().Add(limit.length)}
	if i.caller.Err() != nil || !i.begin(try) {
		return ErrInterrupted
	}
	err := call.recovering(try)
	if fired := i.end(); err != nil && (fired || i.caller.Err() != nil) {
		return ErrInterrupted
	}
	return err
}

func (i *Interrupt) begin(try *tryContext) bool {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.fired {
		return false
	}
	if i.try = try; i.firesAt.IsZero() || try.due.Before(i.firesAt) {
		i.armLocked()
	}
	return true
}

func (i *Interrupt) end() (fired bool) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.endTryLocked()
	return i.fired
}

func (i *Interrupt) endTryLocked() {
	if i.try != nil && i.try.cancel != nil {
		i.try.cancel()
	}
	i.try = nil
}

func (i *Interrupt) armLocked() {
	if i.firesAt = i.try.due; i.timer == nil {
		i.timer = time.AfterFunc(time.Until(i.firesAt), i.expire)
	} else {
		i.timer.Reset(time.Until(i.firesAt))
	}
}

func (i *Interrupt) expire() {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.firesAt = (time.Time{}); i.try != nil && time.Now().Before(i.try.due) { // it was set for an earlier try
		i.armLocked()
	} else {
		i.endTryLocked()
	}
}

// A tryContext shows a back end the try's deadline in place of the caller's, and none
// of the caller's values: the call is made for all who wait, and may outlive its caller.
type tryContext struct {
	interrupt *Interrupt
	due       time.Time

	// These are made when the back end first looks, since a child costs the caller's
	// context several allocations. The interrupt's mutex guards them.
	ctx    context.Context
	cancel context.CancelFunc
}

func (c *tryContext) cancelable() context.Context {
	i := c.interrupt
	i.mu.Lock()
	defer i.mu.Unlock()
	switch {
	case c.ctx != nil:
	case i.try == c:
		c.ctx, c.cancel = context.WithCancel(i.caller)
	default: // the try is over
		c.ctx, c.cancel = context.WithCancel(context.Background())
		c.cancel()
	}
	return c.ctx
}

func (c *tryContext) Done() <-chan struct{}       { return c.cancelable().Done() }
func (c *tryContext) Err() error                  { return c.cancelable().Err() }
func (c *tryContext) Deadline() (time.Time, bool) { return c.due, true }
func (c *tryContext) Value(any) any               { return nil }

// AfterFunc lets package context derive from c without a goroutine.
func (c *tryContext) AfterFunc(f func()) func() bool { return context.AfterFunc(c.cancelable(), f) }

// String keeps package fmt out of fields that a mutex guards.
func (c *tryContext) String() string { return "tierlock.storeCall" }
