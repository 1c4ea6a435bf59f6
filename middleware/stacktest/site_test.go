package stacktest

import (
	"context"
	"errors"
	"log"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tierlock/tierlock/core"
)

// patience bounds every wait. Only a test that has already failed uses it up.
const patience = 30 * time.Second

var silent = slog.New(slog.DiscardHandler)

// A site is a server and a Locker. It serves one case at a time.
type site struct {
	locker *core.Locker
	logged errorLog // It counts the errors that the Locker logged.
	dial   func() (net.Conn, error)
	// settle returns when the server has finished with one more request.
	settle func()

	front, back swappable // The client talks to front, and a proxy to back.
	backAddr    func() string

	runs    atomic.Int32           // It counts the handler's runs since install.
	onEnter atomic.Pointer[func()] // If set, the handler's next run calls it first.
	heard   atomic.Pointer[chan struct{}]
	request request
	keys    int
}

// openSite starts a site on a loopback port.
func openSite(t *testing.T) *site {
	s := newSite(t)
	served := make(chan struct{}, 2) // At most two requests overlap.
	listener := listen(t)
	s.serve(t, listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer func() { served <- struct{}{} }()
		s.front.ServeHTTP(w, r)
	}))
	s.dial = dialer(listener)
	s.settle = func() {
		select {
		case <-served:
		case <-time.After(patience):
			t.Error("the server never finished with the request")
		}
	}
	s.backAddr = sync.OnceValue(func() string {
		listener := listen(t)
		s.serve(t, listener, &s.back)
		return listener.Addr().String()
	})
	return s
}

// newSite returns a site that has no server yet.
func newSite(t *testing.T) *site {
	s := new(site)
	logger := slog.New(slog.NewTextHandler(&s.logged, &slog.HandlerOptions{Level: slog.LevelError}))
	// Caches of the default size would take longer to make than a case takes to run.
	locker, err := core.New("shop", core.InProcess(), core.WithLogger(logger), core.WithResultCache(1<<18), core.WithPool(16, time.Minute))
	if err != nil {
		t.Fatal(err)
	}
	s.locker = locker
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		if err := locker.Close(ctx); err != nil {
			t.Errorf("the Locker did not close: %v", err)
		}
	})
	return s
}

func listen(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	return listener
}

func dialer(l net.Listener) func() (net.Conn, error) {
	return func() (net.Conn, error) {
		conn, err := net.DialTCP("tcp", nil, l.Addr().(*net.TCPAddr))
		if err != nil {
			return nil, err
		}
		// With lingering, thousands of closed connections would use up the ports.
		return conn, errors.Join(conn.SetLinger(0), conn.SetDeadline(time.Now().Add(patience)))
	}
}

type siteKey struct{}

func (s *site) serve(t *testing.T, l net.Listener, h http.Handler) {
	server := &http.Server{
		Handler:     h,
		ErrorLog:    silentLog(),
		BaseContext: func(net.Listener) context.Context { return context.WithValue(context.Background(), siteKey{}, s) },
	}
	go func() { _ = server.Serve(l) }() // It returns when the server is closed.
	t.Cleanup(func() { _ = server.Close() })
}

func silentLog() *log.Logger { return slog.NewLogLogger(slog.DiscardHandler, slog.LevelError) }

// install makes the site serve c behind p, and takes a new idempotency key.
func (s *site) install(c testCase, p protection) {
	s.front.set(c.build(s, p))
	s.runs.Store(0)
	s.keys++
	s.request = request{path: c.stack.path, key: "key-" + strconv.Itoa(s.keys), payload: c.payload}
}

// send makes the installed case's request, and waits until the server is done with it.
func (s *site) send() answer {
	conn, err := s.dial()
	if err != nil {
		panic(err) // An answer that says so could pass for the server's.
	}
	defer s.settle()
	defer conn.Close() // A proxy that has upgraded waits for this.
	heard := make(chan struct{})
	s.heard.Store(&heard)
	return s.request.exchange(conn, func() { close(heard) })
}

// enter is called as the handler starts.
func (s *site) enter() {
	s.runs.Add(1)
	if f := s.onEnter.Swap(nil); f != nil {
		(*f)()
	}
}

// awaitClient blocks a handler until the client has some of the response's body.
func awaitClient(r *http.Request) { <-*r.Context().Value(siteKey{}).(*site).heard.Load() }

// A swappable is a handler that can be replaced while its server runs.
type swappable struct{ current atomic.Pointer[http.Handler] }

func (s *swappable) set(h http.Handler) { s.current.Store(&h) }

func (s *swappable) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	(*s.current.Load()).ServeHTTP(w, r)
}

// An errorLog counts the lines that are written to it.
type errorLog struct{ lines atomic.Int32 }

func (l *errorLog) Write(p []byte) (int, error) {
	l.lines.Add(1)
	return len(p), nil
}
