package stacktest

import (
	"context"
	"net"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// onFakeClock runs test with a site whose clock moves only when every goroutine
// is blocked. So a deadline passes while the handler waits for it, and never
// sooner. A real socket would stop that clock, so the server listens on pipes.
func onFakeClock(t *testing.T, test func(*testing.T, *site)) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		l := &pipeListener{conns: make(chan net.Conn), closed: make(chan struct{})}
		s.serve(t, l, &s.front)
		s.dial = l.dial
		s.settle = func() { time.Sleep(timeLimit) }
		test(t, s)
	})
}

// outlast returns the error of ctx once it has ended and whatever set its
// deadline has reacted. It is for handlers on the fake clock.
func outlast(ctx context.Context) error {
	<-ctx.Done()
	time.Sleep(time.Millisecond)
	return ctx.Err()
}

type pipeListener struct {
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func (l *pipeListener) dial() (net.Conn, error) {
	client, server := net.Pipe()
	l.conns <- server
	return client, client.SetDeadline(time.Now().Add(2 * timeLimit))
}

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Close() error {
	l.once.Do(func() { close(l.closed) })
	return nil
}

func (l *pipeListener) Addr() net.Addr { return &net.UnixAddr{Net: "pipe", Name: "pipe"} }
