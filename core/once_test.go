package core_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlock/tierlock/core"
)

var fingerprint = []byte("request")

// A onceCaller is a call of Once on the key "k" whose function runs until told.
type onceCaller struct {
	*caller
	ctx      context.Context // the function's, if it started
	outcome  chan error
	result   []byte
	replayed bool
}

func startOnce(ctx context.Context, l *core.Locker, opts ...core.OnceOption) *onceCaller {
	c := &onceCaller{outcome: make(chan error, 1)}
	c.caller = call(ctx, func(callCtx context.Context) (_ *core.Guard, err error) {
		c.result, c.replayed, err = l.Once(callCtx, "k", fingerprint, func(fnCtx context.Context) ([]byte, error) {
			c.ctx = fnCtx
			select {
			case err := <-c.outcome:
				return []byte("result"), err
			case <-ctx.Done(): // the test is over
				return nil, ctx.Err()
			}
		}, opts...)
		return nil, err
	})
	return c
}

func (c *onceCaller) finish(err error) *onceCaller {
	c.outcome <- err
	synctest.Wait()
	return c
}

func (c *onceCaller) runs(t *testing.T) *onceCaller {
	t.Helper()
	if c.waits(t); c.ctx == nil {
		t.Fatal("the function has not started")
	}
	return c
}

func mustNotRun(t *testing.T) func(context.Context) ([]byte, error) {
	return func(context.Context) ([]byte, error) {
		t.Error("the function ran again")
		return nil, nil
	}
}

func retry(t *testing.T, l *core.Locker, opts ...core.OnceOption) error {
	_, _, err := l.Once(t.Context(), "k", fingerprint, mustNotRun(t), opts...)
	return err
}

func wantReplay(t *testing.T, l *core.Locker) {
	t.Helper()
	result, replayed, err := l.Once(t.Context(), "k", fingerprint, mustNotRun(t))
	if string(result) != "result" || !replayed || err != nil {
		t.Fatalf("got %q, %v, %v, want a replay", result, replayed, err)
	}
	clear(result) // which must not reach the next replay
}

func TestOnceReplaysAResult(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := core.InProcess()
		ka, kb := linkTo(store), linkTo(store)
		a, b := newLocker(t, ka), newLocker(t, kb)
		mustLock(t, t.Context(), newLocker(t, store), "k") // lock keys are apart
		c := startOnce(t.Context(), a).runs(t).finish(nil)
		if err := c.returned(t); string(c.result) != "result" || c.replayed || err != nil {
			t.Fatalf("got %q, %v, %v", c.result, c.replayed, err)
		}
		clear(c.result)
		for range 3 {
			wantReplay(t, a)
			wantReplay(t, b)
		}
		want(t, "round trips where it ran", ka.count(), 2)
		want(t, "round trips elsewhere", kb.count(), 1)
		wantReplay(t, newLocker(t, store, core.WithResultCache(0)))
	})
}

func TestOnceRefusesAnotherFingerprint(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, l, rival := pair(t)
		check := func() {
			for _, l := range []*core.Locker{l, rival, rival} {
				_, _, err := l.Once(t.Context(), "k", nil, mustNotRun(t), core.Rerun(), core.AwaitResult(time.Hour))
				wantErr(t, err, core.ErrMismatch)
			}
		}
		for _, outcome := range []error{nil, errRefused} {
			c := startOnce(t.Context(), l, core.Retention(time.Minute)).runs(t)
			check()
			c.finish(outcome)
			check()
			pass(time.Minute)
		}
	})
}

func TestOnceForgetsAtTheEndOfItsRetention(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, l, rival := pair(t)
		c := startOnce(t.Context(), l, core.Retention(time.Second))
		pass(3 * lease)
		wantErr(t, retry(t, rival), core.ErrBusy) // however long it has run
		c.finish(nil)
		pass(time.Second - 1)
		wantReplay(t, l)
		wantReplay(t, rival)
		pass(1)
		startOnce(t.Context(), rival).runs(t)
		wantErr(t, retry(t, l), core.ErrBusy)
	})
}

