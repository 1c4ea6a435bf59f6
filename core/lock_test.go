package core_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlock/tierlock/core"
)

func TestWaitersAreServedInOrderWithRisingTokens(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := linkTo(core.InProcess())
		l := newLocker(t, k)
		g := mustLock(t, t.Context(), l, "k")
		var waiters []*caller
		for range 20 {
			waiters = append(waiters, queue(t.Context(), l, "k").waits(t))
		}
		for _, w := range waiters {
			w.waits(t)
			mustUnlock(t, g)
			next := w.holds(t)
			want(t, "token", next.Token(), g.Token()+1)
			g = next
		}
		want(t, "calls before the last unlock", k.count(), 1)
		mustUnlock(t, g)
		wantErr(t, g.Unlock(), core.ErrNotHeld)
		want(t, "calls", k.count(), 2)
	})
}

func TestATurnEndsAfterItsHandoffsOrItsTime(t *testing.T) {
	for name, c := range map[string]struct {
		option   core.Option
		section  time.Duration
		sections int
	}{
		"by default, 1,023 hand-offs": {nil, 0, 1024},
		"by default, 10 ms":           {nil, 3 * time.Millisecond, 4},
		"by count":                    {core.WithHandoff(2, time.Hour), time.Second, 3},
		"no hand-offs":                {core.WithHandoff(0, time.Hour), 0, 1},
		"no time":                     {core.WithHandoff(9, 0), 0, 1},
	} {
		bubble(t, name, func(t *testing.T) {
			store := core.InProcess()
			l, rival := newLocker(t, store, c.option), newLocker(t, store)
			g := mustLock(t, t.Context(), l, "k")
			other := queue(t.Context(), rival, "k")
			sections, local := 0, (*caller)(nil)
			for !isClosed(other.done) {
				if local != nil {
					g = local.holds(t)
				}
				local = queue(t.Context(), l, "k")
				pass(c.section)
				mustUnlock(t, g)
				synctest.Wait()
				sections++
			}
			want(t, "sections in one turn", sections, c.sections)
			local.waits(t)
			mustUnlock(t, other.holds(t))
			if a, b, c := g.Token(), other.guard.Token(), local.holds(t).Token(); a >= b || b >= c {
				t.Fatalf("tokens %d, %d, %d do not rise", a, b, c)
			}
		})
	}
}

func TestHowLongACallWaits(t *testing.T) {
	for name, c := range map[string]struct {
		deadline, lasts time.Duration
		option          core.LockOption
	}{
		"30 s by default":          {lasts: 30 * time.Second},
		"until a later deadline":   {deadline: time.Minute, lasts: time.Minute},
		"Wait before the deadline": {deadline: time.Minute, option: core.Wait(1234 * time.Millisecond), lasts: 1234 * time.Millisecond},
		"the deadline before Wait": {deadline: time.Second, option: core.Wait(time.Hour), lasts: time.Second},
		"the longest Wait":         {deadline: time.Second, option: core.Wait(1<<63 - 1), lasts: time.Second},
		"a very short Wait":        {option: core.Wait(time.Microsecond), lasts: time.Microsecond},
	} {
		bubble(t, name, func(t *testing.T) {
			store := core.InProcess()
			l := newLocker(t, store)
			mustLock(t, t.Context(), l, "k")
			for _, waiter := range []*core.Locker{l, newLocker(t, store)} {
				ctx, cancel := t.Context(), context.CancelFunc(func() {})
				if c.deadline > 0 {
					ctx, cancel = context.WithTimeout(ctx, c.deadline)
				}
				start := time.Now()
				_, err := waiter.Lock(ctx, "k", c.option)
				cancel()
				wantErr(t, err, core.ErrTimeout, context.DeadlineExceeded)
				want(t, "wait", time.Since(start), c.lasts)
				want(t, "blamed on the store", errors.Is(err, core.ErrUnavailable), false)
			}
		})
	}
}

