package systest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/internal/testrig/faultproxy"
	"github.com/tierlock/tierlock/core/internal/testrig/testredis"
)

// calm outlasts any test, so that no lease is renewed or lost.
const calm = time.Hour

// Sections runs N of them on the hot key, and notes each start and end.
func (s *Service) Sections(j Job, _ *Report) error {
	var started atomic.Int64
	crowd(j.Goroutines, func() {
		for started.Add(1) <= int64(j.N) {
			g, err := s.locker.Lock(ctx, hot, patient)
			check(err)
			s.note("+%d:%d", s.ID, g.Token())
			s.note("-%d:%d", s.ID, g.Token())
			check(g.Unlock())
		}
	})
	return nil
}

// Turns here end by count, so that the shares don't depend on the scheduler.
// The benchmark's hot row measures the same with default options.
func TestProcessesTakeEqualTurnsWithRisingTokens(t *testing.T) {
	const processes, sections = 4, 100_000
	f := newFleet(t, testredis.Config{})
	all := f.startMany(processes, config{Lease: calm, Handoffs: 63})
	starter := f.start(config{Lease: calm})
	starter.do("Hold", Job{})
	var waits []func() Report
	for _, p := range all {
		waits = append(waits, p.begin("Sections", Job{N: sections / processes, Goroutines: 64}))
	}
	for _, p := range all {
		f.await("a full queue", func() bool { return p.do("Stats", Job{}).Waiters == 64 })
	}
	before := f.commands()
	starter.do("Unlock", Job{})
	for _, wait := range waits {
		wait()
	}
	each := float64(f.commands()-before) / sections

	notes := f.notes()
	want(t, "notes", len(notes), 2*sections)
	var (
		last      int64
		firstHalf [processes]int
	)
	for i := 0; i < len(notes); i += 2 {
		var id, token int64
		if _, err := fmt.Sscanf(notes[i], "+%d:%d", &id, &token); err != nil || notes[i+1] != "-"+notes[i][1:] || token <= last {
			t.Fatalf("after token %d came %s and %s", last, notes[i], notes[i+1])
		}
		if last = token; i < sections {
			firstHalf[id]++
		}
	}
	share := float64(slices.Min(firstHalf[:])) / (sections / 2 / processes)
	if t.Logf("%.3f commands for each section; the least share is %.0f%%", each, 100*share); each >= 0.5 || share < 0.8 {
		t.Fail()
	}
	// The processes still run, and their names last for about as long as a lease.
	left := slices.DeleteFunc(f.keys(""), func(key string) bool {
		return strings.Contains(key, ":instance:") && f.redis.Admin.PTTL(t.Context(), key).Val() > 0
	})
	want(t, "keys left", fmt.Sprint(left), "[tierlock:v1:{all}:shop:epoch]")
}

const accounts = 10

// Transfers moves money N times, by reading two balances and writing them back.
func (s *Service) Transfers(j Job, _ *Report) error {
	var started atomic.Int64
	crowd(j.Goroutines, func() {
		for started.Add(1) <= int64(j.N) {
			order, amount := rand.Perm(accounts), 1+rand.N(100)
			from, to := fmt.Sprint("account:", order[0]), fmt.Sprint("account:", order[1])
			g, err := s.locker.LockAll(ctx, []string{from, to})
			check(err)
			balances, err := s.redis.MGet(ctx, from, to).Result()
			check(err)
			a, _ := strconv.Atoi(balances[0].(string))
			b, _ := strconv.Atoi(balances[1].(string))
			check(s.redis.MSet(ctx, from, a-amount, to, b+amount).Err())
			s.note("moved")
			check(g.Unlock())
		}
	})
	return nil
}

func TestTransfersKeepTheTotal(t *testing.T) {
	f := newFleet(t, testredis.Config{})
	for i := range accounts {
		f.redis.Do("SET", fmt.Sprint("account:", i), "1000")
	}
	together(f.startMany(4, config{Lease: calm}), "Transfers", Job{N: 2500, Goroutines: 8})
	total := 0
	for i := range accounts {
		balance, _ := f.redis.Do("GET", fmt.Sprint("account:", i)).Int()
		total += balance
	}
	want(t, "transfers", f.count("moved"), 10_000)
	want(t, "the total", total, accounts*1000)
}

