package core_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/tierlock/tierlock/core"
)

func mustAcquire(t testing.TB, l *core.Locker, limit int, opts ...core.LockOption) *core.Guard {
	t.Helper()
	g, err := l.Acquire(t.Context(), "k", limit, opts...)
	if err != nil {
		t.Fatalf("Acquire: %v", err)
	}
	return g
}

func queueForPermit(l *core.Locker, limit int, opts ...core.LockOption) *caller {
	return call(context.Background(), func(ctx context.Context) (*core.Guard, error) { return l.Acquire(ctx, "k", limit, opts...) })
}

// wantPermits checks that exactly n permits are free.
func wantPermits(t testing.TB, l *core.Locker, limit, n int) {
	t.Helper()
	var guards []*core.Guard
	for range n {
		guards = append(guards, mustAcquire(t, l, limit, core.Wait(0)))
	}
	_, err := l.Acquire(t.Context(), "k", limit, core.Wait(0))
	wantErr(t, err, core.ErrBusy)
	mustUnlock(t, guards...)
}

func TestPermits(t *testing.T) {
	bubble(t, "are limited over all processes", func(t *testing.T) {
		store := core.InProcess()
		a, b, c := newLocker(t, store), newLocker(t, store), newLocker(t, store)
		first, second, third := mustAcquire(t, a, 3), mustAcquire(t, b, 3), mustAcquire(t, a, 3)
		for _, l := range []*core.Locker{a, b, c} {
			wantPermits(t, l, 3, 0)
		}
		waiter := queueForPermit(c, 3).waits(t)
		mustUnlock(t, first)
		mustUnlock(t, waiter.holds(t), second)
		wantPermits(t, c, 3, 2)
		mustUnlock(t, third)
		wantPermits(t, b, 3, 3)
		wantErr(t, third.Unlock(), core.ErrNotHeld)
	})
	bubble(t, "go by arrival in a process, and by turns between processes", func(t *testing.T) {
		store := core.InProcess()
		a, b, c := newLocker(t, store, core.WithHandoff(0, 0)), newLocker(t, store, core.WithHandoff(0, 0)), newLocker(t, store)
		held := []*core.Guard{mustAcquire(t, c, 2), mustAcquire(t, c, 2)}
		a1, a2, a3, b1, b2 := queueForPermit(a, 2), queueForPermit(a, 2), queueForPermit(a, 2), queueForPermit(b, 2), queueForPermit(b, 2)
		order := []*caller{a1, b1, a2, a3, b2}
		for i, next := range order {
			for _, later := range order[i:] {
				later.waits(t)
			}
			mustUnlock(t, held[0])
			held = append(held[1:], next.holds(t))
		}
	})
	bubble(t, "are handed on with no call, until the turn is over", func(t *testing.T) {
		store := core.InProcess()
		link := linkTo(store)
		l, rival := newLocker(t, link, core.WithHandoff(3, time.Second)), newLocker(t, store)
		for _, end := range []struct {
			handoffs int
			after    time.Duration
		}{{3, 0}, {1, time.Second}} {
			g := mustAcquire(t, l, 1)
			other, calls := queueForPermit(rival, 1), link.count()
			for range end.handoffs {
				next := queueForPermit(l, 1).waits(t)
				mustUnlock(t, g)
				g = next.holds(t)
			}
			want(t, "calls", link.count(), calls)
			last := queueForPermit(l, 1)
			pass(end.after)
			mustUnlock(t, g)
			last.waits(t)
			mustUnlock(t, other.holds(t))
			mustUnlock(t, last.holds(t))
		}
	})
	bubble(t, "are renewed in one call, whatever their number", func(t *testing.T) {
		store := core.InProcess()
		link := linkTo(store)
		l := newLocker(t, link)
		var guards []*core.Guard
		for i := range 50 {
			g, err := l.Acquire(t.Context(), fmt.Sprint(i), 2)
			wantErr(t, err, nil)
			guards = append(guards, g, mustAcquire(t, l, 50))
		}
		calls := link.count()
		pass(3*lease + time.Second)
		want(t, "renewals", link.count()-calls <= 9, true)
		wantPermits(t, newLocker(t, store), 50, 0)
		mustUnlock(t, guards...)
	})
	bubble(t, "are apart from locks, and from re-entry", func(t *testing.T) {
		store := core.InProcess()
		l := newLocker(t, store)
		lock := mustLock(t, t.Context(), l, "k")
		permit, err := l.Acquire(lock.Context(), "k", 1)
		wantErr(t, err, nil)
		want(t, "the token", permit.Token(), 0)
		found, _ := core.GuardFrom(permit.Context())
		want(t, "the guard of the context", found, lock)
		nested := mustLock(t, permit.Context(), l, "k")
		want(t, "the nested token", nested.Token(), lock.Token())
		_, err = l.Acquire(permit.Context(), "k", 1, core.Wait(time.Second))
		wantErr(t, err, core.ErrTimeout)
		mustUnlock(t, nested, lock, permit)

		permit = mustAcquire(t, l, 1)
		_, ok := core.GuardFrom(permit.Context())
		want(t, "a permit is found or holds the key", ok || l.Holds(permit.Context(), "k"), false)
		wantFree(t, newLocker(t, store), "k")
		lock = mustLock(t, permit.Context(), l, "k")
		wantBusy(t, newLocker(t, store), "k")
		mustUnlock(t, lock, permit)
		wantErr(t, permit.Context().Err(), context.Canceled)
	})
	bubble(t, "leave nothing behind a caller who gives up", func(t *testing.T) {
		store := core.InProcess()
		link := linkTo(store)
		a, b := newLocker(t, store), newLocker(t, link)
		g := mustAcquire(t, a, 1)
		_, err := b.Acquire(t.Context(), "k", 1, core.Wait(time.Second))
		wantErr(t, err, core.ErrTimeout)
		_, estimated := core.RetryAfter(err)
		want(t, "there is an estimate", estimated, true)
		link.set(func(_ context.Context, _ string, send func()) error {
			time.Sleep(100 * time.Millisecond)
			send()
			return nil
		}, false)
		wantPermits(t, b, 1, 0)
		mustUnlock(t, g)
		wantPermits(t, a, 1, 1)
	})
	bubble(t, "that are free are not refused for a full queue", func(t *testing.T) {
		link := linkTo(core.InProcess())
		link.set(slowReply(time.Millisecond), false)
		l := newLocker(t, link, core.WithMaxWaiters(1, 100))
		var burst []*caller
		for range 5 {
			burst = append(burst, queueForPermit(l, 5))
		}
		pass(time.Second)
		for _, c := range burst {
			c.holds(t)
		}
		queueForPermit(l, 5).waits(t)
		wantErr(t, queueForPermit(l, 5).returned(t), core.ErrOverloaded)
	})
	bubble(t, "come by polling if notices are lost", func(t *testing.T) {
		store := core.InProcess()
		link := linkTo(store)
		link.set(nil, true)
		g := mustAcquire(t, newLocker(t, store), 1)
		waiter := queueForPermit(newLocker(t, link), 1)
		pass(2 * lease)
		mustUnlock(t, g)
		pass(time.Second)
		waiter.holds(t)
	})
}

