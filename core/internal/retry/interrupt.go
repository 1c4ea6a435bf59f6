package retry

import (
	"context"
	"errors"
	"sync"
)

// ErrInterrupted ends a call whose answer nobody needs any more.
var ErrInterrupted = errors.New("tierlock: store call interrupted")

// An Interrupt lets another goroutine end one call early. The zero value is ready for use.
type Interrupt struct {
	mu     sync.Mutex
	fired  bool
	cancel context.CancelFunc // of the latest try
}

// Fire ends the try that is running, and prevents any other.
func (i *Interrupt) Fire() {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.fired = true; i.cancel != nil {
		i.cancel()
	}
}

// Run makes one try that Fire can end. The error is then [ErrInterrupted], which
// [Client.Do] takes for neither an answer nor a failure.
func (i *Interrupt) Run(ctx context.Context, call Call) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if !i.proceed(cancel) {
		return ErrInterrupted
	}
	err := call(ctx)
	if err != nil && !i.proceed(nil) {
		return ErrInterrupted
	}
	return err
}

// proceed sets the function that Fire calls, and reports false if it has fired already.
func (i *Interrupt) proceed(cancel context.CancelFunc) bool {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.cancel = cancel
	return !i.fired
}