func TestAThousandReadersShareOneLease(t *testing.T) {
	f := newFleet(t, testredis.Config{})
	writer, readers := f.start(config{Lease: calm}), f.start(config{Lease: calm})
	writer.do("Hold", Job{})
	var waits []func() Report
	for range 1000 {
		waits = append(waits, readers.begin("Hold", Job{Shared: true}))
	}
	f.await("the readers", func() bool { return readers.do("Stats", Job{}).Waiters == 1000 })
	f.awaitTickets(2)
	before := f.commands()
	writer.do("Unlock", Job{})
	for _, wait := range waits {
		wait()
	}
	readers.do("Unlock", Job{})
	if used := f.commands() - before; used > 100 {
		t.Errorf("they took %d commands", used)
	}
}

// Reads makes N optimistic reads of the hot key, and reports how many fell back.
// Each lasts while the process writes to another key.
func (s *Service) Reads(j Job, r *Report) error {
	for i := range j.N {
		check(s.locker.ReadOptimistic(ctx, hot, func(ctx context.Context) error {
			if _, locked := core.GuardFrom(ctx); locked {
				r.N++
			}
			return s.locker.Do(ctx, fmt.Sprint("other:", i%500), func(context.Context) error { return nil })
		}))
	}
	return nil
}

func TestWritesToOtherKeysDisturbNoOptimisticRead(t *testing.T) {
	f := newFleet(t, testredis.Config{})
	for _, r := range together(f.startMany(2, config{Lease: calm}), "Reads", Job{N: 1000}) {
		want(t, "fallbacks", r.N, 0)
	}
	want(t, "lock keys left", len(f.keys(":lock:")), 0)
}

// HoldMany takes N keys until Unlock.
func (s *Service) HoldMany(j Job, _ *Report) error {
	var next atomic.Int64
	crowd(100, func() {
		for i := next.Add(1); i <= int64(j.N); i = next.Add(1) {
			s.keep(s.locker.Lock(ctx, fmt.Sprint("key:", i)))
		}
	})
	return nil
}

func TestTenThousandKeysRenewInFewRoundTrips(t *testing.T) {
	const keys, lease = 10_000, time.Minute
	f := newFleet(t, testredis.Config{})
	proxy := faultproxy.Start(t, f.redis.Addr)
	p := f.start(config{Lease: lease, Redis: proxy.Addr()})
	p.do("HoldMany", Job{N: keys})
	before, writes := proxy.Stats().RoundTrips, f.redis.Stat("rdb_changes_since_last_save")
	f.await("every key to be renewed", func() bool {
		time.Sleep(100 * time.Millisecond)
		return f.redis.Stat("rdb_changes_since_last_save") >= writes+keys
	})
	trips, goroutines := proxy.Stats().RoundTrips-before, p.do("Stats", Job{}).Goroutines
	if t.Logf("%d round trips, %d goroutines", trips, goroutines); trips > keys/50 || goroutines > 100 {
		t.Fail()
	}
}

func TestAWaitLinksToAHoldInAnotherProcessAtNoCost(t *testing.T) {
	f := newFleet(t, testredis.Config{})
	proxy := faultproxy.Start(t, f.redis.Addr)
	holder, waiter := f.start(config{Lease: calm, Tracing: true, Redis: proxy.Addr()}), f.start(config{Lease: calm, Tracing: true})
	holder.do("Sections", Job{N: 1, Goroutines: 1}) // connects
	f.await("its name to be stored", func() bool { return len(f.keys(":instance:")) == 1 && proxy.Stats().Unanswered == 0 })
	before := proxy.Stats().RoundTrips
	held := holder.do("Hold", Job{})
	wait := waiter.begin("Hold", Job{})
	f.awaitTickets(2)
	holder.do("Unlock", Job{})
	want(t, "links", fmt.Sprint(wait().Links), "[tierlock.lease_wait>"+held.Span+"]")
	want(t, "the holder's round trips", proxy.Stats().RoundTrips-before, 2)
}
