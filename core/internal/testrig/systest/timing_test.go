package systest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/internal/testrig/faultproxy"
	"github.com/tierlock/tierlock/core/internal/testrig/testredis"
)

const trials = 5

func p99(times []time.Duration) time.Duration {
	slices.Sort(times)
	return times[len(times)*99/100]
}

func report(b *testing.B, value float64, unit string) {
	b.ReportMetric(0, "ns/op") // which hides it
	b.ReportMetric(value, unit)
}

func millis(d time.Duration) float64 { return d.Seconds() * 1000 }

// BenchmarkTakeover times a waiter from the death of the holder, at its worst.
func BenchmarkTakeover(b *testing.B) {
	const lease = time.Second
	for _, c := range []struct {
		name             string
		deadAhead, other int
		reader           bool
	}{{name: "plain"}, {name: "reader", reader: true}, {name: "100000-keys", other: 100_000}, {name: "20-dead-ahead", deadAhead: 20}} {
		b.Run(c.name, func(b *testing.B) {
			f := newFleet(b, testredis.Config{})
			f.redis.Do("EVAL", "for i = 1, ARGV[1] do redis.call('SET', i, 1, 'EX', 600) end return 0", "0", fmt.Sprint(c.other))
			waiter := f.start(config{Lease: lease})
			var worst time.Duration
			for range trials {
				doomed := f.startMany(1+c.deadAhead, config{Lease: lease})
				for i, p := range doomed {
					p.begin("Hold", Job{Shared: c.reader})
					f.awaitTickets(i + 1)
				}
				wait := waiter.begin("Hold", Job{})
				f.awaitTickets(len(doomed) + 1)
				time.Sleep(rand.N(lease))
				for _, p := range doomed[1:] {
					p.Kill()
				}
				killed := time.Now()
				doomed[0].Kill()
				worst = max(worst, wait().At.Sub(killed))
				waiter.do("Unlock", Job{})
			}
			report(b, worst.Seconds()/lease.Seconds(), "leases")
		})
	}
}

// AwaitLoss reports when the holder is told.
func (s *Service) AwaitLoss(_ Job, r *Report) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	<-s.guards[0].Context().Done()
	r.At = time.Now()
	return nil
}

// BenchmarkCutOff times how long before a rival gets in the holder is told, at its least.
func BenchmarkCutOff(b *testing.B) {
	const lease = time.Second
	f := newFleet(b, testredis.Config{})
	rival, least := f.start(config{Lease: lease}), time.Hour
	for range trials {
		proxy := faultproxy.Start(b, f.redis.Addr)
		holder := f.start(config{Lease: lease, Redis: proxy.Addr()})
		holder.do("Hold", Job{})
		told, entered := holder.begin("AwaitLoss", Job{}), rival.begin("Hold", Job{})
		time.Sleep(rand.N(lease))
		proxy.BlackHole()
		least = min(least, entered().At.Sub(told().At))
		rival.do("Unlock", Job{})
	}
	report(b, millis(least), "ms-ahead")
}

// Outage keeps calling until an outage has come and gone. It reports the p99 of
// refusals and the most attempts in a second, both from the first refusal on, and
// when a call first succeeded again.
func (s *Service) Outage(j Job, r *Report) error {
	var (
		mu       sync.Mutex
		refusals []time.Duration
		known    atomic.Bool
		over     atomic.Bool
	)
	go func() {
		for !known.Load() {
			time.Sleep(time.Millisecond)
		}
		for before := s.attempts.Load(); ; {
			time.Sleep(time.Second)
			now := s.attempts.Load()
			mu.Lock()
			if over.Load() {
				mu.Unlock()
				return
			}
			r.N, before = max(r.N, int(now-before)), now
			mu.Unlock()
		}
	}()
	crowd(j.Goroutines, func() {
		for ; !over.Load(); time.Sleep(10 * time.Millisecond) {
			began, counts := time.Now(), known.Load()
			err := s.locker.Do(ctx, fmt.Sprint("key:", rand.N(100)), func(context.Context) error { return nil })
			took := time.Since(began)
			mu.Lock()
			switch {
			case err == nil && counts && !over.Swap(true):
				r.At = time.Now()
			case errors.Is(err, core.ErrUnavailable) && counts:
				refusals = append(refusals, took)
			case errors.Is(err, core.ErrUnavailable):
				known.Store(!s.locker.Snapshot().Backend.Available)
			}
			mu.Unlock()
		}
	})
	r.Took = p99(refusals)
	return nil
}

// BenchmarkOutage takes Redis from three busy processes for 30 s, and reports the worst of them.
func BenchmarkOutage(b *testing.B) {
	for _, how := range []string{"killed", "frozen"} {
		b.Run(how, func(b *testing.B) {
			f := newFleet(b, testredis.Config{})
			down, up := f.redis.Kill, f.redis.Start
			if how == "frozen" {
				down, up = f.redis.Pause, f.redis.Resume
			}
			var waits []func() Report
			for _, p := range f.startMany(3, config{}) {
				waits = append(waits, p.begin("Outage", Job{Goroutines: 64}))
			}
			time.Sleep(time.Second)
			down()
			time.Sleep(30 * time.Second)
			returned := time.Now()
			up()
			var attempts int
			var refusal, recovery time.Duration
			for _, wait := range waits {
				r := wait()
				attempts, refusal, recovery = max(attempts, r.N), max(refusal, r.Took), max(recovery, r.At.Sub(returned))
			}
			report(b, millis(refusal), "ms-refusal-p99")
			report(b, float64(attempts), "attempts/s")
			report(b, recovery.Seconds(), "s-to-recover")
		})
	}
}

// Busy runs 5 ms sections on the hot key for a time, and reports the p99 wait.
func (s *Service) Busy(j Job, r *Report) error {
	var (
		mu    sync.Mutex
		waits []time.Duration
	)
	end := time.Now().Add(j.For)
	crowd(j.Goroutines, func() {
		for time.Sleep(rand.N(5 * time.Millisecond)); time.Now().Before(end); {
			began := time.Now()
			check(s.locker.Do(ctx, hot, func(context.Context) error {
				mu.Lock()
				waits = append(waits, time.Since(began))
				mu.Unlock()
				time.Sleep(5 * time.Millisecond)
				return nil
			}, j.mode()))
			if !j.Shared {
				time.Sleep(rand.N(40 * time.Millisecond)) // so that readers overlap again
			}
		}
	})
	r.N, r.Took = len(waits), p99(waits)
	return nil
}

// BenchmarkWriterAmongReaders times a writer against three processes of overlapping readers.
func BenchmarkWriterAmongReaders(b *testing.B) {
	f := newFleet(b, testredis.Config{})
	all := f.startMany(4, config{})
	for _, p := range all[1:] {
		p.begin("Busy", Job{Goroutines: 32, Shared: true, For: 21 * time.Second})
	}
	r := all[0].do("Busy", Job{Goroutines: 1, For: 20 * time.Second})
	report(b, millis(r.Took), "ms-wait-p99")
	report(b, float64(r.N), "writes")
}
