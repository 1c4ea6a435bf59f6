package batch_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/batch"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	key   = "stock"
	lease = 10 * time.Second // the default
)

var errBad = errors.New("bad input")

// A world is one process with a Batcher that doubles numbers, on a fake clock.
type world struct {
	*testing.T
	store   *flakyStore
	locker  *core.Locker
	batcher *batch.Batcher[int, int]

	mu   sync.Mutex
	runs [][]int
	log  bytes.Buffer
}

type runFunc = func(ctx context.Context, key string, in []int) ([]int, error)

func double(_ context.Context, _ string, in []int) ([]int, error) {
	out := make([]int, len(in))
	for i, n := range in {
		out[i] = 2 * n
	}
	return out, nil
}

// slowly is double, a second later, whatever happens to its context.
func slowly(ctx context.Context, key string, in []int) ([]int, error) {
	time.Sleep(time.Second)
	return double(ctx, key, in)
}

// inWorld runs a test on a fake clock. It fails if a goroutine is left at the end.
func inWorld(t *testing.T, test func(*world), opts ...core.Option) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, store: &flakyStore{Backend: core.InProcess()}}
		w.locker = w.open(w.store, append(opts, core.WithLogger(slog.New(slog.NewTextHandler(w, nil))))...)
		w.use(double)
		test(w)
	})
}

func (w *world) open(b core.Backend, opts ...core.Option) *core.Locker {
	l, err := core.New("test", b, opts...)
	if err != nil {
		w.Fatal(err)
	}
	w.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		if err := l.Close(ctx); err != nil || ctx.Err() != nil {
			w.Errorf("something was left in the Locker: %v", err)
		}
	})
	return l
}

// rival is another process on the same store, which no fault touches.
func (w *world) rival() *core.Locker { return w.open(w.store.Backend) }

func (w *world) use(run runFunc, opts ...batch.Option) {
	w.batcher = batch.New(w.locker, func(ctx context.Context, key string, in []int) ([]int, error) {
		w.mu.Lock()
		w.runs = append(w.runs, append([]int(nil), in...))
		w.mu.Unlock()
		return run(ctx, key, in)
	}, opts...)
}

func (w *world) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.log.Write(p)
}

func (w *world) wantLog(text string) {
	w.Helper()
	w.mu.Lock()
	defer w.mu.Unlock()
	if !strings.Contains(w.log.String(), text) {
		w.Errorf("no %q in the log:\n%s", text, &w.log)
	}
}

func (w *world) wantRuns(want string) {
	w.Helper()
	synctest.Wait()
	w.mu.Lock()
	defer w.mu.Unlock()
	if got := fmt.Sprint(w.runs); got != want {
		w.Fatalf("the runs had %s, want %s", got, want)
	}
}

func (w *world) lock(l *core.Locker, opts ...core.LockOption) *core.Guard {
	w.Helper()
	g, err := l.Lock(w.Context(), key, opts...)
	if err != nil {
		w.Fatal(err)
	}
	return g
}

func (w *world) unlock(g *core.Guard) {
	w.Helper()
	if err := g.Unlock(); err != nil {
		w.Fatal(err)
	}
	synctest.Wait()
}

// A caller is a call of Do in a goroutine of its own.
type caller struct {
	w       *world
	in, out int
	err     error
	cancel  context.CancelFunc
	done    atomic.Bool
}

// call starts a call, and returns once it has ended or blocked.
func (w *world) call(ctx context.Context, in int) *caller {
	c := &caller{w: w, in: in}
	ctx, c.cancel = context.WithCancel(ctx)
	go func() {
		c.out, c.err = w.batcher.Do(ctx, key, in)
		c.done.Store(true)
	}()
	synctest.Wait()
	return c
}

// together puts the inputs in one batch, by holding the key while they arrive.
func (w *world) together(inputs ...int) (callers []*caller) {
	holder := w.lock(w.locker)
	for _, in := range inputs {
		callers = append(callers, w.call(w.Context(), in))
	}
	w.unlock(holder)
	return callers
}

func (c *caller) waits() {
	c.w.Helper()
	if synctest.Wait(); c.done.Load() {
		c.w.Fatalf("caller %d should still wait, but got %d, %v", c.in, c.out, c.err)
	}
}

// got checks the caller's answer, and that its error matches all of errs.
func (c *caller) got(out int, errs ...error) {
	c.w.Helper()
	if synctest.Wait(); !c.done.Load() {
		c.w.Fatalf("caller %d still waits", c.in)
	}
	ok := c.out == out && (c.err == nil) == (len(errs) == 0)
	for _, err := range errs {
		ok = ok && errors.Is(c.err, err)
	}
	if !ok {
		c.w.Fatalf("caller %d got %d, %v; want %d, %v", c.in, c.out, c.err, out, errs)
	}
}

func allDoubled(callers ...*caller) {
	for _, c := range callers {
		c.w.Helper()
		c.got(2 * c.in)
	}
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// A flakyStore can go silent, or forget the tickets that it is asked to release.
type flakyStore struct {
	core.Backend
	silent, forgetful atomic.Bool
	acquires          atomic.Int64
}

type flakySession struct {
	core.SharedSession
	core.RecordSession
	store *flakyStore
}

func (s *flakyStore) Open(settings core.Settings) (core.Session, error) {
	session, err := s.Backend.Open(settings)
	return &flakySession{session.(core.SharedSession), session.(core.RecordSession), s}, err
}

func (s *flakyStore) reach(ctx context.Context) error {
	if s.silent.Load() {
		<-ctx.Done()
	}
	return ctx.Err()
}

func (s *flakySession) Acquire(ctx context.Context, req core.AcquireRequest) (core.AcquireResult, error) {
	s.store.acquires.Add(1)
	if err := s.store.reach(ctx); err != nil {
		return core.AcquireResult{}, err
	}
	return s.SharedSession.Acquire(ctx, req)
}

func (s *flakySession) Renew(ctx context.Context, reqs []core.RenewRequest) []error {
	if err := s.store.reach(ctx); err != nil {
		return slices.Repeat([]error{err}, len(reqs))
	}
	return s.SharedSession.Renew(ctx, reqs)
}

func (s *flakySession) Release(ctx context.Context, req core.ReleaseRequest) error {
	if err := s.store.reach(ctx); err != nil {
		return err
	}
	if err := s.SharedSession.Release(ctx, req); !s.store.forgetful.Load() {
		return err
	}
	return core.ErrLost
}

func (s *flakySession) Close() error { return s.SharedSession.Close() }
