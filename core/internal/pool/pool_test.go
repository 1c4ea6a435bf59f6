package pool

import (
	"strconv"
	"sync"
	"testing"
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
