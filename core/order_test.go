package core_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlock/tierlock/core"
)

func modeOption(shared bool) core.LockOption {
	if shared {
		return core.Shared()
	}
	return core.LockOption{}
}

func TestAProcessKeepsAPlaceForEachMode(t *testing.T) {
	for name, firstShared := range map[string]bool{"a writer behind a reader": true, "a reader behind a writer": false} {
		bubble(t, name+" who gives up", func(t *testing.T) {
			k, l, holder := pair(t)
			g := mustLock(t, t.Context(), holder, "k")
			first := queue(t.Context(), l, "k", modeOption(firstShared), core.Wait(400*time.Millisecond))
			second := queue(t.Context(), l, "k", modeOption(!firstShared))
			later := queue(t.Context(), newLocker(t, k.store), "k")
			pass(time.Second)
			wantErr(t, first.returned(t), core.ErrTimeout)
			mustUnlock(t, g)
			later.waits(t)
			mustUnlock(t, second.holds(t))
			later.holds(t)
		})
		bubble(t, name+" who holds the key", func(t *testing.T) {
			_, l, rival := pair(t)
			g := mustLock(t, t.Context(), l, "k", modeOption(firstShared))
			second := queue(t.Context(), l, "k", modeOption(!firstShared))
			later := queue(t.Context(), rival, "k")
			pass(2 * lease)
			mustUnlock(t, g)
			later.waits(t)
			mustUnlock(t, second.holds(t))
			later.holds(t)
		})
	}
	bubble(t, "but not one that keeps its own readers out", func(t *testing.T) {
		_, l, rival := pair(t)
		mustLock(t, t.Context(), rival, "k", core.Shared())
		writer, reader, lastWriter := queue(t.Context(), l, "k"), queue(t.Context(), l, "k", core.Shared()), queue(t.Context(), l, "k")
		writer.cancel()
		reader.holds(t)
		lastWriter.waits(t)
	})
}

// Two rivals take turns of 300 ms, so no caller here outlasts the store's queue.
func TestImpatientCallersOfAlternatingModesAreServed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k, l, rival := pair(t)
		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
		defer cancel()
		turns := make(chan int)
		for _, rival := range []*core.Locker{rival, newLocker(t, k.store)} {
			go func() {
				n := 0
				for rival.Do(ctx, "k", func(context.Context) error { time.Sleep(300 * time.Millisecond); return nil }) == nil {
					n++
				}
				turns <- n
			}()
		}
		var callers []*caller
		for i := 0; ctx.Err() == nil; i++ {
			callers = append(callers, call(t.Context(), func(ctx context.Context) (*core.Guard, error) {
				return nil, l.Do(ctx, "k", func(context.Context) error { return nil }, modeOption(i%2 == 0), core.Wait(250*time.Millisecond))
			}))
			pass(100 * time.Millisecond)
		}
		rivalTurns, served := min(<-turns, <-turns), 0
		for _, c := range callers {
			if <-c.done; c.err == nil {
				served++
			}
		}
		if rivalTurns < 40 || served < rivalTurns {
			t.Errorf("%d of %d callers were served, while each rival had %d turns", served, len(callers), rivalTurns)
		}
	})
}

func TestAReaderPastItsHoldForDoesNotPinLaterTickets(t *testing.T) {
	for name, pause := range map[string]time.Duration{"often": time.Millisecond, "seldom": time.Second} {
		bubble(t, "others read "+name, func(t *testing.T) {
			_, l, rival := pair(t)
			hung := mustLock(t, t.Context(), l, "k", core.Shared(), core.HoldFor(time.Second))
			ctx, stop := context.WithCancel(t.Context())
			reads := call(ctx, func(ctx context.Context) (*core.Guard, error) {
				for {
					if err := l.Do(ctx, "k", func(context.Context) error { time.Sleep(pause); return nil }, core.Shared()); err != nil {
						return nil, err
					}
				}
			})
			<-hung.Lost()
			for range 10 {
				mustUnlock(t, mustLock(t, t.Context(), rival, "k", core.Wait(lease/2)))
				pass(100 * time.Millisecond)
			}
			stop()
			<-reads.done
			want(t, "the readers' only error", reads.err, context.Canceled)
			writer := queue(t.Context(), l, "k").waits(t) // in its own process it still counts
			wantErr(t, hung.Unlock(), core.ErrLost)
			writer.holds(t)
		})
	}
}

