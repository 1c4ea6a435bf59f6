package batch_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/batch"
)

func TestABatchIsWhoeverWaitsWhenTheKeyIsGranted(t *testing.T) {
	inWorld(t, func(w *world) {
		w.use(slowly)
		holder := w.lock(w.rival())
		first := []*caller{w.call(w.Context(), 3), w.call(w.Context(), 1), w.call(w.Context(), 2)}
		w.wantRuns("[]")
		w.unlock(holder)
		second := []*caller{w.call(w.Context(), 5), w.call(w.Context(), 4)}
		w.wantRuns("[[3 1 2]]")
		first[0].waits()
		pass(time.Second)
		allDoubled(first...)
		second[0].waits()
		pass(time.Second)
		allDoubled(second...)
		w.wantRuns("[[3 1 2] [5 4]]")
	})
}

func TestALoneCallerWaitsForNobodyAndLeavesTheKeyFree(t *testing.T) {
	inWorld(t, func(w *world) {
		start := time.Now()
		if out, err := w.batcher.Do(w.Context(), key, 21); out != 42 || err != nil || time.Since(start) != 0 {
			w.Fatalf("got %d, %v after %v", out, err, time.Since(start))
		}
		w.unlock(w.lock(w.rival(), core.Wait(0)))
	})
}

func TestMaxSizeKeepsTheOrderAndHandsTheLeaseOn(t *testing.T) {
	inWorld(t, func(w *world) {
		w.use(func(ctx context.Context, key string, in []int) ([]int, error) {
			time.Sleep(time.Millisecond)
			return double(ctx, key, in)
		}, batch.MaxSize(2))
		callers := w.together(1, 2, 3, 4, 5)
		pass(3 * time.Millisecond)
		allDoubled(callers...)
		w.wantRuns("[[1 2] [3 4] [5]]")
		if n := w.store.acquires.Load(); n != 1 {
			w.Errorf("the store was asked %d times, want once", n)
		}
	})
}

func TestBatchesTakeTurnsWithPlainLocks(t *testing.T) {
	inWorld(t, func(w *world) {
		var tokens []int64
		w.use(func(ctx context.Context, key string, in []int) ([]int, error) {
			g, _ := core.GuardFrom(ctx)
			tokens = append(tokens, g.Token())
			return slowly(ctx, key, in)
		})
		first := w.call(w.Context(), 1)
		if _, err := w.rival().TryLock(w.Context(), key); !errors.Is(err, core.ErrBusy) {
			w.Fatalf("another process got %v beside a batch", err)
		}
		time.AfterFunc(time.Second/2, func() { _, _ = w.batcher.Do(w.Context(), key, 2) })
		g := w.lock(w.locker)
		allDoubled(first)
		w.wantRuns("[[1]]")
		tokens = append(tokens, g.Token())
		w.unlock(g)
		pass(time.Second)
		if len(tokens) != 3 || tokens[0] >= tokens[1] || tokens[1] >= tokens[2] {
			w.Errorf("the tokens were %v, want three that rise", tokens)
		}
	})
}

func TestKeysAreBatchedApart(t *testing.T) {
	inWorld(t, func(w *world) {
		holder := w.lock(w.locker)
		held := w.call(w.Context(), 1)
		if out, err := w.batcher.Do(w.Context(), "another", 2); out != 4 || err != nil {
			w.Fatalf("got %d, %v", out, err)
		}
		w.unlock(holder)
		allDoubled(held)
		w.wantRuns("[[2] [1]]")
	})
}

func TestAnErrorGoesToEveryCallerWithItsRetryableMark(t *testing.T) {
	inWorld(t, func(w *world) {
		w.use(func(context.Context, string, []int) ([]int, error) { return []int{7, 7}, core.Retryable(errBad) })
		for _, c := range w.together(1, 2) {
			c.got(0, errBad)
		}
		for range 2 {
			_, _, err := w.locker.Once(w.Context(), "order", nil, func(ctx context.Context) ([]byte, error) {
				_, err := w.batcher.Do(ctx, key, 3)
				return nil, err
			})
			if !errors.Is(err, errBad) {
				w.Fatalf("Once got %v", err)
			}
		}
		w.wantRuns("[[1 2] [3] [3]]")
	})
}

func refuseNegatives(ctx context.Context, key string, in []int) ([]int, error) {
	if slices.Min(in) < 0 {
		clear(in) // the function may do as it likes with its slice
		return nil, fmt.Errorf("inserting: %w", batch.Split(errBad))
	}
	return double(ctx, key, in)
}

