package core_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/tierlock/tierlock/core"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const lease = 10 * time.Second // the default

// bubble runs a test on a fake clock. It fails if a goroutine is left at the end.
func bubble(t *testing.T, name string, test func(*testing.T)) {
	t.Helper()
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

// pass lets time pass, and then everything happen that is due.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func newLocker(t testing.TB, b core.Backend, opts ...core.Option) *core.Locker {
	t.Helper()
	l, err := core.New("test", b, append([]core.Option{core.WithLogger(slog.New(slog.DiscardHandler))}, opts...)...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = l.Close(ended()) }) // some tests leave holders on purpose
	return l
}

func ended() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

func mustLock(t testing.TB, ctx context.Context, l *core.Locker, key string, opts ...core.LockOption) *core.Guard {
	t.Helper()
	g, err := l.Lock(ctx, key, opts...)
	if err != nil {
		t.Fatalf("Lock(%q): %v", key, err)
	}
	return g
}

func mustUnlock(t testing.TB, guards ...*core.Guard) {
	t.Helper()
	for _, g := range guards {
		if err := g.Unlock(); err != nil {
			t.Fatalf("Unlock: %v", err)
		}
	}
}

func wantErr(t testing.TB, err error, targets ...error) {
	t.Helper()
	for _, target := range targets {
		if !errors.Is(err, target) {
			t.Fatalf("got error %v, want %v", err, target)
		}
	}
}

func want[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func wantFree(t testing.TB, l *core.Locker, key string) {
	t.Helper()
	mustUnlock(t, mustLock(t, t.Context(), l, key, core.Wait(0)))
}

func wantBusy(t testing.TB, l *core.Locker, key string) {
	t.Helper()
	_, err := l.TryLock(t.Context(), key)
	wantErr(t, err, core.ErrBusy)
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// A caller is a call that runs in a goroutine of the bubble.
type caller struct {
	done   chan struct{}
	cancel context.CancelFunc
	guard  *core.Guard
	err    error
}

// call starts f, and returns once it has ended or blocked.
func call(ctx context.Context, f func(context.Context) (*core.Guard, error)) *caller {
	c := &caller{done: make(chan struct{})}
	ctx, c.cancel = context.WithCancel(ctx)
	go func() {
		defer close(c.done)
		c.guard, c.err = f(ctx)
	}()
	synctest.Wait()
	return c
}

func queue(ctx context.Context, l *core.Locker, key string, opts ...core.LockOption) *caller {
	return call(ctx, func(ctx context.Context) (*core.Guard, error) { return l.Lock(ctx, key, opts...) })
}

func (c *caller) waits(t *testing.T) *caller {
	t.Helper()
	if synctest.Wait(); isClosed(c.done) {
		t.Fatalf("the call should still wait, but returned with error %v", c.err)
	}
	return c
}

func (c *caller) returned(t *testing.T) error {
	t.Helper()
	if synctest.Wait(); !isClosed(c.done) {
		t.Fatal("the call still waits")
	}
	return c.err
}

func (c *caller) holds(t *testing.T) *core.Guard {
	t.Helper()
	if err := c.returned(t); err != nil {
		t.Fatalf("the call failed: %v", err)
	}
	return c.guard
}

// A logbook is a logger whose lines a test can count.
type logbook struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *logbook) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logbook) option() core.Option { return core.WithLogger(slog.New(slog.NewTextHandler(b, nil))) }

func (b *logbook) count(text string) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return strings.Count(b.text.String(), text)
}
