package etcdlease_test

import (
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.etcd.io/etcd/client/v3/concurrency"

	"github.com/tierlock/tierlock/core"
)

// BenchmarkHotKey has 4 clients of 16 goroutines run empty sections on one key.
func BenchmarkHotKey(b *testing.B) {
	const clients, goroutines = 4, 16
	m := startEtcd(b)
	race := func(b *testing.B, sections []func() error) {
		var started atomic.Int64
		var wg sync.WaitGroup
		b.ResetTimer()
		for i := range clients * goroutines {
			wg.Go(func() {
				for started.Add(1) <= int64(b.N) {
					if err := sections[i%clients](); err != nil {
						b.Error(err)
					}
				}
			})
		}
		wg.Wait()
		b.StopTimer()
	}

	b.Run("tierlock", func(b *testing.B) {
		var sections []func() error
		for range clients {
			l := newLocker(b, m)
			sections = append(sections, func() error {
				return l.Do(context.Background(), key, func(context.Context) error { return nil })
			})
		}
		race(b, sections)
	})
	b.Run("concurrency.Mutex", func(b *testing.B) {
		var sections []func() error
		for range clients {
			s := must(concurrency.NewSession(connect(b, m.addr)))(b)
			defer s.Close()
			// It lets in every goroutine of a session, so they take turns first.
			var local sync.Mutex
			mutex := concurrency.NewMutex(s, key)
			sections = append(sections, func() error {
				local.Lock()
				defer local.Unlock()
				if err := mutex.Lock(context.Background()); err != nil {
					return err
				}
				return mutex.Unlock(context.Background())
			})
		}
		race(b, sections)
	})
}

// BenchmarkRenew moves 10,000 held keys to a new etcd lease.
func BenchmarkRenew(b *testing.B) {
	s := open(b, startEtcd(b).client, 10*time.Second)
	held := make([]core.RenewRequest, 10000)
	var wg sync.WaitGroup
	for first := range 100 {
		wg.Go(func() {
			for i := first; i < len(held); i += 100 {
				t := core.Ticket{Key: strconv.Itoa(i), ID: uint64(i + 1)}
				res, _ := s.Acquire(b.Context(), core.AcquireRequest{Ticket: t}) // Renew reports a failure
				held[i] = core.RenewRequest{Ticket: t, Epoch: res.Epoch}
			}
		})
	}
	wg.Wait()
	for b.Loop() {
		b.StopTimer()
		time.Sleep(time.Second) // the etcd lease stops being handed out
		b.StartTimer()
		for _, err := range s.Renew(b.Context(), held) {
			wantError(b, err, nil)
		}
	}
}
