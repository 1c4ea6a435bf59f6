package core_test

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/tierlock/tierlock/core"
)

// heap returns the bytes in use.
func heap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // for what sync.Pool keeps
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func lockAndUnlock(tb testing.TB, l *core.Locker) {
	g, err := l.Lock(tb.Context(), "stock:42", core.Named("buy"))
	if err == nil {
		err = g.Unlock()
	}
	if err != nil {
		tb.Fatal(err)
	}
}

// watchful is a back end that looks at its context, as one that does I/O must.
type watchful struct{ core.Backend }

type watchfulSession struct{ core.Session }

func (b watchful) Open(s core.Settings) (core.Session, error) {
	session, err := b.Backend.Open(s)
	return watchfulSession{session}, err
}

func (s watchfulSession) Acquire(ctx context.Context, req core.AcquireRequest) (core.AcquireResult, error) {
	if err := ctx.Err(); err != nil {
		return core.AcquireResult{}, err
	}
	return s.Session.Acquire(ctx, req)
}

// Core adds the guard and the context of the acquire, and two more once the back end
// looks at that. Telemetry without a provider adds none.
func TestAnUncontendedSectionAllocatesAtMostFourTimes(t *testing.T) {
	for allocations, b := range map[float64]core.Backend{2: core.InProcess(), 4: watchful{core.InProcess()}} {
		l := newLocker(t, b)
		want(t, "allocations", testing.AllocsPerRun(1000, func() { lockAndUnlock(t, l) }), allocations)
	}
}

func TestAWaiterCostsUnderAKibibyteAndNoGoroutine(t *testing.T) {
	const waiters = 5000
	l := newLocker(t, core.InProcess())
	held := mustLock(t, t.Context(), l, "k")
	var ready, done sync.WaitGroup
	start := make(chan struct{})
	ready.Add(waiters)
	for range waiters {
		done.Go(func() {
			ready.Done()
			<-start
			if err := l.Do(t.Context(), "k", func(context.Context) error { return nil }, core.Wait(time.Hour)); err != nil {
				t.Error(err)
			}
		})
	}
	ready.Wait()
	before, goroutines := heap(), runtime.NumGoroutine()
	close(start)
	for l.Snapshot().Waiters < waiters {
		time.Sleep(time.Millisecond)
	}
	each, more := (heap()-before)/waiters, runtime.NumGoroutine()-goroutines
	mustUnlock(t, held)
	done.Wait()
	if t.Logf("%d bytes for each waiter", each); each >= 1024 || more > 5 {
		t.Errorf("%d bytes for each waiter, and %d more goroutines", each, more)
	}
}

func BenchmarkTracing(b *testing.B) {
	for _, c := range []struct {
		name   string
		option core.Option
	}{
		{"off", nil},
		{"unsampled", core.WithTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSampler(sdktrace.NeverSample())))},
		{"on", core.WithTracerProvider(sdktrace.NewTracerProvider())},
		{"metrics", newMeter().option()},
	} {
		b.Run(c.name, func(b *testing.B) {
			l := newLocker(b, core.InProcess(), c.option)
			b.ReportAllocs()
			for b.Loop() {
				lockAndUnlock(b, l)
			}
		})
	}
}

// BenchmarkWaiters gives the cost of a section with a queue of each length, beside
// that of a channel, which shows what it costs just to have so many goroutines.
func BenchmarkWaiters(b *testing.B) {
	for _, waiters := range []int{1000, 10_000} {
		b.Run(fmt.Sprint("tierlock/", waiters), func(b *testing.B) {
			l := newLocker(b, core.InProcess())
			held := mustLock(b, b.Context(), l, "stock:42")
			timeQueue(b, waiters, func() { lockAndUnlock(b, l) }, func() { mustUnlock(b, held) })
		})
		b.Run(fmt.Sprint("channel/", waiters), func(b *testing.B) {
			turn := make(chan struct{}, 1)
			timeQueue(b, waiters, func() { turn <- <-turn }, func() { turn <- struct{}{} })
		})
	}
}

func timeQueue(b *testing.B, waiters int, section, open func()) {
	var (
		left        atomic.Int64
		ready, done sync.WaitGroup
	)
	left.Store(int64(b.N))
	ready.Add(waiters)
	for range waiters {
		done.Go(func() {
			for ready.Done(); left.Add(-1) >= 0; {
				section()
			}
		})
	}
	ready.Wait()
	b.ReportAllocs()
	b.ResetTimer()
	open()
	done.Wait()
}

func BenchmarkSnapshot(b *testing.B) {
	l := newLocker(b, core.InProcess())
	for i := range 10_000 {
		mustLock(b, b.Context(), l, fmt.Sprint("key", i))
	}
	for b.Loop() {
		l.Snapshot()
	}
}