func TestEachCallerHeedsItsOwnLimit(t *testing.T) {
	for name, remote := range map[string]bool{"in one process": false, "in two": true} {
		bubble(t, name, func(t *testing.T) {
			store := core.InProcess()
			old := newLocker(t, store)
			l := old
			if remote {
				l = newLocker(t, store)
			}
			guards := []*core.Guard{mustAcquire(t, old, 2), mustAcquire(t, old, 2)}
			wantPermits(t, l, 4, 2)
			guards = append(guards, mustAcquire(t, l, 4), mustAcquire(t, l, 4))
			low := queueForPermit(l, 2)
			for _, g := range []*core.Guard{guards[3], guards[0], guards[2]} { // its own process's are not handed to it
				low.waits(t)
				mustUnlock(t, g)
			}
			low.holds(t)
		})
	}
}

func TestAcquireRefusesWhatItCannotDo(t *testing.T) {
	l := newLocker(t, core.InProcess())
	refusal := func(l *core.Locker, limit int, opts ...core.LockOption) error {
		_, err := l.Acquire(t.Context(), "k", limit, opts...)
		want(t, "what CheckLimit says", fmt.Sprint(l.CheckLimit(limit, opts...)), fmt.Sprint(err))
		return err
	}
	for _, limit := range []int{-1, 0, core.MaxPermits + 1, 1<<32 + 1} {
		want(t, "the error names the range", strings.Contains(fmt.Sprint(refusal(l, limit)), fmt.Sprint(limit, ", and must be from 1 to 10000")), true)
	}
	wantErr(t, refusal(l, 1, core.Shared()), errors.ErrUnsupported)
	wantErr(t, refusal(newLocker(t, basic{core.InProcess()}), 1), errors.ErrUnsupported)
	want(t, "a negative wait is refused", refusal(l, 1, core.Wait(-1)) != nil, true)
	_, err := l.Acquire(t.Context(), "", 1)
	wantErr(t, err, core.ErrInvalidKey)
	_, err = l.Acquire(ended(), "k", 1)
	wantErr(t, err, context.Canceled)
}

