package recipes

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/locktest"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	m.Run()
}

const lease = 10 * time.Second // the default

var errFailed = errors.New("the database failed")

// A world is three processes on one store. Its clock is fake, and starts at midnight.
type world struct {
	*testing.T
	*locktest.Store
	lockers []*core.Locker
}

// inWorld fails if a goroutine is left once the test's context has ended.
func inWorld(t *testing.T, name string, test func(world)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			store := locktest.NewStore()
			t.Cleanup(store.Close)
			test(world{t, store, []*core.Locker{store.NewLocker(), store.NewLocker(), store.NewLocker()}})
		})
	})
}

// start runs f in the background, until the test is over. The result waits for it.
func (w world) start(f func()) (wait func()) {
	var wg sync.WaitGroup
	wg.Go(f)
	w.Cleanup(wg.Wait)
	synctest.Wait()
	return wg.Wait
}

// restartAfter replaces every process, after a long time with none.
func (w world) restartAfter(d time.Duration) {
	w.Close()
	time.Sleep(d)
	for i := range w.lockers {
		w.lockers[i] = w.NewLocker()
	}
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func want[T comparable](w world, what string, got, want T) {
	w.Helper()
	if got != want {
		w.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func (w world) wantErr(what string, err, target error) {
	w.Helper()
	if !errors.Is(err, target) {
		w.Fatalf("%s: got %v, want %v", what, err, target)
	}
}

// atOnce calls f(0) to f(n-1) side by side.
func atOnce(n int, f func(i int)) {
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { f(i) })
	}
	wg.Wait()
}

// A journal is a list of events that goroutines can add to.
type journal struct {
	mu     sync.Mutex
	events []string
}

func (j *journal) add(event string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.events = append(j.events, event)
}

// take returns the events since it was last called.
func (j *journal) take() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	defer func() { j.events = nil }()
	return strings.Join(j.events, ", ")
}

// send posts a body, with headers that are given as names and values.
func send(h http.Handler, body string, header ...string) *httptest.ResponseRecorder {
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/", strings.NewReader(body))
	for i := 0; i < len(header); i += 2 {
		r.Header.Set(header[i], header[i+1])
	}
	h.ServeHTTP(w, r)
	return w
}

// A pipeListener carries HTTP on the fake clock, which a socket would stop.
type pipeListener struct {
	conns  chan net.Conn
	closed context.Context
	close  context.CancelFunc
}

func listen() (*pipeListener, *http.Client) {
	l := &pipeListener{conns: make(chan net.Conn)}
	l.closed, l.close = context.WithCancel(context.Background())
	return l, &http.Client{Transport: &http.Transport{DialContext: l.dial, DisableKeepAlives: true}}
}

func (l *pipeListener) dial(context.Context, string, string) (net.Conn, error) {
	client, server := net.Pipe()
	select {
	case l.conns <- server:
		return client, nil
	case <-l.closed.Done():
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed.Done():
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Close() error   { l.close(); return nil }
func (l *pipeListener) Addr() net.Addr { return &net.UnixAddr{Net: "pipe"} }
