package middleware_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"go.uber.org/goleak"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/middleware"
)

// patience runs out only in a test that fails.
const patience = time.Minute

func TestMain(m *testing.M) {
	gin.SetMode(gin.ReleaseMode)
	goleak.VerifyTestMain(m)
}

// A locker has a log that tests can read. Nothing may be held when its test ends.
type locker struct {
	*core.Locker
	mu  sync.Mutex
	log bytes.Buffer
}

func newLocker(t testing.TB, opts ...core.Option) *locker {
	return newLockerOn(t, core.InProcess(), opts...)
}

func newLockerOn(t testing.TB, b core.Backend, opts ...core.Option) *locker {
	t.Helper()
	l := new(locker)
	var err error
	if l.Locker, err = core.New("test", b, append(opts, core.WithLogger(slog.New(slog.NewTextHandler(l, nil))))...); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		if err := l.Close(ctx); err != nil {
			t.Errorf("something was left held: %v", err)
		}
	})
	return l
}

func (l *locker) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.log.Write(p)
}

func (l *locker) logged(text string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Count(l.log.String(), text)
}

// held lists the keys that are held now.
func (l *locker) held() string {
	var keys []string
	for _, k := range l.Snapshot().Keys {
		if k.Held > 0 {
			keys = append(keys, k.Key)
		}
	}
	slices.Sort(keys)
	return strings.Join(keys, " ")
}

// tellHeld is a handler that answers with the keys that are held.
func (l *locker) tellHeld(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, l.held()) }

// hold takes a key until the result is called, or the test ends.
func (l *locker) hold(t *testing.T, key string, opts ...core.LockOption) (unlock func()) {
	t.Helper()
	g, err := l.Lock(t.Context(), key, opts...)
	if err != nil {
		t.Fatal(err)
	}
	unlock = func() { _ = g.Unlock() }
	t.Cleanup(unlock)
	return unlock
}

