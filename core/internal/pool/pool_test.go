package pool

import (
	"math"
	"runtime"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestAPoolHoldsItsSizeAndNoMore(t *testing.T) {
	const size = 1000
	p, err := New[int](size, size)
	if err != nil {
		t.Fatal(err)
	}
	defer p.Close()
	for i := range 3 * size {
		p.Put(strconv.Itoa(i), i, 1, time.Hour)
		p.Wait()
	}
	kept := map[string]int{}
	p.Each(func(key string, value int) { kept[key] = value })
	if len(kept) != size {
		t.Errorf("it holds %d values", len(kept))
	}
	for key, value := range kept {
		if got, ok := p.Get(key); !ok || got != value || key != strconv.Itoa(value) {
			t.Errorf("%s has %d, %v", key, got, ok)
		}
	}
}

func TestCloseMayOverlapOtherCalls(t *testing.T) {
	for range 50 {
		p, err := New[int](10, 10)
		if err != nil {
			t.Fatal(err)
		}
		var wg sync.WaitGroup
		wg.Go(p.Close)
		for i := range 100 {
			p.Put("k", i, 1, time.Hour)
		}
		wg.Wait()
		if _, ok := p.Get("k"); ok {
			t.Fatal("a closed pool has a value")
		}
	}
}

func TestAValueLastsExactlyItsTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, _ := New[int](10, 10)
		defer p.Close()
		p.Put("for ever", 1, 1, math.MaxInt64)
		p.Put("k", 1, 1, time.Minute)
		p.Wait()
		time.Sleep(time.Minute - time.Nanosecond)
		_, before := p.Get("k")
		time.Sleep(time.Nanosecond)
		_, after := p.Get("k")
		var listed []string
		p.Each(func(key string, _ int) { listed = append(listed, key) })
		if !before || after || len(listed) != 1 {
			t.Errorf("found %v just before its end and %v at it; listed %q", before, after, listed)
		}
	})
}

func TestMemoryDoesNotGrowWithTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size = 200
		p, _ := New[int](size, size)
		defer p.Close()
		heapAfter := func(rounds int) int64 {
			for range rounds {
				for range size {
					time.Sleep(5 * time.Second / size)
					p.Put(time.Now().String(), 1, 1, 24*time.Hour)
				}
				p.Wait()
			}
			var stats runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&stats)
			return int64(stats.HeapAlloc)
		}
		if early, late := heapAfter(20), heapAfter(200); late-early > 300<<10 {
			t.Errorf("the heap grew by %d bytes", late-early)
		}
	})
}
