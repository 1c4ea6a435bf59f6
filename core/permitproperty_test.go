package core_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlock/tierlock/core"
)

// TestPermitsAgreeWithACounter takes random steps in three processes. After each, as many
// callers are inside as want to be, up to the limit, and none has overtaken another.
func TestPermitsAgreeWithACounter(t *testing.T) {
	for seed := range *seeds {
		bubble(t, fmt.Sprint("seed=", seed), func(t *testing.T) {
			r, store := rand.New(rand.NewPCG(seed, 1)), core.InProcess()
			limit := 1 + r.IntN(5)
			var lockers [3]*core.Locker
			var waiting [len(lockers)][]*caller
			var inside []*core.Guard
			for i := range lockers {
				lockers[i] = newLocker(t, store, core.WithHandoff(pick(r, []int{0, 2, 1023}), 3*time.Millisecond))
			}
			for range 200 {
				switch p, move := r.IntN(len(lockers)), r.IntN(10); {
				case move < 4:
					waiting[p] = append(waiting[p], queueForPermit(lockers[p], limit, core.Wait(time.Hour)))
				case move < 5:
					g, err := lockers[p].Acquire(t.Context(), "k", limit, core.Wait(0))
					if want(t, "Wait(0) is refused", errors.Is(err, core.ErrBusy), len(inside) == limit); err == nil {
						inside = append(inside, g)
					}
				case move < 6 && len(waiting[p]) > 0:
					c := pick(r, waiting[p])
					c.cancel()
					wantErr(t, c.returned(t), context.Canceled)
					waiting[p] = without(waiting[p], c)
				case len(inside) > 0:
					g := pick(r, inside)
					mustUnlock(t, g)
					inside = without(inside, g)
				}
				synctest.Wait()
				waiters := 0
				for p := range waiting {
					for ; len(waiting[p]) > 0 && isClosed(waiting[p][0].done); waiting[p] = waiting[p][1:] {
						inside = append(inside, waiting[p][0].holds(t))
					}
					want(t, "a caller has overtaken", slices.ContainsFunc(waiting[p], func(c *caller) bool { return isClosed(c.done) }), false)
					waiters += len(waiting[p])
				}
				want(t, "callers inside", len(inside), min(limit, len(inside)+waiters))
				time.Sleep(time.Millisecond)
			}
		})
	}
}

// A census knows who is inside.
type census struct {
	mu     sync.Mutex
	inside map[*core.Guard]*core.Locker
}

// enter counts the guards that are live in g's process, and those that have a lease in all.
func (c *census) enter(l *core.Locker, g *core.Guard) (here, leased int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.inside[g] = l
	for other, in := range c.inside {
		if in == l {
			here++
		}
		if !other.Degraded() && !isClosed(other.Lost()) {
			leased++
		}
	}
	return here, leased
}

func (c *census) leave(g *core.Guard) error {
	c.mu.Lock()
	delete(c.inside, g)
	c.mu.Unlock()
	return g.Unlock()
}

// TestPermitsOnABadDay has callers with mixed limits and options, in processes whose links
// fail in every way, and one of which is closed under its holders.
func TestPermitsOnABadDay(t *testing.T) {
	const lease, highest = time.Second, 4
	var mu sync.Mutex
	seen, ran := map[string]int{}, uint64(0)
	note := func(outcome string) {
		mu.Lock()
		defer mu.Unlock()
		seen[outcome]++
	}
	late := func(_ context.Context, _ string, send func()) error {
		time.AfterFunc(lease/2, send)
		return errRefused
	}
	faults := []fault{nil, nil, nil, refuse, blackHole, loseReply, late, slowReply(time.Millisecond), slowReply(lease / 4), slowReply(lease)}
	for seed := range *seeds {
		bubble(t, fmt.Sprint("seed=", seed), func(t *testing.T) {
			ran++
			store, everybody := core.InProcess(), census{inside: map[*core.Guard]*core.Locker{}}
			ctx, stop := context.WithCancel(t.Context())
			var callers sync.WaitGroup
			var links []*link
			var lockers []*core.Locker
			for p := range uint64(3) {
				links = append(links, linkTo(store))
				l := newLocker(t, links[p], core.WithLease(lease), core.WithStoreTimeout(2*lease))
				lockers = append(lockers, l)
				for i := range uint64(5) {
					r := rand.New(rand.NewPCG(seed, 10*p+i))
					callers.Go(func() {
						for ; ctx.Err() == nil; time.Sleep(pick(r, []time.Duration{time.Millisecond, lease / 10})) {
							limit := highest - r.IntN(3)*int(seed%2)
							g, err := l.Acquire(ctx, "k", limit, core.Wait(pick(r, []time.Duration{0, lease / 10, 5 * lease})),
								pick(r, []core.LockOption{{}, {}, core.LocalOnOutage(), core.HoldFor(lease / 20)}))
							if err != nil {
								known := []error{core.ErrUnavailable, core.ErrBusy, core.ErrTimeout, core.ErrOverloaded, core.ErrClosed, context.Canceled}
								note(known[slices.IndexFunc(known, func(kind error) bool { return errors.Is(err, kind) })].Error())
								time.Sleep(lease / 10)
								continue
							}
							// Others with a higher limit may have come in since this one did.
							if here, leased := everybody.enter(l, g); here > highest || leased > highest {
								t.Errorf("%d guards are live in one process, and %d have a lease", here, leased)
							}
							time.Sleep(pick(r, []time.Duration{0, time.Millisecond, 5 * time.Millisecond, lease / 10, lease / 10, 2 * lease}))
							note(fmt.Sprint("degraded ", g.Degraded(), ", lost ", errors.Is(everybody.leave(g), core.ErrLost)))
						}
					})
				}
			}
			r := rand.New(rand.NewPCG(seed, 100))
			for step := range 30 {
				pick(r, links).set(pick(r, faults), r.IntN(4) == 0)
				if time.Sleep(time.Duration(r.Int64N(int64(lease)))); step == 20 {
					_ = lockers[0].Close(ended()) // it may or may not have holders
				}
			}
			stop()
			for _, k := range links {
				k.heal()
			}
			callers.Wait()
			pass(2 * lease)
			for _, l := range lockers[1:] {
				wantPermits(t, l, highest, highest)
				wantErr(t, l.Close(t.Context()), nil) // which would hang on anything left behind
			}
		})
	}
	for _, kind := range []string{
		"degraded false, lost false", "degraded false, lost true", "degraded true, lost false",
		core.ErrUnavailable.Error(), core.ErrBusy.Error(), core.ErrTimeout.Error(), core.ErrClosed.Error(),
	} {
		if ran >= defaultSeeds && seen[kind] < 10 {
			t.Errorf("%q came up only %d times", kind, seen[kind])
		}
	}
}