func TestSplitFailsOnlyTheGuilty(t *testing.T) {
	inWorld(t, func(w *world) {
		w.use(refuseNegatives)
		c := w.together(1, 2, -3, 4, 5)
		allDoubled(c[0], c[1], c[3], c[4])
		c[2].got(0, errBad)
		w.wantRuns("[[1 2 -3 4 5] [1 2] [-3 4 5] [-3] [4 5]]")
	})
	if batch.Split(nil) != nil {
		t.Error("Split(nil) is not nil")
	}
}

func TestASplitErrorThatIsPassedOnSplitsNothingElse(t *testing.T) {
	inWorld(t, func(w *world) {
		inner := batch.New(w.locker, refuseNegatives)
		w.use(func(ctx context.Context, _ string, _ []int) ([]int, error) {
			_, err := inner.Do(ctx, "another", -1)
			return nil, fmt.Errorf("after a commit: %w", err)
		})
		for _, c := range w.together(1, 2) {
			c.got(0, errBad)
		}
		w.wantRuns("[[1 2]]")
	})
}

func TestSplitSkipsCallersWhoHaveGoneAndKeepsFinishedAnswers(t *testing.T) {
	inWorld(t, func(w *world) {
		w.use(func(ctx context.Context, key string, in []int) ([]int, error) {
			time.Sleep(time.Second)
			return refuseNegatives(ctx, key, in)
		})
		c := w.together(1, 2, -3, 4)
		c[1].cancel()
		c[1].got(0, core.ErrOutcomeUnknown)
		pass(2 * time.Second)
		c[0].cancel()
		allDoubled(c[0])
		pass(3 * time.Second)
		allDoubled(c[3])
		w.wantRuns("[[1 2 -3 4] [1] [-3 4] [-3] [4]]")
	})
}

func TestACallerWhoLeavesBeforeTheStartIsLeftOut(t *testing.T) {
	inWorld(t, func(w *world) {
		holder := w.lock(w.rival())
		brief, cancel := context.WithTimeout(w.Context(), time.Second)
		defer cancel()
		first, late, stays := w.call(w.Context(), 1), w.call(brief, 2), w.call(w.Context(), 3)
		first.cancel()
		first.got(0, context.Canceled)
		pass(time.Second)
		late.got(0, core.ErrTimeout, context.DeadlineExceeded)
		if _, ok := core.RetryAfter(late.err); !ok {
			w.Error("a time-out has no estimate")
		}
		w.call(brief, 4).got(0, core.ErrTimeout)
		w.unlock(holder)
		allDoubled(stays)
		w.wantRuns("[[3]]")
	})
}

func TestTheLastCallerToLeaveTakesTheProcessOutOfTheQueue(t *testing.T) {
	inWorld(t, func(w *world) {
		rival := w.rival()
		holder := w.lock(rival)
		ctx, cancel := context.WithTimeout(w.Context(), time.Second)
		defer cancel()
		if _, err := w.batcher.Do(ctx, key, 1); !errors.Is(err, core.ErrTimeout) {
			w.Fatal(err)
		}
		if err := holder.Unlock(); err != nil {
			w.Fatal(err)
		}
		w.unlock(w.lock(rival, core.Wait(0)))
		w.wantRuns("[]")
	})
}

func TestAWaitWithNoDeadlineLastsThirtySeconds(t *testing.T) {
	inWorld(t, func(w *world) {
		holder := w.lock(w.rival())
		long, cancel := context.WithTimeout(w.Context(), time.Hour)
		defer cancel()
		patient, first := w.call(long, 1), w.call(w.Context(), 2)
		pass(10 * time.Second)
		second := w.call(w.Context(), 3)
		pass(20*time.Second - 1)
		first.waits()
		pass(1)
		first.got(0, core.ErrTimeout)
		pass(10*time.Second - 1)
		second.waits()
		pass(1)
		second.got(0, core.ErrTimeout)
		pass(time.Minute)
		w.unlock(holder)
		allDoubled(patient)
	})
}

func TestThirtySecondsDoNotBoundARunningBatch(t *testing.T) {
	inWorld(t, func(w *world) {
		w.use(func(ctx context.Context, key string, in []int) ([]int, error) {
			time.Sleep(time.Minute)
			return double(ctx, key, in)
		})
		c := w.call(w.Context(), 1)
		pass(time.Minute)
		allDoubled(c)
	})
}