func TestTryLock(t *testing.T) {
	bubble(t, "leaves nothing in the store", func(t *testing.T) {
		store := core.InProcess()
		l, rival := newLocker(t, store), newLocker(t, store)
		g := mustLock(t, t.Context(), l, "k")
		wantBusy(t, l, "k")
		wantBusy(t, rival, "k")
		mustUnlock(t, g)
		wantFree(t, l, "k")
		wantFree(t, rival, "k")
	})
	bubble(t, "waits for the store's answer, and no longer", func(t *testing.T) {
		k := linkTo(core.InProcess())
		k.set(slowReply(time.Millisecond), false)
		l := newLocker(t, k)
		a, b := queue(t.Context(), l, "k", core.Wait(0)), queue(t.Context(), l, "k", core.Wait(0))
		b.waits(t)
		pass(time.Millisecond)
		a.holds(t)
		wantErr(t, b.returned(t), core.ErrBusy)
	})
	bubble(t, "is not refused by an answer older than itself", func(t *testing.T) {
		store := core.InProcess()
		k := linkTo(store)
		k.set(slowReply(2*time.Millisecond), false)
		l, rival := newLocker(t, k), newLocker(t, store)
		g := mustLock(t, t.Context(), rival, "k")
		early := queue(t.Context(), l, "k", core.Wait(0))
		pass(time.Millisecond)
		mustUnlock(t, g)
		late := queue(t.Context(), l, "k", core.Wait(0))
		pass(3 * time.Millisecond)
		wantErr(t, early.returned(t), core.ErrBusy)
		late.holds(t)
	})
}

func TestAFailedCallHoldsNothing(t *testing.T) {
	bubble(t, "with a context that has already ended", func(t *testing.T) {
		k := linkTo(core.InProcess())
		_, err := newLocker(t, k).Lock(ended(), "k")
		want(t, "error", err, context.Canceled)
		want(t, "calls", k.count(), 0)
	})
	bubble(t, "when the cancel races a hand-off", func(t *testing.T) {
		l := newLocker(t, core.InProcess())
		for range 200 {
			g := mustLock(t, t.Context(), l, "k")
			w := queue(t.Context(), l, "k")
			var wg sync.WaitGroup
			wg.Go(w.cancel)
			mustUnlock(t, g)
			wg.Wait()
			if <-w.done; w.err == nil {
				mustUnlock(t, w.guard)
			}
			wantFree(t, l, "k")
		}
	})
	bubble(t, "when the store's grant is on its way", func(t *testing.T) {
		store := core.InProcess()
		k := linkTo(store)
		k.cut(first(1, "acquire", loseReply))
		w := queue(t.Context(), newLocker(t, k), "k").waits(t)
		w.cancel()
		wantErr(t, w.returned(t), context.Canceled)
		wantFree(t, newLocker(t, store), "k")
	})
	bubble(t, "when its request arrives after its withdrawal", func(t *testing.T) {
		store := core.InProcess()
		k := linkTo(store)
		var arrive func()
		k.set(first(1, "acquire", func(ctx context.Context, op string, send func()) error {
			arrive = send
			return blackHole(ctx, op, send)
		}), false)
		w := queue(t.Context(), newLocker(t, k), "k")
		w.cancel()
		wantErr(t, w.returned(t), context.Canceled)
		arrive()
		k.settings.Notify(core.Notice{Ticket: k.lastTicket()})
		synctest.Wait()
		wantFree(t, newLocker(t, store), "k")
	})
	bubble(t, "when its request arrives between its withdrawal and the answer to that", func(t *testing.T) {
		k, l, rival := pair(t)
		var arrive func()
		k.set(func(ctx context.Context, op string, send func()) error {
			if op == "acquire" {
				arrive = send
				return blackHole(ctx, op, send)
			}
			send()
			k.heal()
			arrive()
			k.settings.Notify(core.Notice{Ticket: k.lastTicket()})
			return nil
		}, false)
		w := queue(t.Context(), l, "k")
		w.cancel()
		wantErr(t, w.returned(t), context.Canceled)
		wantFree(t, rival, "k")
	})
	bubble(t, "and is never renewed if it cannot be withdrawn", func(t *testing.T) {
		store := core.InProcess()
		k := linkTo(store)
		k.cut(func(ctx context.Context, op string, send func()) error {
			k.cut(blackHole)
			return loseReply(ctx, op, send)
		})
		_, err := newLocker(t, k).Lock(t.Context(), "k", core.Wait(100*time.Millisecond))
		wantErr(t, err, core.ErrTimeout, core.ErrUnavailable)
		pass(lease)
		want(t, "renewals", k.count("renew"), 0)
		wantFree(t, newLocker(t, store), "k")
	})
}

func TestTheProcessKeepsItsPlaceWhileAnyWaiterRemains(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := core.InProcess()
		l, holder, later := newLocker(t, store), newLocker(t, store), newLocker(t, store)
		g := mustLock(t, t.Context(), holder, "k")
		opener := queue(t.Context(), l, "k")
		behind := queue(t.Context(), later, "k", core.Wait(time.Hour))
		heir := queue(t.Context(), l, "k", core.Wait(time.Hour))
		opener.cancel()
		pass(5 * lease)
		mustUnlock(t, g)
		behind.waits(t)
		mustUnlock(t, heir.holds(t))
		behind.holds(t)
	})
}

