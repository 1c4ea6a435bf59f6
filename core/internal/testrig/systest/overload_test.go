package systest

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/internal/testrig/testredis"
)

// Flood has N callers ask for the hot key, and returns when all have their answer.
// It reports the longest time that a refusal took.
func (s *Service) Flood(j Job, r *Report) error {
	var mu sync.Mutex
	crowd(j.N, func() {
		began := time.Now()
		err := s.locker.Do(ctx, hot, func(context.Context) error { return nil }, patient)
		if !errors.Is(err, core.ErrOverloaded) {
			check(err)
			return
		}
		took := time.Since(began)
		mu.Lock()
		defer mu.Unlock()
		r.N, r.Took = r.N+1, max(r.Took, took)
	})
	return nil
}

// Idle runs N goroutines at once, because Go keeps a little memory for each for ever.
func (s *Service) Idle(j Job, _ *Report) error {
	var all sync.WaitGroup
	all.Add(j.N)
	crowd(j.N, func() {
		all.Done()
		all.Wait()
	})
	return nil
}

func TestOverloadIsRefusedAndLeavesNothingBehind(t *testing.T) {
	const limit, slack = 1000, 1 << 20
	f := newFleet(t, testredis.Config{})
	holder, p := f.start(config{Lease: calm}), f.start(config{Lease: calm, MaxWaiters: limit})
	p.do("Idle", Job{N: 11 * limit})
	p.do("Flood", Job{N: 1})
	holder.do("Hold", Job{})
	rest, connections := p.do("Stats", Job{}), f.redis.Stat("connected_clients")

	admitted := p.begin("Flood", Job{N: limit})
	f.await("a full queue", func() bool { return p.do("Stats", Job{}).Waiters == limit })
	full := p.do("Stats", Job{})
	for range 3 { // these return while the key is still held
		want(t, "refusals", p.do("Flood", Job{N: 10 * limit}).N, 10*limit)
	}
	flooded := p.do("Stats", Job{})
	want(t, "memory stayed flat", flooded.Heap < full.Heap+slack, true)
	holder.do("Unlock", Job{})
	want(t, "refusals among the first", admitted().N, 0)

	var after Report
	f.await("goroutines and connections to come to rest", func() bool {
		time.Sleep(200 * time.Millisecond)
		after = p.do("Stats", Job{})
		return after.Goroutines <= rest.Goroutines && f.redis.Stat("connected_clients") <= connections
	})
	want(t, "the heap came to rest", after.Heap < rest.Heap+slack, true)
	want(t, "lock keys left", len(f.keys(":lock:")), 0)
	t.Logf("heap in KiB: %d at rest, %d with a full queue, %d after the floods, %d afterwards; goroutines: %d, then %d",
		rest.Heap>>10, full.Heap>>10, flooded.Heap>>10, after.Heap>>10, rest.Goroutines, after.Goroutines)
}