func TestTheContextOfABatchBelongsToNoCaller(t *testing.T) {
	type secret struct{}
	inWorld(t, func(w *world) {
		var ended atomic.Bool
		w.use(func(ctx context.Context, _ string, _ []int) ([]int, error) {
			if _, bounded := ctx.Deadline(); bounded || ctx.Value(secret{}) != nil || !w.locker.Holds(ctx, key) {
				w.Error("the context has a caller's deadline or value, or lacks the guard")
			}
			<-ctx.Done()
			ended.Store(true)
			return nil, ctx.Err()
		})
		holder := w.lock(w.locker)
		ctx, cancel := context.WithTimeout(context.WithValue(w.Context(), secret{}, 1), time.Second)
		defer cancel()
		first, second := w.call(ctx, 1), w.call(w.Context(), 2)
		w.unlock(holder)
		pass(time.Second)
		first.got(0, core.ErrOutcomeUnknown)
		if errors.Is(first.err, context.DeadlineExceeded) || ended.Load() {
			w.Fatalf("one caller left with %v, and the batch's context ended: %t", first.err, ended.Load())
		}
		second.cancel()
		second.got(0, core.ErrOutcomeUnknown)
		if errors.Is(second.err, context.Canceled) || !ended.Load() {
			w.Fatalf("the last caller left with %v, and the batch's context ended: %t", second.err, ended.Load())
		}
	})
}

func TestAFaultyFunctionLeavesTheOutcomeUnknown(t *testing.T) {
	for logged, run := range map[string]runFunc{
		"panic=boom":         func(context.Context, string, []int) ([]int, error) { panic("boom") },
		"runtime.Goexit":     func(context.Context, string, []int) ([]int, error) { runtime.Goexit(); return nil, nil },
		"inputs=2 answers=0": func(context.Context, string, []int) ([]int, error) { return nil, nil },
		"inputs=2 answers=3": func(context.Context, string, []int) ([]int, error) { return []int{1, 2, 3}, nil },
	} {
		inWorld(t, func(w *world) {
			w.use(func(ctx context.Context, key string, in []int) ([]int, error) {
				if in[0] == 1 {
					return run(ctx, key, in)
				}
				return double(ctx, key, in)
			}, batch.MaxSize(2))
			c := w.together(1, 2, 3)
			c[0].got(0, core.ErrOutcomeUnknown)
			c[1].got(0, core.ErrOutcomeUnknown)
			allDoubled(c[2])
			w.wantLog(logged)
		})
	}
}

func TestALostLeaseIsJoinedToTheAnswers(t *testing.T) {
	inWorld(t, func(w *world) {
		w.use(func(ctx context.Context, key string, in []int) ([]int, error) {
			<-ctx.Done()
			if cause := context.Cause(ctx); !errors.Is(cause, core.ErrLost) {
				w.Errorf("the cause is %v", cause)
			}
			return double(ctx, key, in)
		})
		c := w.together(1, 2)
		w.store.silent.Store(true)
		pass(lease)
		c[0].got(2, core.ErrLost)
		c[1].got(4, core.ErrLost)
	})
}

func TestALossThatOnlyTheReleaseShowsIsReported(t *testing.T) {
	inWorld(t, func(w *world) {
		w.store.forgetful.Store(true)
		w.call(w.Context(), 1).got(2, core.ErrLost)
	})
}

func TestAFailedReleaseCostsNoAnswer(t *testing.T) {
	inWorld(t, func(w *world) {
		w.use(slowly)
		c := w.together(1, 2)
		w.store.silent.Store(true)
		pass(2 * time.Second)
		c[0].cancel() // during the release
		allDoubled(c[0])
		pass(2 * time.Second)
		allDoubled(c[1])
	})
}

func TestNoHalfRunsAfterTheLeaseIsLost(t *testing.T) {
	inWorld(t, func(w *world) {
		w.use(func(ctx context.Context, _ string, _ []int) ([]int, error) {
			<-ctx.Done()
			return nil, batch.Split(errBad)
		})
		c := w.together(1, 2)
		w.store.silent.Store(true)
		pass(lease)
		c[0].got(0, errBad, core.ErrLost)
		c[1].got(0, errBad, core.ErrLost)
		w.wantRuns("[[1 2]]")
	})
}

