package redislease

import (
	"context"
	"errors"
	"math"
	"net"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/core"
)

// A tower is a batcher whose flights land when the test says so.
type tower struct {
	batcher
	t       *testing.T
	flights chan heldFlight
	callers sync.WaitGroup
}

type heldFlight struct {
	*flight
	ctx  context.Context
	land func()
}

func withTower(t *testing.T, test func(*testing.T, *tower)) {
	synctest.Test(t, func(t *testing.T) {
		w := &tower{t: t, flights: make(chan heldFlight, 100)}
		w.tasks = newTasks()
		w.send = func(ctx context.Context, f *flight) {
			landed := make(chan struct{})
			w.flights <- heldFlight{f, ctx, func() { close(landed) }}
			select {
			case <-landed:
			case <-w.tasks.ctx.Done():
			}
		}
		test(t, w)
		w.tasks.stop()
		w.callers.Wait()
	})
}

// submit starts a caller of n calls, and waits until they are queued or sent.
func (w *tower) submit(ctx context.Context, n int, key string) {
	calls := make([]call, n)
	for i := range calls {
		calls[i].key = key
	}
	w.callers.Go(func() { _ = w.do(ctx, calls) })
	synctest.Wait()
}

// expect returns the flights that have started since it was last called, which
// must be of these sizes.
func (w *tower) expect(sizes ...int) (started []heldFlight) {
	w.t.Helper()
	synctest.Wait()
	var got []int
	for len(w.flights) > 0 {
		f := <-w.flights
		started, got = append(started, f), append(got, len(f.calls))
	}
	if slices.Sort(got); !slices.Equal(got, sizes) {
		w.t.Fatalf("flights of %v calls started, want %v", got, sizes)
	}
	return started
}

func TestCallsGoAtOnceOrTogether(t *testing.T) {
	withTower(t, func(t *testing.T, w *tower) {
		for range 100 {
			w.submit(t.Context(), 1, "")
		}
		w.expect(1, 1)[0].land()
		w.expect(98)
	})
}

func TestStragglersWaitForACrowdButNotForOneLargeCaller(t *testing.T) {
	withTower(t, func(t *testing.T, w *tower) {
		for range 2 + 3*crowd {
			w.submit(t.Context(), 1, "")
		}
		first := w.expect(1, 1)
		first[0].land()
		w.expect(3 * crowd)
		first[1].land()
		w.submit(t.Context(), 2, "")
		w.expect()
		w.submit(t.Context(), 1, "")
		w.expect(3)
	})
	withTower(t, func(t *testing.T, w *tower) {
		w.submit(t.Context(), 100, "")
		w.submit(t.Context(), 1, "")
		w.expect(1, 100)
	})
}

func TestAStalledCrowdIsOvertaken(t *testing.T) {
	withTower(t, func(t *testing.T, w *tower) {
		for range 2 + 3*crowd {
			w.submit(t.Context(), 1, "")
		}
		for _, f := range w.expect(1, 1) {
			f.land()
		}
		w.expect(3 * crowd)
		w.submit(t.Context(), 1, "")
		time.Sleep(stallAfter - 1)
		w.expect()
		time.Sleep(time.Nanosecond)
		w.expect(1)
	})
}

func TestBatchesAreBounded(t *testing.T) {
	withTower(t, func(t *testing.T, w *tower) {
		w.submit(t.Context(), maxBatchOps+1, "")
		for _, f := range w.expect(1, maxBatchOps) {
			f.land()
		}
		w.submit(t.Context(), 2, strings.Repeat("x", maxBatchBytes+1))
		w.expect(1, 1)
	})
}

func TestStalledFlightsAreOvertakenUpToALimit(t *testing.T) {
	withTower(t, func(t *testing.T, w *tower) {
		ctx, cancel := context.WithCancel(t.Context())
		w.submit(ctx, 1, "")
		first := w.expect(1)[0]
		w.submit(t.Context(), maxFlights*maxBatchOps, "")
		w.expect(maxBatchOps)
		for range (maxFlights - batchesUnderWay) / batchesUnderWay {
			time.Sleep(stallAfter - 1)
			w.expect()
			time.Sleep(time.Nanosecond)
			w.expect(maxBatchOps, maxBatchOps)
		}
		time.Sleep(time.Hour)
		w.expect()

		cancel() // a flight that nobody wants gives up its place
		w.expect(maxBatchOps)
		if first.ctx.Err() == nil {
			t.Error("go-redis would still retry the abandoned flight")
		}
	})
}

func TestAbandonedCallsAreNotSentAndSpareOthers(t *testing.T) {
	withTower(t, func(t *testing.T, w *tower) {
		w.submit(t.Context(), 1, "")
		w.submit(t.Context(), 1, "")
		early, cancelEarly := context.WithCancel(t.Context())
		late, cancelLate := context.WithCancel(t.Context())
		w.submit(early, 10, "")
		w.submit(late, 2, "")
		w.submit(t.Context(), 1, "")
		cancelEarly()
		w.expect(1, 1)[0].land()
		shared := w.expect(3)[0]
		cancelLate()
		if synctest.Wait(); shared.ctx.Err() != nil {
			t.Error("one caller cancelled another's flight")
		}
	})
}

func TestOutageIsPaced(t *testing.T) {
	for name, dropped := range map[string]int{"refused": 0, "dropped, then refused": 2, "dropped": math.MaxInt} {
		synctest.Test(t, func(t *testing.T) {
			var (
				mu    sync.Mutex
				dials []time.Time
			)
			// A pool that has seen as many failures as it has places stops dialling by itself.
			p := newPeer(t, newClient(t, redis.Options{Addr: "127.0.0.1:0", PoolSize: 1000, Dialer: func(context.Context, string, string) (net.Conn, error) {
				mu.Lock()
				defer mu.Unlock()
				dials = append(dials, time.Now())
				if len(dials) > dropped {
					return nil, &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}
				}
				near, far := net.Pipe()
				return droppedConn{near}, far.Close()
			}}))
			start := time.Now()
			var callers sync.WaitGroup
			for i := range 20 {
				callers.Go(func() {
					time.Sleep(time.Duration(i) * 10 * time.Millisecond)
					for time.Since(start) < 30*time.Second {
						ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
						if _, err := p.Acquire(ctx, core.AcquireRequest{Ticket: p.ticket("k")}); err == nil || errors.Is(err, context.DeadlineExceeded) {
							t.Errorf("%s: got %v, want the cause", name, err)
						}
						cancel()
						time.Sleep(time.Millisecond)
					}
				})
			}
			callers.Wait()

			mu.Lock()
			defer mu.Unlock()
			known := slices.DeleteFunc(dials, func(at time.Time) bool { return at.Sub(start) < time.Second })
			if len(known) < 28 {
				t.Errorf("%s: %d attempts in 28 s would be slow to notice a recovery", name, len(known))
			}
			for i := 10; i < len(known); i++ {
				if known[i].Sub(known[i-10]) < time.Second {
					t.Fatalf("%s: 11 attempts in %v", name, known[i].Sub(known[i-10]))
				}
			}
		})
	}
}

// A droppedConn takes a request, and ends without a reply.
type droppedConn struct{ net.Conn }

func (droppedConn) Write(p []byte) (int, error)      { return len(p), nil }
func (droppedConn) SetReadDeadline(time.Time) error  { return nil }
func (droppedConn) SetWriteDeadline(time.Time) error { return nil }