func TestOnceAwaitsARunningAttempt(t *testing.T) {
	bubble(t, "with one poller for all of a process's waiters", func(t *testing.T) {
		k, l, rival := pair(t)
		running := startOnce(t.Context(), rival).runs(t)
		waiters := []*onceCaller{startOnce(t.Context(), rival, core.AwaitResult(time.Hour))}
		for range 100 {
			waiters = append(waiters, startOnce(t.Context(), l, core.AwaitResult(time.Hour)))
		}
		calls := k.count()
		pass(lease)
		if n := k.count() - calls; n > 80 {
			t.Errorf("%d polls in %v", n, lease)
		}
		running.finish(nil)
		pass(250 * time.Millisecond)
		for _, w := range waiters {
			want(t, "error", w.returned(t), nil)
			want(t, "replayed", w.replayed && string(w.result) == "result", true)
		}
	})
	bubble(t, "until the time is up, or the queue is full", func(t *testing.T) {
		_, l, rival := pair(t, core.WithMaxWaiters(1, 10))
		startOnce(t.Context(), rival).runs(t)
		w := startOnce(t.Context(), l, core.AwaitResult(time.Second))
		wantErr(t, retry(t, l, core.AwaitResult(time.Second)), core.ErrOverloaded)
		pass(time.Second)
		wantErr(t, w.returned(t), core.ErrTimeout, core.ErrBusy)
		want(t, "waiters", l.Snapshot().Waiters, 0)
	})
	bubble(t, "and one of them runs if nothing happened", func(t *testing.T) {
		_, l, rival := pair(t)
		running := startOnce(t.Context(), l).runs(t)
		var waiters []*onceCaller
		for _, l := range []*core.Locker{l, l, rival, rival} {
			waiters = append(waiters, startOnce(t.Context(), l, core.AwaitResult(time.Hour)))
		}
		wantErr(t, running.finish(core.Retryable(errRefused)).returned(t), errRefused)
		pass(time.Second)
		started := 0
		for _, w := range waiters {
			if w.waits(t); w.ctx != nil {
				started++
			}
		}
		want(t, "attempts", started, 1)
	})
}

func TestOnceAfterAnAttemptWithNoResult(t *testing.T) {
	for name, end := range map[string]func(*testing.T, *link, *core.Locker){
		"an error": func(t *testing.T, _ *link, l *core.Locker) {
			want(t, "error", startOnce(t.Context(), l).finish(errRefused).returned(t), errRefused)
		},
		"a panic": func(t *testing.T, _ *link, l *core.Locker) {
			defer func() { want(t, "panic", recover() == "boom", true) }()
			_, _, _ = l.Once(t.Context(), "k", fingerprint, func(context.Context) ([]byte, error) { panic("boom") })
		},
		"a dead process": func(t *testing.T, k *link, l *core.Locker) {
			c := startOnce(t.Context(), l).runs(t)
			k.cut(blackHole)
			pass(lease * 9 / 10)
			want(t, "cause", context.Cause(c.ctx), core.ErrLost)
			pass(lease / 10)
		},
	} {
		bubble(t, name, func(t *testing.T) {
			k, l, rival := pair(t)
			end(t, k, l)
			wantErr(t, retry(t, rival, core.AwaitResult(time.Hour)), core.ErrOutcomeUnknown)

			rerun := startOnce(t.Context(), rival, core.Rerun()).runs(t)
			want(t, "IsRerun", core.IsRerun(rerun.ctx), true)
			wantErr(t, retry(t, rival, core.Rerun()), core.ErrBusy)
			_, _, err := rival.Once(rerun.ctx, "inner", nil, func(ctx context.Context) ([]byte, error) {
				want(t, "IsRerun in a first attempt inside", core.IsRerun(ctx), false)
				return nil, nil
			})
			want(t, "error", err, nil)

			// That the rerun did nothing says nothing about the first attempt.
			rerun.finish(core.Retryable(errRefused))
			wantErr(t, retry(t, rival), core.ErrOutcomeUnknown)
			startOnce(t.Context(), rival, core.Rerun()).runs(t).finish(nil)
			wantReplay(t, rival)
		})
	}
}

func TestOnceRunsAfreshIfTheFunctionNeverStarted(t *testing.T) {
	bubble(t, "since its caller left during the claim", func(t *testing.T) {
		k, l, rival := pair(t)
		k.set(first(1, "swap", loseReply), false)
		c := startOnce(t.Context(), l)
		c.cancel()
		wantErr(t, c.returned(t), context.Canceled)
		want(t, "IsRerun", core.IsRerun(startOnce(t.Context(), rival).runs(t).ctx), false)
	})
	bubble(t, "even if the claim arrives after that", func(t *testing.T) {
		k, l, rival := pair(t)
		var arrive func()
		k.set(first(1, "swap", func(ctx context.Context, op string, send func()) error {
			arrive = send
			return blackHole(ctx, op, send)
		}), false)
		c := startOnce(t.Context(), l)
		c.cancel()
		wantErr(t, c.returned(t), context.Canceled)
		arrive()
		startOnce(t.Context(), rival).runs(t)
	})
	bubble(t, "since the store went away during the claim", func(t *testing.T) {
		k, l, rival := pair(t)
		k.cut(func(ctx context.Context, op string, send func()) error {
			k.cut(refuse)
			return loseReply(ctx, op, send)
		})
		wantErr(t, retry(t, l), core.ErrUnavailable)
		pass(3 * lease)
		k.heal()
		pass(time.Second)
		startOnce(t.Context(), rival).runs(t)
	})
}