func TestAHolderRunsAtOnceAsABatchOfOne(t *testing.T) {
	inWorld(t, func(w *world) {
		holder := w.lock(w.locker)
		w.use(func(ctx context.Context, key string, in []int) ([]int, error) {
			if g, _ := core.GuardFrom(ctx); (g.Token() == holder.Token()) != (in[0] > 1) {
				w.Errorf("input %d ran with token %d beside the holder's %d", in[0], g.Token(), holder.Token())
			}
			if in[0] == 2 {
				out, err := w.batcher.Do(ctx, key, 3)
				return []int{out - 2}, err
			}
			return double(ctx, key, in)
		})
		outsider := w.call(w.Context(), 1)
		allDoubled(w.call(holder.Context(), 2))
		outsider.waits()
		w.unlock(holder)
		allDoubled(outsider)
		w.wantRuns("[[2] [3] [1]]")

		reader := w.lock(w.locker, core.Shared())
		w.call(reader.Context(), 4).got(0, core.ErrUpgrade)
		w.unlock(reader)
	}, core.WithMaxWaiters(1, 1))
}

func TestAContextThatOutlivedItsGuardQueues(t *testing.T) {
	inWorld(t, func(w *world) {
		old := w.lock(w.locker)
		w.unlock(old)
		holder := w.lock(w.locker)
		c := w.call(context.WithoutCancel(old.Context()), 1)
		c.waits()
		w.unlock(holder)
		allDoubled(c)
	})
}

func TestCallersAndLocksShareTheLimitsOnWaiters(t *testing.T) {
	inWorld(t, func(w *world) {
		rival := w.rival()
		holder, err := rival.LockAll(w.Context(), []string{key, "another"})
		if err != nil {
			w.Fatal(err)
		}
		go func() { _ = w.locker.Do(w.Context(), "another", func(context.Context) error { return nil }) }()
		admitted := []*caller{w.call(w.Context(), 1), w.call(w.Context(), 2)}
		w.call(w.Context(), 3).got(0, core.ErrOverloaded)
		if _, err := w.locker.Lock(w.Context(), key); !errors.Is(err, core.ErrOverloaded) {
			w.Fatalf("Lock behind a full queue of callers: %v", err)
		}
		if _, err := w.batcher.Do(w.Context(), "another", 4); !errors.Is(err, core.ErrOverloaded) {
			w.Fatalf("one more than the limit for all keys: %v", err)
		}
		if s := w.locker.Snapshot(); s.Waiters != 3 || s.Keys[0].Waiters != 2 {
			w.Errorf("the snapshot has %d waiters and %+v", s.Waiters, s.Keys)
		}
		admitted[0].cancel()
		admitted[0].got(0, context.Canceled)
		admitted[0] = w.call(w.Context(), 5)
		w.unlock(holder)
		allDoubled(admitted...)
		if n := w.locker.Snapshot().Waiters; n != 0 {
			w.Errorf("%d waiters are left", n)
		}
	}, core.WithMaxWaiters(2, 3))
}

func TestAnOutageIsRefusedAsForLock(t *testing.T) {
	inWorld(t, func(w *world) {
		w.store.silent.Store(true)
		brief, cancel := context.WithTimeout(w.Context(), time.Second/2)
		defer cancel()
		hasty, patient := w.call(brief, 1), w.call(w.Context(), 2)
		pass(time.Second)
		hasty.got(0, core.ErrTimeout, core.ErrUnavailable)
		pass(2 * time.Second)
		patient.got(0, core.ErrUnavailable)
		w.call(w.Context(), 3).got(0, core.ErrUnavailable)
		w.store.silent.Store(false)
		pass(2 * time.Second)
		allDoubled(w.call(w.Context(), 4))
		w.wantRuns("[[4]]")
	})
}

func TestCloseRefusesWaitersAndLetsABatchFinish(t *testing.T) {
	inWorld(t, func(w *world) {
		w.use(slowly)
		running, waiting, start := w.call(w.Context(), 1), w.call(w.Context(), 2), time.Now()
		if err := w.locker.Close(w.Context()); err != nil || time.Since(start) != time.Second {
			w.Fatalf("Close returned %v after %v", err, time.Since(start))
		}
		allDoubled(running)
		waiting.got(0, core.ErrClosed)
		w.call(w.Context(), 3).got(0, core.ErrClosed)
		w.wantRuns("[[1]]")
	})
}