func TestADegradedHolderInheritsNoTicket(t *testing.T) {
	for name, shared := range map[string]bool{"exclusive": false, "shared": true} {
		bubble(t, name, func(t *testing.T) {
			k, l, rival := pair(t)
			leased := mustLock(t, t.Context(), l, "k", modeOption(shared))
			k.cut(refuse)
			_, err := l.Lock(t.Context(), "another")
			wantErr(t, err, core.ErrUnavailable)
			pass(time.Second) // too long for the lease to be handed on
			next := queue(t.Context(), l, "k", modeOption(shared), core.LocalOnOutage())
			mustUnlock(t, leased)
			want(t, "degraded", next.holds(t).Degraded(), true)

			k.heal()
			pass(time.Second)
			wantFree(t, rival, "k")
			pass(2 * lease)
			want(t, "context", next.guard.Context().Err(), nil)
			mustUnlock(t, next.guard)
		})
	}
}

func TestUnlockIsBoundedBehindAnotherCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k, l, _ := pair(t)
		reader, err := l.LockAll(t.Context(), []string{"j", "k"}, core.Shared())
		want(t, "error", err, nil)
		k.cut(blackHole)
		queue(t.Context(), l, "j")
		queue(t.Context(), l, "k")
		start := time.Now()
		wantErr(t, reader.Unlock(), core.ErrUnavailable)
		want(t, "time", time.Since(start), 2500*time.Millisecond)
	})
}

func TestEveryKindOfImpatientCallerRevealsAnOutage(t *testing.T) {
	nothing := func(context.Context) error { return nil }
	for name, use := range map[string]func(context.Context, *core.Locker) error{
		"Shared":         func(ctx context.Context, l *core.Locker) error { return l.Do(ctx, "k", nothing, core.Shared()) },
		"ReadOptimistic": func(ctx context.Context, l *core.Locker) error { return l.ReadOptimistic(ctx, "k", nothing) },
		"Once": func(ctx context.Context, l *core.Locker) error {
			_, _, err := l.Once(ctx, "k", nil, nil)
			return err
		},
	} {
		for _, patience := range []time.Duration{100 * time.Millisecond, 2 * time.Second} {
			bubble(t, name+"/"+patience.String(), func(t *testing.T) {
				k, l, _ := pair(t)
				k.cut(blackHole)
				for start := time.Now(); l.Snapshot().Backend.Available; {
					ctx, cancel := context.WithTimeout(t.Context(), patience)
					began := time.Now()
					err := use(ctx, l)
					cancel()
					if !errors.Is(err, core.ErrUnavailable) || time.Since(began) > patience+20*time.Millisecond || time.Since(start) > 5*time.Second {
						t.Fatalf("a call got %v after %v, %v into the outage", err, time.Since(began), time.Since(start))
					}
				}
			})
		}
	}
}

func TestLosingOneKeyStopsTheRenewalOfAGuardsOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k, l, rival := pair(t)
		g, _ := l.LockAll(t.Context(), []string{"a", "b"})
		nested := mustLock(t, context.WithoutCancel(g.Context()), l, "a")
		want(t, "release", k.session.Release(t.Context(), core.ReleaseRequest{Ticket: k.lastTicket()}), nil)
		<-g.Lost()
		<-nested.Lost()
		pass(lease)
		wantFree(t, rival, "a")
	})
}

func TestUnlockOfSeveralKeysHasOneTimeLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k, l, _ := pair(t)
		reader, err := l.LockAll(t.Context(), []string{"j", "k"}, core.Shared())
		want(t, "error", err, nil)
		k.cut(blackHole)
		queue(t.Context(), l, "j") // so that the release of j starts late, and that of k at once
		start := time.Now()
		wantErr(t, reader.Unlock(), core.ErrUnavailable)
		want(t, "time", time.Since(start), 2500*time.Millisecond)
	})
}

func TestALockAllThatFailsWaitsOnceForASilentStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k, l, rival := pair(t)
		mustLock(t, t.Context(), rival, "k")
		c := call(t.Context(), func(ctx context.Context) (*core.Guard, error) { return l.LockAll(ctx, []string{"j", "k"}) })
		k.cut(blackHole)
		c.cancel()
		pass(20 * time.Millisecond)
		wantErr(t, c.returned(t), context.Canceled)
	})
}
