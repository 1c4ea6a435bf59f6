package rig

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/tierlock/tierlock/core"
)

// A Locker has a log that tests can read. Nothing may be held when its test ends.
type Locker struct {
	*core.Locker
	mu  sync.Mutex
	log bytes.Buffer
}

// NewLocker returns a Locker on the in-process back end.
func NewLocker(t testing.TB, opts ...core.Option) *Locker {
	return NewLockerOn(t, core.InProcess(), opts...)
}

// NewLockerOn returns a Locker on b.
func NewLockerOn(t testing.TB, b core.Backend, opts ...core.Option) *Locker {
	t.Helper()
	l := new(Locker)
	var err error
	if l.Locker, err = core.New("test", b, append(opts, core.WithLogger(slog.New(slog.NewTextHandler(l, nil))))...); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), Patience)
		defer cancel()
		if err := l.Close(ctx); err != nil {
			t.Errorf("something was left held: %v", err)
		}
	})
	return l
}

func (l *Locker) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.log.Write(p)
}

// Logged counts how often the log has text.
func (l *Locker) Logged(text string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Count(l.log.String(), text)
}

// Held lists the keys that are held now.
func (l *Locker) Held() string {
	var keys []string
	for _, k := range l.Snapshot().Keys {
		if k.Held > 0 {
			keys = append(keys, k.Key)
		}
	}
	slices.Sort(keys)
	return strings.Join(keys, " ")
}

// TellHeld is a handler that answers with the keys that are held.
func (l *Locker) TellHeld(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, l.Held()) }

// Hold takes a key until the result is called, or the test ends.
func (l *Locker) Hold(t *testing.T, key string, opts ...core.LockOption) (unlock func()) {
	t.Helper()
	g, err := l.Lock(t.Context(), key, opts...)
	if err != nil {
		t.Fatal(err)
	}
	unlock = func() { _ = g.Unlock() }
	t.Cleanup(unlock)
	return unlock
}

// AwaitWaiters returns when n callers are waiting.
func (l *Locker) AwaitWaiters(t *testing.T, n int) {
	t.Helper()
	Eventually(t, fmt.Sprint(n, " waiters"), func() bool { return l.Snapshot().Waiters == n })
}
