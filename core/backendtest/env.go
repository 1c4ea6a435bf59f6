package backendtest

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"log/slog"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tierlock/tierlock/core"
)

const (
	// maxDelay is the longest stall that a case tolerates. It must stay well below the long
	// lease, or an expiry could pass for a release.
	maxDelay = 10 * time.Second

	key = "stock:42"
)

// An env is what one case runs in.
type env struct {
	testing.TB
	backend     func(lease time.Duration) core.Backend
	short, long time.Duration // leases
	namespace   string
}

func newEnv(t testing.TB, backend func(time.Duration) core.Backend, short, long time.Duration) *env {
	return &env{TB: t, backend: backend, short: short, long: long, namespace: "backendtest-" + randomID()}
}

func randomID() string {
	var id [8]byte
	rand.Read(id[:])
	return hex.EncodeToString(id[:])
}

// withNamespace returns e with another namespace.
func (e env) withNamespace(namespace string) *env {
	e.namespace = namespace
	return &e
}

// ctx returns a context for one call.
func (e *env) ctx() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), 3*maxDelay)
	e.Cleanup(cancel)
	return ctx
}

func (e *env) must(what string, err error) {
	e.Helper()
	if err != nil {
		e.Fatalf("%s: %v", what, err)
	}
}

func (e *env) wantError(what string, got, want error) {
	e.Helper()
	if !errors.Is(got, want) {
		e.Fatalf("%s: got error %v, want %v", what, got, want)
	}
}

// eventually polls for something that must happen once a short lease has run out.
func (e *env) eventually(what string, done func() bool) {
	e.Helper()
	limit := time.Now().Add(e.expiryLimit())
	for pause := time.Millisecond; ; pause = min(2*pause, e.short/10) {
		late := time.Now().After(limit)
		if done() {
			return
		}
		if late {
			e.Fatalf("waited %v in vain for %s", e.expiryLimit(), what)
		}
		time.Sleep(pause)
	}
}

func (e *env) expiryLimit() time.Duration { return 2*e.short + maxDelay }

// mustHaveLasted is called when something that began at start is seen to have
// ended. It fails if less than a short lease has passed, allowing for a store
// that counts milliseconds on a clock that runs a little fast.
func (e *env) mustHaveLasted(what string, start time.Time) {
	e.Helper()
	if age := time.Since(start); age < e.short-e.short/100-time.Millisecond {
		e.Fatalf("%s ended within %v, but should last %v", what, age, e.short)
	}
}

// A process is one session. Its tickets are numbered from 1, so they are the
// same as those of other processes.
type process struct {
	*env
	session core.Session
	close   func() error
	lastID  atomic.Uint64

	mu      sync.Mutex
	notices []core.Notice
}

func (e *env) open(lease time.Duration) *process {
	e.Helper()
	p := &process{env: e}
	var err error
	p.session, err = e.backend(lease).Open(core.Settings{
		Namespace: e.namespace,
		ID:        randomID(),
		Lease:     lease,
		Logger:    slog.New(slog.DiscardHandler),
		Notify: func(n core.Notice) {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.notices = append(p.notices, n)
		},
	})
	e.must("Open", err)
	p.close = sync.OnceValue(p.session.Close)
	e.Cleanup(func() {
		if err := p.close(); err != nil {
			e.Errorf("Close: %v", err)
		}
	})
	return p
}

// takeNotices returns the notices that came since it was last called.
func (p *process) takeNotices() []core.Notice {
	p.mu.Lock()
	defer p.mu.Unlock()
	notices := p.notices
	p.notices = nil
	return notices
}

// need returns p's session as one with an optional ability, or skips the case.
func need[S core.Session](p *process) S {
	p.Helper()
	s, ok := p.session.(S)
	if !ok {
		p.Skipf("the session is not a %v", reflect.TypeFor[S]())
	}
	return s
}

// oddKeys differ from each other, but not to a store that folds, trims, cuts,
// unescapes or matches them, or that lets one be the parent of another.
func oddKeys() []string {
	var everyByte [256]byte
	for i := range everyByte {
		everyByte[i] = byte(i)
	}
	long := strings.Repeat("\xff", core.MaxKeyLen-1)
	return []string{
		"a", "A", "a ", " a", "a\x00", "a\x00b", "a\n", "á", "a\u0301", "%61",
		"a/", "/a", "a/b", "a//b", "a%2Fb", "a/x", "a/s", "a:b", "a0", "/", ".", "..", "a/../a",
		"*", "a*", "%", "_", "?", "{a}", "}a", "{}", "'", `"`, `\`, "'; --",
		"0", "00", "\x00", "\xfe", "\xff", "\ufffd", "🔒", string(everyByte[:]),
		long, long + "a", long + "b",
	}
}

// A scopedKey is a key in a namespace.
type scopedKey struct{ namespace, key string }

// oddScopedKeys differ from each other, but not to a store that is careless with
// namespaces, or joins them to keys without escaping.
func (e *env) oddScopedKeys() []scopedKey {
	ns := e.namespace
	long := ns + strings.Repeat("\xff", 127-len(ns))
	keys := []scopedKey{
		{ns, "b"}, {strings.ToUpper(ns), "b"}, {ns + " ", "b"},
		{long + "a", "b"}, {long + "b", "b"},
	}
	for _, sep := range []string{"", "/", ":", "\x00"} {
		keys = append(keys, scopedKey{ns, "a" + sep + "b"}, scopedKey{ns + sep + "a", "b"})
	}
	return keys
}
