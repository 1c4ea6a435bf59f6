// Package rig has the servers, clients and checks that the middleware's tests share.
package rig

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"
)

// Patience runs out only in a test that fails.
const Patience = time.Minute

// Eventually returns when done reports true.
func Eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for began := time.Now(); !done(); time.Sleep(time.Millisecond) {
		if time.Since(began) > Patience {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// Want fails the test unless got is want.
func Want[T comparable](t testing.TB, what string, got, Want T) {
	t.Helper()
	if got != Want {
		t.Errorf("%s: got %.300v, want %.300v", what, fmt.Sprint(got), fmt.Sprint(Want))
	}
}

// A Counter is a handler that answers with the number of its run.
type Counter struct{ atomic.Int64 }

// Serve counts a run.
func (c *Counter) Serve(w http.ResponseWriter, _ *http.Request) {
	_, _ = fmt.Fprint(w, "run ", c.Add(1))
}

// A Gate stops handlers until it is opened, or the test ends.
type Gate struct {
	Entered chan struct{}
	Opened  context.Context
	Open    context.CancelFunc
}

// NewGate returns a closed Gate.
func NewGate(t *testing.T) *Gate {
	g := &Gate{Entered: make(chan struct{}, 100)}
	g.Opened, g.Open = context.WithCancel(t.Context())
	return g
}

// Pass sends on Entered, and returns when the gate is open.
func (g *Gate) Pass() {
	g.Entered <- struct{}{}
	<-g.Opened.Done()
}
