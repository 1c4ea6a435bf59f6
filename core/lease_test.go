package core_test

import (
	"context"
	"runtime"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlock/tierlock/core"
)

// pair returns a Locker behind a link, and a rival on the same store.
func pair(t *testing.T, opts ...core.Option) (k *link, l, rival *core.Locker) {
	store := core.InProcess()
	k = linkTo(store)
	return k, newLocker(t, k, opts...), newLocker(t, store, opts...)
}

func TestAHolderThatIsCutOffIsToldBeforeARivalGetsIn(t *testing.T) {
	for name, f := range map[string]fault{"refused": refuse, "black hole": blackHole, "lost replies": loseReply} {
		for _, held := range []time.Duration{0, lease / 3, 4 * time.Second, 7 * lease} {
			bubble(t, name+"/after "+held.String(), func(t *testing.T) {
				var log logbook
				k, l, rival := pair(t, log.option())
				ctx, cancel := context.WithCancel(t.Context())
				g := mustLock(t, ctx, l, "k")
				cancel() // which ends neither renewal nor the signal
				local := queue(t.Context(), l, "k", core.Wait(time.Hour))
				other := queue(t.Context(), rival, "k", core.Wait(time.Hour))
				pass(held)
				want(t, "lost while renewing", isClosed(g.Lost()), false)

				k.cut(f)
				<-g.Lost()
				pass(lease/10 - 1)
				other.waits(t)
				pass(lease)
				other.holds(t)
				want(t, "lines", log.count("lease lost"), 1)

				k.heal()
				mustUnlock(t, other.guard)
				pass(lease)
				local.waits(t) // for Unlock, whatever became of the lease
				wantFree(t, rival, "k")
				wantErr(t, g.Unlock(), core.ErrLost)
				want(t, "token rose", local.holds(t).Token() > other.guard.Token(), true)
			})
		}
	}
}

func TestALeaseOutlastsFailedRenewals(t *testing.T) {
	for name, f := range map[string]fault{"refused": first(4, "renew", refuse), "stalled": first(2, "renew", blackHole)} {
		bubble(t, name, func(t *testing.T) {
			k, l, rival := pair(t)
			g := mustLock(t, t.Context(), l, "k")
			k.set(f, false)
			pass(3 * lease)
			want(t, "context", g.Context().Err(), nil)
			wantBusy(t, rival, "k")
			mustUnlock(t, g)
		})
	}
}

func TestAStoreThatForgetsATicket(t *testing.T) {
	forget := func(k *link) {
		want(t, "release", k.session.Release(t.Context(), core.ReleaseRequest{Ticket: k.lastTicket()}), nil)
	}
	bubble(t, "is found out by the next renewal", func(t *testing.T) {
		k, l, _ := pair(t)
		g := mustLock(t, t.Context(), l, "k")
		forget(k)
		pass(lease / 2)
		want(t, "cause", context.Cause(g.Context()), core.ErrLost)
	})
	bubble(t, "is found out by Unlock, which frees nobody else's", func(t *testing.T) {
		k, l, rival := pair(t)
		g := mustLock(t, t.Context(), l, "k")
		forget(k)
		mustLock(t, t.Context(), rival, "k")
		wantErr(t, g.Unlock(), core.ErrLost)
		want(t, "lost", isClosed(g.Lost()), true)
		wantBusy(t, l, "k")
	})
	bubble(t, "lets no writer in beside this process's readers", func(t *testing.T) {
		k, l, _ := pair(t)
		reader := mustLock(t, t.Context(), l, "k", core.Shared())
		forget(k)
		writer := queue(t.Context(), l, "k").waits(t)
		wantErr(t, reader.Unlock(), core.ErrLost)
		writer.holds(t)
	})
	bubble(t, "is found out when readers move to a new ticket", func(t *testing.T) {
		k, l, _ := pair(t)
		early := mustLock(t, t.Context(), l, "k", core.Shared())
		forget(k)
		pass(time.Second)
		late := queue(t.Context(), l, "k", core.Shared()).holds(t)
		wantErr(t, early.Unlock(), core.ErrLost)
		mustUnlock(t, late)
	})
}

func TestALostReplyIsHarmless(t *testing.T) {
	for _, op := range []string{"acquire", "yield", "release"} {
		bubble(t, op, func(t *testing.T) {
			k, l, rival := pair(t, core.WithHandoff(0, 0))
			k.set(first(1, op, loseReply), false)
			g := mustLock(t, t.Context(), l, "k")
			next := queue(t.Context(), l, "k")
			mustUnlock(t, g)
			mustUnlock(t, next.holds(t))
			want(t, "calls", k.count(op), 2)
			wantFree(t, rival, "k")
		})
	}
}

func TestALostNoticeCostsAtMostASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k, l, rival := pair(t)
		k.set(nil, true)
		g := mustLock(t, t.Context(), rival, "k")
		w := queue(t.Context(), l, "k")
		pass(20 * time.Second)
		if n := k.count(); n < 20 || n > 35 {
			t.Fatalf("polled %d times in 20 s", n)
		}
		mustUnlock(t, g)
		pass(time.Second)
		w.holds(t)
	})
}

func TestANoticeIsAGrantOnlyIfItIsNew(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k, l, rival := pair(t)
		g := mustLock(t, t.Context(), rival, "k")
		w := queue(t.Context(), l, "k")
		for _, n := range []core.Notice{{}, {Ticket: k.lastTicket()}, {Ticket: k.lastTicket(), Epoch: g.Token() >> 10}} {
			calls := k.count()
			k.settings.Notify(n)
			w.waits(t)
			want(t, "calls to ask again", k.count()-calls, 1)
		}
		calls := k.count()
		mustUnlock(t, g)
		w.holds(t)
		want(t, "calls for a real grant", k.count()-calls, 0)
	})
}

func TestAGrantThatComesTooLate(t *testing.T) {
	const short = 900 * time.Millisecond
	bubble(t, "is confirmed", func(t *testing.T) {
		k, l, _ := pair(t, core.WithLease(short))
		k.set(first(1, "acquire", slowReply(short*2/3)), false)
		g := mustLock(t, t.Context(), l, "k")
		want(t, "calls", k.count("acquire"), 2)
		pass(3 * short)
		mustUnlock(t, g)
	})
	bubble(t, "is not used if a rival has the key by then", func(t *testing.T) {
		k, l, rival := pair(t, core.WithLease(short))
		k.set(first(1, "acquire", slowReply(short+50*time.Millisecond)), false)
		w := queue(t.Context(), l, "k")
		g := mustLock(t, t.Context(), rival, "k")
		pass(3 * short)
		w.waits(t)
		mustUnlock(t, g)
		w.holds(t)
	})
	bubble(t, "every time is an outage", func(t *testing.T) {
		k, l, _ := pair(t, core.WithLease(short))
		k.set(slowReply(short*2/3), false)
		_, err := l.TryLock(t.Context(), "k")
		wantErr(t, err, core.ErrUnavailable)
	})
}

func TestALeaseNearItsEndIsNotHandedOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k, l, _ := pair(t, core.WithHandoff(1023, time.Hour))
		g := mustLock(t, t.Context(), l, "k")
		w := queue(t.Context(), l, "k")
		k.cut(refuse)
		pass(lease * 2 / 3)
		wantErr(t, g.Unlock(), core.ErrUnavailable)
		wantErr(t, w.returned(t), core.ErrUnavailable)
	})
}

func TestHoldFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, l, rival := pair(t)
		g := mustLock(t, t.Context(), l, "k", core.HoldFor(15*time.Second))
		nested := mustLock(t, context.WithoutCancel(g.Context()), l, "k")
		local := queue(t.Context(), l, "k", core.Wait(time.Hour))
		other := queue(t.Context(), rival, "k", core.Wait(time.Hour))
		pass(15*time.Second - 1)
		want(t, "error before the time", g.Context().Err(), nil)
		pass(1)
		want(t, "cause", context.Cause(g.Context()), core.ErrLost)
		want(t, "nested cause", context.Cause(nested.Context()), core.ErrLost)
		other.waits(t) // the holder has time to stop
		pass(lease)
		mustUnlock(t, other.holds(t))
		local.waits(t)
		wantErr(t, g.Unlock(), core.ErrLost)
		wantErr(t, nested.Unlock(), core.ErrLost)
		local.holds(t)
	})
}

func TestDeadProcessesCostOneLeaseInAll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := core.InProcess()
		for range 20 {
			k := linkTo(store)
			queue(t.Context(), newLocker(t, k), "k")
			k.cut(blackHole)
		}
		w := queue(t.Context(), newLocker(t, store), "k")
		pass(lease)
		w.holds(t)
	})
}

func TestManyHeldKeysRenewTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const keys = 10_000
		k, l, _ := pair(t)
		goroutines := runtime.NumGoroutine()
		guards := make([]*core.Guard, keys)
		for i := range guards {
			guards[i] = mustLock(t, t.Context(), l, strconv.Itoa(i))
			time.Sleep(100 * time.Microsecond)
		}
		pass(2 * lease)
		if n := k.count("renew"); n > 50 {
			t.Errorf("%d round trips renewed %d keys for two leases", n, keys)
		}
		if n := runtime.NumGoroutine() - goroutines; n > 5 {
			t.Errorf("%d more goroutines", n)
		}
		mustUnlock(t, guards...)
	})
}