func TestOnceSaves(t *testing.T) {
	bubble(t, "though every first reply is lost", func(t *testing.T) {
		k, l, rival := pair(t)
		k.set(first(1, "swap", loseReply), false)
		c := startOnce(t.Context(), l)
		pass(2 * time.Second)
		k.set(first(1, "swap", loseReply), false)
		<-c.runs(t).finish(nil).done
		wantReplay(t, rival)
	})
	bubble(t, "after its caller has gone", func(t *testing.T) {
		k, l, rival := pair(t)
		c := startOnce(t.Context(), l).runs(t)
		c.cancel()
		k.cut(refuse)
		c.finish(nil)
		pass(250 * time.Millisecond)
		want(t, "error", c.returned(t), nil)
		pass(3 * time.Second)
		k.heal()
		pass(time.Second)
		wantReplay(t, rival)
	})
	bubble(t, "or says that it could not, and goes on trying", func(t *testing.T) {
		var log logbook
		k, l, rival := pair(t, log.option())
		c := startOnce(t.Context(), l).runs(t)
		k.cut(refuse)
		<-c.finish(nil).done
		want(t, "result", string(c.result), "result")
		want(t, "error", c.err, nil)
		want(t, "lines", log.count("could not save"), 1)
		pass(lease)
		wantErr(t, retry(t, rival), core.ErrOutcomeUnknown)
		k.heal()
		pass(time.Second)
		wantReplay(t, rival)
	})
	bubble(t, "after its lease has lapsed", func(t *testing.T) {
		k, l, rival := pair(t)
		c := startOnce(t.Context(), l).runs(t)
		k.cut(refuse)
		pass(lease)
		wantErr(t, retry(t, l, core.Rerun()), core.ErrBusy) // here it is known to be running
		k.heal()
		c.finish(nil)
		wantReplay(t, rival)
	})
	bubble(t, "but never over a rerun", func(t *testing.T) {
		var log logbook
		k, l, rival := pair(t, log.option())
		stale := startOnce(t.Context(), l).runs(t)
		k.cut(refuse)
		pass(lease)
		_, _, err := rival.Once(t.Context(), "k", fingerprint, func(context.Context) ([]byte, error) { return []byte("rerun"), nil }, core.Rerun())
		want(t, "error", err, nil)
		k.heal()
		want(t, "error", stale.finish(nil).returned(t), nil)
		result, _, _ := l.Once(t.Context(), "k", fingerprint, mustNotRun(t))
		want(t, "result", string(result), "rerun")
		want(t, "lines", log.count("took over"), 1)
	})
}

func TestOnceRefusesARecordThatItCannotRead(t *testing.T) {
	for name, data := range map[string]string{"newer": "\x02from a later release", "corrupt": "\x01d"} {
		bubble(t, name, func(t *testing.T) {
			var log logbook
			k, l, _ := pair(t, log.option())
			k.session.Swap(t.Context(), []core.SwapRequest{{Key: "k", New: []byte(data), Keep: time.Hour}})
			for range 10 {
				err := retry(t, l, core.Rerun())
				wantErr(t, err, core.ErrOutcomeUnknown)
				want(t, "an outage", errors.Is(err, core.ErrUnavailable), false)
			}
			want(t, "lines, short of a flood", log.count("unreadable"), 3)
			want(t, "lines with the plain key", log.count("key=k "), 0)
		})
	}
}

func TestOnceKeepsItsRecordsWhereItIsTold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		records := core.InProcess()
		locks := linkTo(core.InProcess())
		locks.cut(refuse)
		l := newLocker(t, locks, core.WithRecords(records))
		_, err := l.Lock(t.Context(), "k")
		wantErr(t, err, core.ErrUnavailable)
		startOnce(t.Context(), l).runs(t).finish(nil)
		wantReplay(t, newLocker(t, records))
	})
}
