package batch_test

import (
	"context"
	"errors"
	"runtime"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/batch"
)

func newLocker(t testing.TB, store core.Backend, opts ...core.Option) *core.Locker {
	l, err := core.New("test", store, opts...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = l.Close(context.Background()) })
	return l
}

func heap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// Each flood has 64 MiB of inputs, so a Batcher that kept them would show.
func TestMemoryIsBoundedAndBackAtRest(t *testing.T) {
	const limit, flood, size, slack = 64, 4096, 16 << 10, 3 << 20
	inWorld(t, func(w *world) {
		b := batch.New(w.locker, func(_ context.Context, _ string, in [][]byte) ([][]byte, error) { return in, nil })
		var wg sync.WaitGroup
		send := func(key string, patience time.Duration, want error) {
			wg.Go(func() {
				ctx, cancel := context.WithTimeout(w.Context(), patience)
				defer cancel()
				if _, err := b.Do(ctx, key, make([]byte, size)); !errors.Is(err, want) {
					w.Errorf("got %v, want %v", err, want)
				}
			})
			pass(time.Millisecond)
		}
		rest := heap()
		check := func(when string, most int64) {
			if grown := heap() - rest; grown > most+slack {
				w.Errorf("%s the heap has grown by %d KiB", when, grown>>10)
			}
		}

		holder := w.lock(w.locker)
		send(key, time.Hour, nil)
		for range flood {
			send(key, time.Millisecond, core.ErrTimeout)
		}
		check("after many have left a queue that lasts", 0)
		for range limit - 1 {
			send(key, time.Hour, nil)
		}
		for range flood {
			send(key, time.Hour, core.ErrOverloaded)
		}
		check("with a full queue", limit*size)
		w.unlock(holder)
		for i := range flood {
			send(strconv.Itoa(i), time.Hour, nil)
		}
		wg.Wait()
		check("at rest", 0)
		runtime.KeepAlive(b)
	}, core.WithMaxWaiters(limit, limit))
}

func BenchmarkDo(b *testing.B) {
	for _, callers := range []int{1, 1024} {
		b.Run(strconv.Itoa(callers), func(b *testing.B) {
			batcher := batch.New(newLocker(b, core.InProcess()), double)
			b.ReportAllocs()
			var wg sync.WaitGroup
			for range callers {
				wg.Go(func() {
					ctx, cancel := context.WithCancel(context.Background())
					defer cancel()
					for range b.N/callers + 1 {
						if _, err := batcher.Do(ctx, key, 1); err != nil {
							b.Error(err)
						}
					}
				})
			}
			wg.Wait()
		})
	}
}
