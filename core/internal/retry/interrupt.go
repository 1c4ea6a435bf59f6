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
	cancel context.CancelFunc // of the try that is running, if any
	due    time.Time          // when that try's time is up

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
	if i.fired = true; i.cancel != nil {
		i.cancel()
	}
}

// run makes one try within the limit. Unless i is nil, it can end the try sooner.
func (i *Interrupt) run(limit *TimeLimit, call Call) error {
	if i == nil {
		return call.recovering(limit.Context())
	}
	caller := i.caller
	ctx, cancel := context.WithCancel(caller)
	defer cancel()
	due := time.Now().Add(limit.length)
	if caller.Err() != nil || !i.begin(cancel, due) {
		return ErrInterrupted
	}
	err := call.recovering(&tryContext{ctx, due})
	if fired := i.end(); err != nil && (fired || caller.Err() != nil) {
		return ErrInterrupted
	}
	return err
}

func (i *Interrupt) begin(cancel context.CancelFunc, due time.Time) bool {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.fired {
		return false
	}
	if i.cancel, i.due = cancel, due; i.firesAt.IsZero() || due.Before(i.firesAt) {
		i.armLocked()
	}
	return true
}

func (i *Interrupt) armLocked() {
	if i.firesAt = i.due; i.timer == nil {
		i.timer = time.AfterFunc(time.Until(i.due), i.expire)
	} else {
		i.timer.Reset(time.Until(i.due))
	}
}

func (i *Interrupt) end() (fired bool) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.cancel = nil
	return i.fired
}

func (i *Interrupt) expire() {
	i.mu.Lock()
	defer i.mu.Unlock()
	switch i.firesAt = (time.Time{}); {
	case i.cancel == nil:
	case time.Now().Before(i.due): // it was set for an earlier try
		i.armLocked()
	default:
		i.cancel()
	}
}

// A tryContext shows a back end the try's deadline in place of the caller's, and none
// of the caller's values: the call is made for all who wait, and may outlive its caller.
type tryContext struct {
	context.Context
	due time.Time
}

func (c *tryContext) Deadline() (time.Time, bool) { return c.due, true }
func (c *tryContext) Value(any) any               { return nil }

// AfterFunc lets package context derive from c without a goroutine.
func (c *tryContext) AfterFunc(f func()) func() bool { return context.AfterFunc(c.Context, f) }
