package patience

import (
	"context"
	"sync"
	"time"
)

// A Limit is a context with a timeout, for many calls to share. It wakes those
// that wait in [Await] itself, so that they need not queue on its channel.
type Limit struct {
	context.Context
	cancel context.CancelFunc // never needed: it frees itself when it ends

	mu      sync.Mutex
	waiters []chan struct{} // nil for one that has left
	waiting int
	unhook  func() bool // stops wakeAll from being called
}

// NewLimit returns a Limit that ends with parent, or after d.
func NewLimit(parent context.Context, d time.Duration) *Limit {
	l := new(Limit)
	l.Context, l.cancel = context.WithTimeout(parent, d)
	return l
}

// await receives from wake, and reports false if l ends or gone is closed.
func (l *Limit) await(wake chan struct{}, gone <-chan struct{}) bool {
	l.mu.Lock()
	if l.Err() != nil { // wakeAll may have been and gone
		l.mu.Unlock()
		return false
	}
	place := len(l.waiters)
	l.waiters = append(l.waiters, wake)
	if l.waiting++; l.waiting == 1 {
		l.unhook = context.AfterFunc(l.Context, l.wakeAll)
	}
	l.mu.Unlock()

	woken := true
	if gone == nil {
		<-wake
	} else {
		select {
		case <-wake:
		case <-gone:
			woken = false
		}
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	l.waiters[place] = nil
	if l.waiting--; l.waiting == 0 {
		l.unhook()
		l.waiters = l.waiters[:0]
	}
	return woken && l.Err() == nil
}

func (l *Limit) wakeAll() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, wake := range l.waiters {
		Wake(wake)
	}
}

// String keeps package fmt out of fields that a mutex guards.
func (l *Limit) String() string { return "tierlock store call" }
