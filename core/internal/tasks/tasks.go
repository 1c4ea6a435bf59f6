// Package tasks counts running goroutines.
package tasks

import "sync"

// A Group is like a [sync.WaitGroup], except that Go may be called at any time,
// even while Wait is about to return.
type Group struct {
	mu      sync.Mutex
	running int
	idle    chan struct{} // made by Wait, and closed when nothing runs
}

// Go runs task in a goroutine.
func (g *Group) Go(task func()) {
	g.mu.Lock()
	g.running++
	g.mu.Unlock()
	go func() {
		defer g.done()
		task()
	}()
}

func (g *Group) done() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.running--; g.running == 0 && g.idle != nil {
		close(g.idle)
		g.idle = nil
	}
}

// Wait returns when no task is running.
func (g *Group) Wait() {
	g.mu.Lock()
	if g.running > 0 && g.idle == nil {
		g.idle = make(chan struct{})
	}
	idle := g.idle
	g.mu.Unlock()
	if idle != nil {
		<-idle
	}
}