func TestPermitsInTrouble(t *testing.T) {
	bubble(t, "a late notice does not make Unlock report a loss", func(t *testing.T) {
		store := core.InProcess()
		link := linkTo(store)
		l := newLocker(t, link)
		g := mustAcquire(t, l, 1)
		removal := link.count("permits") + 1
		link.set(func(_ context.Context, _ string, deliver func()) error {
			if link.count("permits") == removal {
				link.settings.Notify(core.Notice{Ticket: link.lastTicket(), Permits: true})
				time.Sleep(time.Millisecond) // a second removal could overtake this one
			}
			deliver()
			return nil
		}, false)
		mustUnlock(t, g)
		pass(time.Millisecond)
		want(t, "calls, with a second removal in case the ticket was made anew", link.count("permits"), removal+1)
		wantPermits(t, newLocker(t, store), 1, 1)
	})
	bubble(t, "a holder who is cut off is told before a rival enters", func(t *testing.T) {
		store := core.InProcess()
		link := linkTo(store)
		l := newLocker(t, link)
		first, second := mustAcquire(t, l, 2), mustAcquire(t, l, 2)
		link.cut(blackHole)
		rival := queueForPermit(newLocker(t, store), 2)
		pass(lease * 95 / 100)
		rival.waits(t)
		want(t, "both are told", isClosed(first.Lost()) && isClosed(second.Lost()), true)
		wantErr(t, context.Cause(first.Context()), core.ErrLost)
		pass(lease / 10)
		rival.holds(t)
		wantErr(t, first.Unlock(), core.ErrLost)
	})
	bubble(t, "a holder past HoldFor pins no permit, but still counts in its process", func(t *testing.T) {
		store := core.InProcess()
		l, rival := newLocker(t, store), newLocker(t, store)
		stuck, other := mustAcquire(t, l, 2, core.HoldFor(time.Second)), mustAcquire(t, l, 2)
		local := queueForPermit(l, 2)
		pass(2 * time.Second)
		want(t, "who is told", fmt.Sprint(isClosed(stuck.Lost()), isClosed(other.Lost())), "true false")
		wantPermits(t, rival, 2, 0)
		pass(lease - time.Second)
		wantPermits(t, rival, 2, 1)
		local.waits(t)
		wantErr(t, stuck.Unlock(), core.ErrLost)
		mustUnlock(t, local.holds(t), other)
	})
	bubble(t, "in an outage LocalOnOutage keeps the limit in its process", func(t *testing.T) {
		store := core.InProcess()
		link := linkTo(store)
		l := newLocker(t, link)
		leased := mustAcquire(t, l, 2)
		link.cut(refuse)
		_, err := l.Acquire(t.Context(), "k", 2)
		wantErr(t, err, core.ErrUnavailable)
		degraded := mustAcquire(t, l, 2, core.LocalOnOutage())
		want(t, "it is degraded", degraded.Degraded(), true)
		third := queueForPermit(l, 2, core.LocalOnOutage()).waits(t)
		mustUnlock(t, degraded)
		mustUnlock(t, third.holds(t))
		wantErr(t, leased.Unlock(), core.ErrUnavailable)
		link.heal()
		pass(2 * time.Second)
		wantPermits(t, newLocker(t, store), 2, 2)
		wantPermits(t, l, 2, 2)
	})
	bubble(t, "a permit that could not be given back is, once the store answers", func(t *testing.T) {
		store := core.InProcess()
		link := linkTo(store)
		l := newLocker(t, link)
		g, _ := mustAcquire(t, l, 2), mustAcquire(t, l, 2)
		link.cut(refuse)
		wantErr(t, g.Unlock(), core.ErrUnavailable)
		link.heal()
		pass(1500 * time.Millisecond)
		wantPermits(t, newLocker(t, store), 2, 1)
	})
	bubble(t, "a call whose reply is lost counts once", func(t *testing.T) {
		store := core.InProcess()
		link := linkTo(store)
		l := newLocker(t, link)
		link.set(first(1, "permits", loseReply), false)
		g := mustAcquire(t, l, 2)
		wantPermits(t, newLocker(t, store), 2, 1)
		link.set(first(1, "permits", loseReply), false)
		mustUnlock(t, g)
	})
	bubble(t, "Close refuses waiters, and waits for holders", func(t *testing.T) {
		store := core.InProcess()
		l := newLocker(t, store)
		g, waiter := mustAcquire(t, l, 1), queueForPermit(l, 1)
		closing := call(t.Context(), func(ctx context.Context) (*core.Guard, error) { return nil, l.Close(ctx) })
		wantErr(t, waiter.returned(t), core.ErrClosed)
		pass(2 * lease)
		closing.waits(t)
		mustUnlock(t, g)
		wantErr(t, closing.returned(t), nil)
		wantPermits(t, newLocker(t, store), 1, 1)
	})
	bubble(t, "Close frees no permit under a holder", func(t *testing.T) {
		store := core.InProcess()
		l, rival := newLocker(t, store), newLocker(t, store)
		g := mustAcquire(t, l, 1)
		wantErr(t, l.Close(ended()), context.Canceled)
		want(t, "the holder is told", isClosed(g.Lost()), true)
		wantPermits(t, rival, 1, 0)
		pass(lease + time.Millisecond)
		wantPermits(t, rival, 1, 1)
		wantErr(t, g.Unlock(), core.ErrLost)
	})
}
