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

// A heldBatcher is a batcher whose batches finish when the test says so.
type heldBatcher struct {
	batcher
	t       *testing.T
	batches chan heldBatch
	callers sync.WaitGroup
}

type heldBatch struct {
	size   int
	ctx    context.Context
	finish func()
}

func withHeldBatcher(t *testing.T, test func(*testing.T, *heldBatcher)) {
	synctest.Test(t, func(t *testing.T) {
		w := &heldBatcher{t: t, batches: make(chan heldBatch, 100)}
		w.tasks = newTasks()
		w.send = func(ctx context.Context, _ *node, ops []*op) bool {
			finished := make(chan struct{})
			w.batches <- heldBatch{len(ops), ctx, func() { close(finished) }}
			select {
			case <-finished:
			case <-w.tasks.ctx.Done():
			}
			return true
		}
		test(t, w)
		w.tasks.stop()
		w.callers.Wait()
	})
}

// submit starts a caller of n calls, and waits until they are queued or sent.
func (w *heldBatcher) submit(ctx context.Context, n int, key string) {
	ops := make([]op, n)
	for i := range ops {
		ops[i].key = key
	}
	w.callers.Go(func() { w.doAll(ctx, ops) })
	synctest.Wait()
}

// expect returns the batches that have started since it was last called, which
// must be of these sizes.
func (w *heldBatcher) expect(sizes ...int) (started []heldBatch) {
	w.t.Helper()
	synctest.Wait()
	var got []int
	for len(w.batches) > 0 {
		f := <-w.batches
		started, got = append(started, f), append(got, f.size)
	}
	if slices.Sort(got); !slices.Equal(got, sizes) {
		w.t.Fatalf("batches of %v calls started, want %v", got, sizes)
	}
	return started
}

func TestCallsGoAtOnceOrTogether(t *testing.T) {
	withHeldBatcher(t, func(t *testing.T, w *heldBatcher) {
		for range 100 {
			w.submit(t.Context(), 1, "")
		}
		w.expect(1, 1)[0].finish()
		w.expect(98)
	})
}

func TestLateCallersWaitForManyCallersButNotForOneLargeCaller(t *testing.T) {
	withHeldBatcher(t, func(t *testing.T, w *heldBatcher) {
		for range 2 + 3*largeBatchRatio {
			w.submit(t.Context(), 1, "")
		}
		first := w.expect(1, 1)
		first[0].finish()
		w.expect(3 * largeBatchRatio)
		first[1].finish()
		w.submit(t.Context(), 2, "")
		w.expect()
		w.submit(t.Context(), 1, "")
		w.expect(3)
	})
	withHeldBatcher(t, func(t *testing.T, w *heldBatcher) {
		w.submit(t.Context(), 100, "")
		w.submit(t.Context(), 1, "")
		w.expect(1, 100)
	})
}

func TestAStalledLargeBatchIsOvertaken(t *testing.T) {
	withHeldBatcher(t, func(t *testing.T, w *heldBatcher) {
		for range 2 + 3*largeBatchRatio {
			w.submit(t.Context(), 1, "")
		}
		for _, f := range w.expect(1, 1) {
			f.finish()
		}
		w.expect(3 * largeBatchRatio)
		w.submit(t.Context(), 1, "")
		time.Sleep(stallAfter - 1)
		w.expect()
		time.Sleep(time.Nanosecond)
		w.expect(1)
	})
}

func TestBatchesAreBounded(t *testing.T) {
	withHeldBatcher(t, func(t *testing.T, w *heldBatcher) {
		w.submit(t.Context(), maxBatchOps+1, "")
		for _, f := range w.expect(1, maxBatchOps) {
			f.finish()
		}
		w.submit(t.Context(), 2, strings.Repeat("x", maxBatchBytes+1))
		w.expect(1, 1)
	})
}

func TestStalledBatchesAreOvertakenUpToALimit(t *testing.T) {
	withHeldBatcher(t, func(t *testing.T, w *heldBatcher) {
		ctx, cancel := context.WithCancel(t.Context())
		w.submit(ctx, 1, "")
		first := w.expect(1)[0]
		w.submit(t.Context(), maxBatches*maxBatchOps, "")
		w.expect(maxBatchOps)
		for range (maxBatches - batchesUnderWay) / batchesUnderWay {
			time.Sleep(stallAfter - 1)
			w.expect()
			time.Sleep(time.Nanosecond)
			w.expect(maxBatchOps, maxBatchOps)
		}
		time.Sleep(time.Hour)
		w.expect()

		cancel() // a batch that nobody wants gives up its place
		w.expect(maxBatchOps)
		if first.ctx.Err() == nil {
			t.Error("the abandoned batch was not cancelled")
		}
	})
}

func TestAbandonedCallsAreNotSentAndSpareOthers(t *testing.T) {
	withHeldBatcher(t, func(t *testing.T, w *heldBatcher) {
		w.submit(t.Context(), 1, "")
		w.submit(t.Context(), 1, "")
		early, cancelEarly := context.WithCancel(t.Context())
		late, cancelLate := context.WithCancel(t.Context())
		w.submit(early, 10, "")
		w.submit(late, 2, "")
		w.submit(t.Context(), 1, "")
		cancelEarly()
		w.expect(1, 1)[0].finish()
		shared := w.expect(3)[0]
		cancelLate()
		if synctest.Wait(); shared.ctx.Err() != nil {
			t.Error("one caller cancelled another's batch")
		}
	})
}

func TestPayloadsDoNotPileUpOnASlowLink(t *testing.T) {
	withHeldBatcher(t, func(t *testing.T, w *heldBatcher) {
		submit := func(ctx context.Context) {
			w.callers.Go(func() { w.do(ctx, &op{verb: verbSwap, expected: maxBatchBytes + 1}) })
			synctest.Wait()
		}
		impatient, cancel := context.WithCancel(t.Context())
		submit(impatient)
		submit(impatient)
		first := w.expect(1, 1)
		for range 4 {
			submit(t.Context())
		}
		cancel()
		time.Sleep(slowPayload)
		w.expect() // both are abandoned, and still on the link

		first[0].finish()
		w.expect() // that was slow, so one at a time
		time.Sleep(deadPayload - slowPayload)
		w.expect(1)[0].finish() // the other is given up, and this one is quick
		w.expect(1, 1)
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