// distant is a store that is a round trip away.
func distant(roundTrip time.Duration) fault {
	return func(_ context.Context, _ string, send func()) error {
		time.Sleep(roundTrip / 2)
		send()
		time.Sleep(roundTrip / 2)
		return nil
	}
}

func TestTheMostPermitsTakeAFewCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := core.InProcess()
		links := []*link{linkTo(store), linkTo(store)}
		inside, leave := new(atomic.Int64), make(chan struct{})
		var callers sync.WaitGroup
		for _, k := range links {
			k.set(distant(time.Millisecond), false)
			l := newLocker(t, k)
			for range core.MaxPermits/2 + 10 {
				callers.Go(func() {
					g, err := l.Acquire(t.Context(), "k", core.MaxPermits)
					if err == nil {
						inside.Add(1)
						<-leave
						err = g.Unlock()
					}
					if err != nil {
						t.Error(err)
					}
				})
			}
		}
		pass(lease + time.Second)
		want(t, "callers inside", inside.Load(), core.MaxPermits)
		close(leave)
		callers.Wait()
		want(t, "callers served", inside.Load(), core.MaxPermits+20)
		if calls := links[0].count() + links[1].count(); calls > 60 {
			t.Errorf("that took %d calls", calls)
		}
	})
}

// The clock is fake, so this shows what the protocol leaves idle, and not how fast it runs.
func TestACrowdKeepsThePermitsInUse(t *testing.T) {
	const limit, lasts = 20, 300 * time.Millisecond
	for _, section := range []time.Duration{500 * time.Microsecond, 20 * time.Millisecond} {
		bubble(t, fmt.Sprint("sections of ", section), func(t *testing.T) {
			store, crowds := core.InProcess(), []int{700, 200, 90, 10}
			ctx, stop := context.WithTimeout(t.Context(), lasts+30*section)
			defer stop()
			began := time.Now()
			var callers sync.WaitGroup
			var inside, used atomic.Int64
			links, served := make([]*link, len(crowds)), make([]atomic.Int64, len(crowds))
			for p, crowd := range crowds {
				links[p] = linkTo(store)
				links[p].set(distant(200*time.Microsecond), false)
				l := newLocker(t, links[p])
				for i := range crowd {
					callers.Go(func() {
						for r := rand.New(rand.NewPCG(uint64(p), uint64(i))); ; served[p].Add(1) {
							g, err := l.Acquire(ctx, "k", limit)
							if err != nil {
								return
							}
							if n := inside.Add(1); n > limit {
								t.Errorf("%d callers are inside", n)
							}
							work := section/2 + time.Duration(r.Int64N(int64(section)))
							time.Sleep(work)
							used.Add(int64(work))
							inside.Add(-1)
							_ = g.Unlock()
						}
					})
				}
			}
			callers.Wait()
			var sections, calls int64
			for p := range crowds {
				sections, calls = sections+served[p].Load(), calls+int64(links[p].count())
			}
			inUse := float64(used.Load()) / float64(limit*time.Since(began))
			t.Logf("%.1f%% in use, %d calls for %d sections", 100*inUse, calls, sections)
			want(t, "nine tenths of the permits are in use", inUse >= 0.9, true)
			want(t, "short sections share their calls", section > time.Millisecond || calls < sections/10, true)
			for p := range crowds {
				t.Logf("a process with %d callers ran %d sections", crowds[p], served[p].Load())
				want(t, "each process has a fair part", served[p].Load() >= sections/40, true)
			}
		})
	}
}
