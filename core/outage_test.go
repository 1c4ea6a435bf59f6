package core_test

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlock/tierlock/core"
)

func TestAnOutageIsRefusedQuicklyAndEndsByItself(t *testing.T) {
	for name, f := range map[string]fault{"refused": refuse, "black hole": blackHole} {
		bubble(t, name, func(t *testing.T) {
			var log logbook
			k, l, _ := pair(t, log.option())
			k.cut(f)
			var early []*caller
			for i := range 50 {
				early = append(early, queue(t.Context(), l, strconv.Itoa(i%5)))
			}
			pass(2600 * time.Millisecond)
			for _, w := range early {
				wantErr(t, w.returned(t), core.ErrUnavailable)
				want(t, "passes for the caller's deadline", errors.Is(w.err, context.DeadlineExceeded), false)
			}

			calls, start := k.count(), time.Now()
			for i := range 3000 {
				_, err := l.Lock(t.Context(), strconv.Itoa(i))
				wantErr(t, err, core.ErrUnavailable)
				_, _, err = l.Once(t.Context(), strconv.Itoa(i), nil, nil)
				wantErr(t, err, core.ErrUnavailable)
				_, ok := core.RetryAfter(err)
				want(t, "has RetryAfter", ok, true)
				time.Sleep(10 * time.Millisecond)
			}
			want(t, "time, all of it between calls", time.Since(start), 30*time.Second)
			if n := k.count() - calls; n < 25 || n > 60 {
				t.Errorf("%d calls in 30 s of outage", n)
			}
			want(t, "available", l.Snapshot().Backend.Available, false)

			k.heal()
			pass(time.Second)
			wantFree(t, l, "0")
			want(t, "outage lines", log.count("level=ERROR"), 1)
			want(t, "recovery lines", log.count("back end recovered"), 1)
		})
	}
}

func TestErrUnavailableWrapsItsCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k, l, _ := pair(t)
		k.cut(refuse)
		for range 2 {
			_, err := l.TryLock(t.Context(), "k")
			wantErr(t, err, core.ErrUnavailable, errRefused)
		}
	})
}

func TestImpatientCallersStillRevealAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k, l, _ := pair(t)
		k.cut(blackHole)
		for start := time.Now(); l.Snapshot().Backend.Available; {
			ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
			began := time.Now()
			_, err := l.Lock(ctx, "k")
			cancel()
			wantErr(t, err, core.ErrUnavailable)
			if time.Since(began) > 120*time.Millisecond || time.Since(start) > 3*time.Second {
				t.Fatalf("a call took %v, %v into the outage", time.Since(began), time.Since(start))
			}
		}
	})
}

func TestAFailedReleaseIsBoundedAndMadeUpFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k, l, rival := pair(t)
		g := mustLock(t, t.Context(), l, "k")
		k.cut(blackHole)
		start := time.Now()
		wantErr(t, g.Unlock(), core.ErrUnavailable)
		want(t, "time", time.Since(start).Round(100*time.Millisecond), 2500*time.Millisecond)
		k.heal()
		pass(time.Second)
		wantFree(t, rival, "k")
	})
}

func TestOneKeysFailureIsNoOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k, l, _ := pair(t)
		g := mustLock(t, t.Context(), l, "healthy")
		k.set(first(2, "acquire", blackHole), false)
		w := queue(t.Context(), l, "on a dead node")
		mustUnlock(t, g)
		<-w.done
		wantErr(t, w.err, core.ErrUnavailable)
		wantFree(t, l, "healthy")
	})
}

func TestLocalOnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k, l, rival := pair(t)
		local := core.LocalOnOutage()
		g := mustLock(t, t.Context(), l, "k", local)
		want(t, "degraded with the store up", g.Degraded(), false)
		mustUnlock(t, g)

		k.cut(refuse)
		a, strict, b := queue(t.Context(), l, "k", local), queue(t.Context(), l, "k"), queue(t.Context(), l, "k", local)
		pass(time.Second)
		want(t, "degraded", a.holds(t).Degraded(), true)
		want(t, "token", a.guard.Token(), 0)
		wantErr(t, strict.returned(t), core.ErrUnavailable)
		b.waits(t)
		mustUnlock(t, a.guard)
		want(t, "degraded", b.holds(t).Degraded(), true)

		k.heal()
		pass(2 * lease)
		want(t, "context", b.guard.Context().Err(), nil)
		_, err := l.Lock(b.guard.Context(), "k")
		wantErr(t, err, core.ErrUnavailable)
		nested := mustLock(t, b.guard.Context(), l, "k", local)
		want(t, "nested is degraded", nested.Degraded(), true)

		// The next caller gets a real lease, and so waits for other processes too.
		next := queue(t.Context(), l, "k", local)
		other := mustLock(t, t.Context(), rival, "k")
		mustUnlock(t, nested, b.guard)
		next.waits(t)
		mustUnlock(t, other)
		want(t, "degraded after recovery", next.holds(t).Degraded(), false)
	})
}

