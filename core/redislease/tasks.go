package redislease

import (
	"context"
	"sync"
	"time"
)

// closeWait bounds how long Close waits for goroutines. One that is stuck in a
// read can't be interrupted, and ends with the client's timeout.
const closeWait = 100 * time.Millisecond

// tasks owns a session's goroutines.
type tasks struct {
	ctx    context.Context // ends at stop
	cancel context.CancelFunc

	mu      sync.Mutex // orders start and stop; taken last
	running sync.WaitGroup
}

func newTasks() *tasks {
	t := &tasks{}
	t.ctx, t.cancel = context.WithCancel(context.Background())
	return t
}

// start runs fn in a goroutine, or reports false after stop.
func (t *tasks) start(fn func()) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ctx.Err() != nil {
		return false
	}
	t.running.Go(fn)
	return true
}

func (t *tasks) stop() {
	t.mu.Lock()
	t.cancel()
	t.mu.Unlock()

	ctx, done := context.WithTimeout(context.Background(), closeWait)
	go func() {
		t.running.Wait()
		done()
	}()
	<-ctx.Done()
}