func (l *locker) awaitWaiters(t *testing.T, n int) {
	t.Helper()
	eventually(t, fmt.Sprint(n, " waiters"), func() bool { return l.Snapshot().Waiters == n })
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for began := time.Now(); !done(); time.Sleep(time.Millisecond) {
		if time.Since(began) > patience {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func want[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %.300v, want %.300v", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

// A counter is a handler that answers with the number of its run.
type counter struct{ atomic.Int64 }

func (c *counter) serve(w http.ResponseWriter, _ *http.Request) {
	_, _ = fmt.Fprint(w, "run ", c.Add(1))
}

// A gate stops handlers until it is opened, or the test ends.
type gate struct {
	entered chan struct{}
	opened  context.Context
	open    context.CancelFunc
}

func newGate(t *testing.T) *gate {
	g := &gate{entered: make(chan struct{}, 100)}
	g.opened, g.open = context.WithCancel(t.Context())
	return g
}

func (g *gate) pass() {
	g.entered <- struct{}{}
	<-g.opened.Done()
}

// A server is on a real socket.
type server struct {
	*httptest.Server
	t *testing.T
}

func (s stack) serve(t *testing.T, ls layers, rs routes, opts ...func(*httptest.Server)) server {
	return serve(t, s.build(ls, rs), opts...)
}

func serve(t *testing.T, h http.Handler, opts ...func(*httptest.Server)) server {
	s := httptest.NewUnstartedServer(h)
	s.Config.ErrorLog = log.New(io.Discard, "", 0)
	for _, opt := range opts {
		opt(s)
	}
	s.Start()
	t.Cleanup(s.Close)
	s.Client().CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	transport := s.Client().Transport.(*http.Transport)
	transport.DisableCompression, transport.Protocols = true, s.Config.Protocols
	return server{s, t}
}

func http1(*httptest.Server) {}

func http2(s *httptest.Server) {
	s.Config.Protocols = new(http.Protocols)
	s.Config.Protocols.SetUnencryptedHTTP2(true)
}

var protocols = map[string]func(*httptest.Server){"HTTP/1.1": http1, "HTTP/2.0": http2}

// A response is whole, and its body decompressed.
type response struct {
	t               *testing.T
	request, proto  string
	status          int
	header, trailer http.Header
	body            string
}

// request takes a line such as "POST /orders", and header lines.
func (s server) request(ctx context.Context, line string, body io.Reader, headers ...string) *http.Request {
	method, target, _ := strings.Cut(line, " ")
	r, err := http.NewRequestWithContext(ctx, method, s.URL+target, body)
	if err != nil {
		panic(err)
	}
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		r.Header.Add(name, value)
	}
	return r
}

func (s server) do(line, body string, headers ...string) response {
	s.t.Helper()
	return s.send(s.request(s.t.Context(), line, strings.NewReader(body), headers...))
}

// start is do in the background.
func (s server) start(line, body string, headers ...string) <-chan response {
	done := make(chan response, 1)
	go func() { done <- s.do(line, body, headers...) }()
	return done
}

func (s server) send(r *http.Request) response {
	s.t.Helper()
	got := response{t: s.t, request: r.Method + " " + r.URL.RequestURI()}
	res, err := s.Client().Do(r)
	if err != nil {
		s.t.Errorf("%.100s: %v", got.request, err)
		return got
	}
	defer res.Body.Close()
	body, err := io.ReadAll(res.Body)
	if err == nil && res.Header.Get("Content-Encoding") == "gzip" && len(body) > 0 {
		var unzipped io.Reader
		if unzipped, err = gzip.NewReader(bytes.NewReader(body)); err == nil {
			body, err = io.ReadAll(unzipped)
		}
	}
	if err != nil {
		s.t.Errorf("reading the answer to %s: %v", got.request, err)
	}
	got.proto, got.status, got.header, got.trailer, got.body = res.Proto, res.StatusCode, res.Header, res.Trailer, string(body)
	return got
}

// dial sends the start of a request, byte for byte.
func (s server) dial(lines ...string) net.Conn {
	s.t.Helper()
	conn, err := net.Dial("tcp", s.Listener.Addr().String())
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(patience))
	if _, err := io.WriteString(conn, strings.Join(lines, "\r\n")); err != nil {
		s.t.Fatal(err)
	}
	return conn
}

func (r response) want(status int, body string) response {
	r.t.Helper()
	if r.status != status || r.body != body {
		r.t.Errorf("%.100s: got %d %.300q, want %d %.300q", r.request, r.status, r.body, status, body)
	}
	return r
}

func (r response) wantReplayed(replayed bool) response {
	r.t.Helper()
	want(r.t, r.request+" is marked as a replay", r.header.Get("Idempotent-Replayed") == "true", replayed)
	return r
}

// wantRefusal checks the form of a refusal, and that its detail mentions each text.
func (r response) wantRefusal(status int, code string, mentions ...string) middleware.Refusal {
	r.t.Helper()
	var problem struct {
		Type, Title string
		middleware.Refusal
	}
	if err := json.Unmarshal([]byte(r.body), &problem); err != nil || r.status != status || problem.Code != code {
		r.t.Errorf("%.100s: got %d %.300q, want %d %s", r.request, r.status, r.body, status, code)
		return problem.Refusal
	}
	want(r.t, "Content-Type", r.header.Get("Content-Type"), "application/problem+json")
	want(r.t, "status in the body", problem.Status, status)
	want(r.t, "title", problem.Title, http.StatusText(status))
	retry := r.header.Get("Retry-After")
	want(r.t, "has Retry-After", retry != "" && retry != "0", slices.Contains([]int{409, 429, 503}, status))
	for _, text := range mentions {
		if !strings.Contains(problem.Detail, text) {
			r.t.Errorf("%.100s: %q does not mention %q", r.request, problem.Detail, text)
		}
	}
	return problem.Refusal
}
