// The race detector would make this take minutes, so .ci/test also runs it without.

//go:build !race

package core_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/tierlock/tierlock/core"
)

// churn passes new keys through the pool, which takes only contended ones.
func churn(t *testing.T, l *core.Locker, from, to int, meanwhile func()) {
	ctx := context.Background()
	for i := from; i < to; i++ {
		key := "other:" + strconv.Itoa(i)
		g, err := l.Lock(ctx, key)
		if err != nil {
			t.Fatal(err)
		}
		if _, err := l.TryLock(ctx, key); err == nil {
			t.Fatalf("%s has two holders", key)
		}
		if err := g.Unlock(); err != nil {
			t.Fatal(err)
		}
		if i%1000 == 0 {
			meanwhile()
		}
	}
}

func TestAMillionKeysEvictNoHolderAndLeaveNoMemoryOrSeries(t *testing.T) {
	const poolSize, bytesPerKey = 10_000, 500
	m := newMeter()
	l := newLocker(t, core.InProcess(), m.option(), core.WithLease(time.Hour))
	empty := heap()
	held := mustLock(t, t.Context(), l, "held")
	stillExclusive := func() { wantBusy(t, l, "held") }

	churn(t, l, 0, 1000, stillExclusive)
	series := m.series(t)
	churn(t, l, 1000, 1_000_000, stillExclusive)
	want(t, "series", m.series(t), series)
	want(t, "pool look-ups", m.sum(t, "tierlock.pool.lookups") >= 1_000_000, true)

	grown := heap() - empty
	t.Logf("the heap grew by %d bytes", grown)
	if grown > poolSize*bytesPerKey {
		t.Errorf("the heap grew by %d bytes, for a pool of %d keys", grown, poolSize)
	}
	want(t, "keys in a snapshot", len(l.Snapshot().Keys), 100)
	mustUnlock(t, held)
	wantFree(t, l, "held")
}

func (m meter) series(t *testing.T) (n int) {
	for _, metric := range m.collect(t) {
		switch data := metric.Data.(type) {
		case metricdata.Sum[int64]:
			n += len(data.DataPoints)
		case metricdata.Histogram[float64]:
			n += len(data.DataPoints)
		}
	}
	return n
}