func TestBadInputIsAClearError(t *testing.T) {
	inWorld(t, func(w *world) {
		for want, b := range map[string]*batch.Batcher[int, int]{
			"nil Locker":   batch.New(nil, double),
			"nil function": batch.New[int, int](w.locker, nil),
			"MaxSize(0)":   batch.New(w.locker, double, nil, batch.MaxSize(0)),
			"MaxSize(-1)":  batch.New(w.locker, double, batch.MaxSize(-1)),
		} {
			if _, err := b.Do(w.Context(), key, 1); err == nil || !strings.Contains(err.Error(), want) {
				w.Errorf("got %v, want an error that says %q", err, want)
			}
		}
		holder := w.lock(w.locker)
		good := w.call(w.Context(), 1)
		for _, bad := range []string{"", strings.Repeat("k", core.MaxKeyLen+1)} {
			if _, err := w.batcher.Do(w.Context(), bad, 2); !errors.Is(err, core.ErrInvalidKey) {
				w.Errorf("a key of %d bytes gave %v", len(bad), err)
			}
		}
		w.unlock(holder)
		allDoubled(good)
		w.wantRuns("[[1]]")
	})
}

// This runs on the real clock, so that leaving races with every step of a batch.
func TestEveryAnswerIsTrueWhileCallersGiveUp(t *testing.T) {
	const callers, each = 48, 200
	var ran [callers * each]atomic.Int32
	var inside atomic.Int32
	run := func(ctx context.Context, key string, in []int) ([]int, error) {
		if inside.Add(1) != 1 {
			t.Error("two batches run at once")
		}
		defer inside.Add(-1)
		runtime.Gosched()
		if slices.ContainsFunc(in, func(n int) bool { return n%17 == 0 }) {
			return nil, batch.Split(errBad)
		}
		for _, n := range in {
			ran[n].Add(1)
		}
		return double(ctx, key, in)
	}
	store := core.InProcess()
	errs := make([]error, len(ran))
	var lockers []*core.Locker
	var wg sync.WaitGroup
	for process := range 3 {
		l := newLocker(t, store)
		lockers = append(lockers, l)
		b := batch.New(l, run, batch.MaxSize(8))
		for c := process; c < callers; c += 3 {
			wg.Go(func() {
				for n := c * each; n < (c+1)*each; n++ {
					patience := time.Minute
					if n%2 == 0 {
						patience = rand.N(time.Millisecond)
					}
					ctx, cancel := context.WithTimeout(t.Context(), patience)
					out, err := b.Do(ctx, key, n)
					cancel()
					if errs[n] = err; err == nil && out != 2*n {
						t.Errorf("caller %d got another's answer, %d", n, out)
					}
				}
			})
		}
	}
	wg.Wait()
	for _, l := range lockers {
		if err := l.Close(t.Context()); err != nil || l.Snapshot().Waiters != 0 {
			t.Errorf("Close returned %v, with %d waiters", err, l.Snapshot().Waiters)
		}
	}
	for n, err := range errs {
		switch times := ran[n].Load(); {
		case err == nil && times == 1:
		case errors.Is(err, errBad) && times == 0 && n%17 == 0:
		case (errors.Is(err, core.ErrTimeout) || errors.Is(err, core.ErrOverloaded)) && times == 0 && n%2 == 0:
		case errors.Is(err, core.ErrOutcomeUnknown) && times <= 1 && n%2 == 0:
		default:
			t.Errorf("input %d ran %d times, and its caller got %v", n, times, err)
		}
	}
}

func TestAFreeKeyIsServedWhileOthersFillTheLimitOnWaiters(t *testing.T) {
	inWorld(t, func(w *world) {
		hot, err := w.locker.Lock(w.Context(), "hot")
		if err != nil {
			w.Fatal(err)
		}
		go func() { _, _ = w.batcher.Do(w.Context(), "hot", 1) }()
		synctest.Wait()

		w.unlock(w.lock(w.locker))
		allDoubled(w.call(w.Context(), 2))
		for _, l := range []*core.Locker{w.locker, w.rival()} {
			holder := w.lock(l)
			w.call(w.Context(), 3).got(0, core.ErrOverloaded)
			w.unlock(holder)
		}
		w.unlock(hot)
		w.wantRuns("[[2] [1]]")
		if n := w.locker.Snapshot().Waiters; n != 0 {
			w.Errorf("%d waiters are left", n)
		}
	}, core.WithMaxWaiters(1, 1))
}

func TestAnErrorThatPanicsLeavesTheProcessAlive(t *testing.T) {
	inWorld(t, func(w *world) {
		w.use(func(context.Context, string, []int) ([]int, error) {
			var err *fs.PathError // whose Unwrap does not take a nil pointer
			return nil, err
		})
		w.call(w.Context(), 1).got(0, core.ErrOutcomeUnknown)
	})
}
