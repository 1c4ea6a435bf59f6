package redislease

import (
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/internal/testrig/testredis"
)

// The least that a Redis lock can do.
var (
	bareAcquire = redis.NewScript(`return redis.call('SET', KEYS[1], ARGV[1], 'NX', 'PX', 10000)`)
	bareRelease = redis.NewScript(`if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) end return 0`)
)

// BenchmarkFreshKeys takes and frees a new key each time, in turns with a bare
// lock, and reports how many times faster the session is.
func BenchmarkFreshKeys(b *testing.B) {
	server := testredis.Start(b, testredis.Config{})
	client := server.Client()
	for _, callers := range []int{1, 8, 256} {
		b.Run(strconv.Itoa(callers), func(b *testing.B) {
			p := newPeer(b, client)
			ctx, cancel := context.WithTimeout(b.Context(), time.Hour)
			defer cancel()
			ours := func(key string) error {
				t := p.ticket(key)
				if _, err := p.Acquire(ctx, core.AcquireRequest{Ticket: t, Queue: true}); err != nil {
					return err
				}
				return p.Release(ctx, core.ReleaseRequest{Ticket: t})
			}
			bare := func(key string) error {
				if err := bareAcquire.Run(ctx, client, []string{key}, p.id).Err(); err != nil {
					return err
				}
				return bareRelease.Run(ctx, client, []string{key}, p.id).Err()
			}

			sections := 200 + 20*callers
			var oursTook, bareTook time.Duration
			for b.Loop() {
				oursTook += timeSections(b, callers, sections, ours)
				bareTook += timeSections(b, callers, sections, bare)
			}
			b.ReportMetric(float64(bareTook)/float64(oursTook), "x-bare")
			b.ReportMetric(float64(b.N*sections)/oursTook.Seconds(), "sections/s")
		})
	}
}

func timeSections(b *testing.B, callers, sections int, section func(key string) error) time.Duration {
	var (
		next atomic.Int64
		wg   sync.WaitGroup
	)
	start := time.Now()
	for range callers {
		wg.Go(func() {
			for n := next.Add(1); n <= int64(sections); n = next.Add(1) {
				if err := section(strconv.FormatInt(n, 10)); err != nil {
					b.Error(err)
					return
				}
			}
		})
	}
	wg.Wait()
	return time.Since(start)
}
