package zklease

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/internal/testrig/testserver"
)

var lockerCases = []serverCase{
	{"HoldForRunsOut", holdForRunsOut},
	{"CloseUnderAHolder", closeUnderAHolder},
	{"RecordsElsewhere", recordsElsewhere},
	{"MissingAbilities", missingAbilities},
}

// newLocker returns a Locker in the test's own namespace.
func newLocker(tb testing.TB, b *Backend, opts ...core.Option) *core.Locker {
	tb.Helper()
	l, err := core.New(tb.Name(), b, append([]core.Option{
		core.WithLease(longLease),
		core.WithStoreTimeout(testserver.Patience),
		core.WithLogger(slog.New(slog.DiscardHandler)),
	}, opts...)...)
	must(tb, err)
	tb.Cleanup(func() { _ = l.Close(tb.Context()) }) // which has ended, so a failed test's holder is not waited for
	return l
}

func lock(t *testing.T, l *core.Locker, key string, opts ...core.LockOption) *core.Guard {
	t.Helper()
	g, err := l.Lock(patient(t), key, opts...)
	must(t, err)
	return g
}

func holdForRunsOut(t *testing.T, s *server) {
	l, rival := newLocker(t, at(s.addr), core.WithLease(2*shortLease)), newLocker(t, at(s.addr))
	other := lock(t, l, "other")
	holder := lock(t, l, "k", core.HoldFor(100*time.Millisecond))
	next := lock(t, rival, "k")
	wantError(t, context.Cause(holder.Context()), core.ErrLost)
	must(t, next.Unlock())
	wantError(t, holder.Unlock(), core.ErrLost)
	must(t, other.Unlock()) // so the session lived on
}

func closeUnderAHolder(t *testing.T, s *server) {
	l, rival := newLocker(t, at(s.addr), core.WithLease(shortLease)), newLocker(t, at(s.addr))
	start := time.Now()
	holder := lock(t, l, "k")
	wantError(t, l.Close(soon(t)), context.DeadlineExceeded)
	receive(t, holder.Lost(), "the holder to be told")
	next := lock(t, rival, "k")
	wantLasted(t, start, shortLease)
	must(t, next.Unlock())
}

func recordsElsewhere(t *testing.T, s *server) {
	records := core.WithRecords(core.InProcess())
	conn, runs := s.client(t), 0
	for i := range 2 {
		l := newLocker(t, at(s.addr), records)
		base, err := namespacePath("/tierlock", t.Name())
		must(t, err)
		result, replayed, err := l.Once(patient(t), "order", []byte("body"), func(ctx context.Context) ([]byte, error) {
			return []byte("paid"), l.Do(ctx, "stock", func(context.Context) error {
				runs++
				wantChildren(t, conn, base+"/stock", 1)
				return nil
			})
		})
		if err != nil || string(result) != "paid" || replayed != (i > 0) || runs != 1 {
			t.Fatalf("call %d: got %q, replayed %v, error %v after %d runs", i, result, replayed, err, runs)
		}
		awaitChildren(t, conn, base, 0)
	}
}

func missingAbilities(t *testing.T, s *server) {
	l := newLocker(t, at(s.addr))
	_, _, err := l.Once(patient(t), "order", nil, func(context.Context) ([]byte, error) {
		t.Error("Once ran with nowhere to keep its record")
		return nil, nil
	})
	wantError(t, err, errors.ErrUnsupported)
	wantError(t, l.ReadOptimistic(patient(t), "k", func(context.Context) error { return nil }), errors.ErrUnsupported)

	// A lease that the server refuses is no outage, to be carried on through.
	_, err = newLocker(t, at(s.addr), core.WithLease(time.Hour)).Lock(patient(t), "k", core.LocalOnOutage())
	wantError(t, err, errors.ErrUnsupported)
}

// BenchmarkHotKey has 4 clients of 64 goroutines each take turns on one key,
// with an empty section. Compare its two results.
func BenchmarkHotKey(b *testing.B) {
	s := startServer(b, anyLease...)
	b.Run("zk.Lock", func(b *testing.B) {
		contend(b, func() func(func()) error {
			conn := s.client(b)
			return func(section func()) error {
				l := zk.NewLock(conn, "/hot", zk.WorldACL(zk.PermAll))
				if err := l.Lock(); err != nil {
					return err
				}
				section()
				return l.Unlock()
			}
		})
	})
	b.Run("tierlock", func(b *testing.B) {
		contend(b, func() func(func()) error {
			l := newLocker(b, at(s.addr), core.WithLease(10*time.Second))
			return func(section func()) error {
				return l.Do(b.Context(), "hot", func(context.Context) error { section(); return nil })
			}
		})
	})
}

func contend(b *testing.B, newClient func() (do func(section func()) error)) {
	var taken, inside atomic.Int64
	section := func() {
		if inside.Add(1) != 1 {
			b.Error("two holders")
		}
		inside.Add(-1)
	}
	var clients [4]func(func()) error
	for i := range clients {
		clients[i] = newClient()
		must(b, clients[i](section))
	}
	b.ResetTimer()
	var wg sync.WaitGroup
	for i := range 64 * len(clients) {
		wg.Go(func() {
			for taken.Add(1) <= int64(b.N) {
				if err := clients[i%len(clients)](section); err != nil {
					b.Error(err)
					return
				}
			}
		})
	}
	wg.Wait()
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "sections/s")
}