func TestOnlyLocalCallersWaitBehindADegradedHolder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k, l, _ := pair(t)
		local := core.LocalOnOutage()
		g := mustLock(t, t.Context(), l, "k")
		a, b, strict := queue(t.Context(), l, "k", local), queue(t.Context(), l, "k", local), queue(t.Context(), l, "k")
		k.cut(refuse)
		_, err := l.Lock(t.Context(), "another")
		wantErr(t, err, core.ErrUnavailable)
		pass(time.Second) // too long for the lease to be handed on
		mustUnlock(t, g)

		want(t, "degraded", a.holds(t).Degraded(), true)
		b.waits(t)
		wantErr(t, strict.returned(t), core.ErrUnavailable)
	})
}

func TestOverload(t *testing.T) {
	bubble(t, "for one key, and in all", func(t *testing.T) {
		l := newLocker(t, core.InProcess(), core.WithMaxWaiters(2, 3))
		a := mustLock(t, t.Context(), l, "a")
		mustLock(t, t.Context(), l, "b")
		head := queue(t.Context(), l, "a").waits(t)
		queue(t.Context(), l, "a").waits(t)
		wantErr(t, queue(t.Context(), l, "a").returned(t), core.ErrOverloaded)
		queue(t.Context(), l, "b").waits(t)
		wantErr(t, queue(t.Context(), l, "b").returned(t), core.ErrOverloaded)
		wantFree(t, l, "c")
		mustUnlock(t, mustLock(t, a.Context(), l, "a"))
		head.cancel()
		wantErr(t, head.returned(t), context.Canceled)
		queue(t.Context(), l, "b").waits(t)
	})
	bubble(t, "falls on the last to come", func(t *testing.T) {
		k, l, rival := pair(t, core.WithMaxWaiters(1, 10))
		mustLock(t, t.Context(), rival, "k")
		k.set(slowReply(time.Millisecond), false)
		opener, second := queue(t.Context(), l, "k"), queue(t.Context(), l, "k")
		pass(time.Millisecond)
		opener.waits(t)
		wantErr(t, second.returned(t), core.ErrOverloaded)
	})
}

func TestRetryAfterComesFromTheQueueAndTheHoldTimes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := newLocker(t, core.InProcess())
		g := mustLock(t, t.Context(), l, "k")
		wantBusy(t, l, "k")
		pass(2 * time.Second)
		mustUnlock(t, g)
		pass(time.Minute) // only the pool remembers the key

		mustLock(t, t.Context(), l, "k")
		for range 4 {
			queue(t.Context(), l, "k")
		}
		_, err := l.TryLock(t.Context(), "k")
		d, _ := core.RetryAfter(err)
		want(t, "estimate for five holds of 2 s", d, 10*time.Second)
		_, ok := core.RetryAfter(core.ErrClosed)
		want(t, "an estimate for another error", ok, false)
	})
}

// A server recovers from a handler's panic, so the process would go on with the key stuck.
func TestABackEndThatPanicsLeavesNoKeyStuck(t *testing.T) {
	for _, op := range []string{"acquire", "release"} {
		bubble(t, op, func(t *testing.T) {
			k, l, rival := pair(t)
			k.set(first(2, op, func(context.Context, string, func()) error { panic("a bug") }), false)
			var err error
			func() {
				defer func() { _ = recover() }()
				var g *core.Guard
				if g, err = l.Lock(t.Context(), "k"); err == nil {
					err = g.Unlock()
				}
			}()
			pass(time.Second)
			wantFree(t, l, "k")
			wantFree(t, rival, "k")
			wantErr(t, err, core.ErrUnavailable)
			want(t, "the error names the panic", strings.Contains(err.Error(), "a bug"), true)
		})
	}
}