func TestDo(t *testing.T) {
	errOwn := errors.New("own")
	bubble(t, "returns the function's error", func(t *testing.T) {
		l := newLocker(t, core.InProcess())
		want(t, "error", l.Do(t.Context(), "k", func(ctx context.Context) error {
			g, ok := core.GuardFrom(ctx)
			want(t, "has a guard with a token", ok && g.Token() > 0, true)
			wantBusy(t, l, "k")
			return errOwn
		}), errOwn)
		wantFree(t, l, "k")
	})
	bubble(t, "frees the key on a panic", func(t *testing.T) {
		l := newLocker(t, core.InProcess())
		defer func() {
			want(t, "panic", recover() == errOwn, true) //nolint:errorlint // the very value
			wantFree(t, l, "k")
		}()
		_ = l.Do(t.Context(), "k", func(context.Context) error { panic(errOwn) })
	})
	bubble(t, "joins ErrLost", func(t *testing.T) {
		k := linkTo(core.InProcess())
		wantErr(t, newLocker(t, k).Do(t.Context(), "k", func(ctx context.Context) error {
			k.cut(blackHole)
			<-ctx.Done()
			return errOwn
		}), errOwn, core.ErrLost)
	})
	bubble(t, "only logs a failed release", func(t *testing.T) {
		var log logbook
		k := linkTo(core.InProcess())
		want(t, "error", newLocker(t, k, log.option()).Do(t.Context(), "k", func(context.Context) error {
			k.cut(refuse)
			return nil
		}), nil)
		want(t, "lines", log.count("release failed"), 1)
	})
}

func TestGuardContext(t *testing.T) {
	type key struct{}
	for name, c := range map[string]struct {
		end        func(g *core.Guard, cancel context.CancelFunc)
		err, cause error
	}{
		"ends with the caller's":    {func(_ *core.Guard, cancel context.CancelFunc) { cancel() }, context.Canceled, context.Canceled},
		"ends at the deadline":      {func(*core.Guard, context.CancelFunc) { pass(time.Minute) }, context.DeadlineExceeded, context.DeadlineExceeded},
		"ends at Unlock":            {func(g *core.Guard, _ context.CancelFunc) { _ = g.Unlock() }, context.Canceled, context.Canceled},
		"ends with a cause on loss": {func(*core.Guard, context.CancelFunc) { pass(2 * time.Minute) }, context.Canceled, core.ErrLost},
	} {
		for when, watched := range map[string]bool{"watched": true, "unwatched": false} {
			bubble(t, name+"/"+when, func(t *testing.T) {
				timeout := time.Minute
				if errors.Is(c.cause, core.ErrLost) {
					timeout = 100 * time.Second // after the loss, which must stay the cause
				}
				parent, cancel := context.WithTimeout(context.WithValue(t.Context(), key{}, "v"), timeout)
				defer cancel()
				g := mustLock(t, parent, newLocker(t, core.InProcess()), "k", core.HoldFor(90*time.Second))
				contexts := []context.Context{g.Context()}
				if watched {
					child, stop := context.WithCancel(g.Context())
					defer stop()
					contexts = append(contexts, child)
				}
				want(t, "error while held", g.Context().Err(), nil)
				c.end(g, cancel)
				for _, ctx := range contexts {
					want(t, "cause", context.Cause(ctx), c.cause)
					want(t, "error", ctx.Err(), c.err)
					want(t, "done", isClosed(ctx.Done()), true)
					want(t, "value", ctx.Value(key{}) == "v", true)
				}
				want(t, "lost", isClosed(g.Lost()), errors.Is(c.cause, core.ErrLost))
			})
		}
	}
}

func TestKeys(t *testing.T) {
	l := newLocker(t, core.InProcess())
	for _, key := range []string{"", strings.Repeat("x", core.MaxKeyLen+1)} {
		_, err := l.Lock(t.Context(), key)
		wantErr(t, err, core.ErrInvalidKey)
		want(t, "names the limit", strings.Contains(err.Error(), "1024"), true)
		_, _, err = l.Once(t.Context(), key, nil, nil)
		wantErr(t, err, core.ErrInvalidKey)
		wantErr(t, l.ReadOptimistic(t.Context(), key, nil), core.ErrInvalidKey)
	}
	for _, key := range []string{"\x00", "\xff", "a", "A", "a ", strings.Repeat("x", core.MaxKeyLen)} {
		mustLock(t, t.Context(), l, key, core.Wait(0))
	}
}

func TestNamespacesShareNothing(t *testing.T) {
	store := core.InProcess()
	mustLock(t, t.Context(), newLocker(t, store), "k")
	other, err := core.New("other", store)
	if err != nil {
		t.Fatal(err)
	}
	wantFree(t, other, "k")
	want(t, "Close", other.Close(t.Context()), nil)
}
