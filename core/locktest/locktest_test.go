package locktest_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/backendtest"
	"github.com/tierlock/tierlock/core/batch"
	"github.com/tierlock/tierlock/core/locktest"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	goleak.VerifyTestMain(m)
}

// The suite skips the cases of an ability that is missing, so TestAbilities goes with it.
func TestConformance(t *testing.T) {
	store := locktest.NewStore()
	defer store.Close()
	backendtest.Run(t, backendtest.Harness{
		Backend: func(*testing.T, time.Duration) core.Backend { return store },
		Lease:   300 * time.Millisecond,
	})
}

func TestAbilities(t *testing.T) {
	session, err := locktest.NewStore().Open(core.Settings{Namespace: "test", Lease: time.Second})
	_, ok := session.(interface {
		core.SharedSession
		core.YieldSession
		core.StampSession
		core.PermitSession
		core.InstanceSession
		core.InspectSession
	})
	if !ok || err != nil {
		t.Errorf("a %T lacks an ability: %v", session, err)
	}
}

// A world is a store and two processes.
type world struct {
	*testing.T
	*locktest.Store
	a, b *core.Locker
}

func newWorld(t *testing.T, opts ...core.Option) world {
	store := locktest.NewStore()
	t.Cleanup(store.Close)
	return world{t, store, store.NewLocker(opts...), store.NewLocker(opts...)}
}

// onBothClocks runs a test with a lease so long that no fault can be the work of time.
func onBothClocks(t *testing.T, test func(world)) {
	run := func(t *testing.T) { test(newWorld(t, core.WithLease(24*time.Hour))) }
	t.Run("real clock", run)
	t.Run("fake clock", func(t *testing.T) { synctest.Test(t, run) })
}

func (w world) want(what string, err, target error) {
	w.Helper()
	if !errors.Is(err, target) {
		w.Fatalf("%s: got %v, want %v", what, err, target)
	}
}

// A kind is a way to hold "key".
type kind func(*core.Locker, ...core.LockOption) (*core.Guard, error)

func exclusive(l *core.Locker, opts ...core.LockOption) (*core.Guard, error) {
	return l.Lock(context.Background(), "key", opts...)
}

func shared(l *core.Locker, opts ...core.LockOption) (*core.Guard, error) {
	return exclusive(l, append(opts, core.Shared())...)
}

func permit(l *core.Locker, opts ...core.LockOption) (*core.Guard, error) {
	return l.Acquire(context.Background(), "key", 1, opts...)
}

func eachKind(t *testing.T, test func(w world, holder, rival kind)) {
	for name, k := range map[string][2]kind{"exclusive": {exclusive, exclusive}, "shared": {shared, exclusive}, "permit": {permit, permit}} {
		t.Run(name, func(t *testing.T) { onBothClocks(t, func(w world) { test(w, k[0], k[1]) }) })
	}
}

func (w world) take(k kind, l *core.Locker) *core.Guard {
	w.Helper()
	g, err := k(l, core.Wait(0))
	w.want("taking the key", err, nil)
	return g
}

func (w world) wantRefused(k kind, l *core.Locker, target error) {
	w.Helper()
	_, err := k(l, core.Wait(0))
	w.want("taking the key", err, target)
}

// queue returns once l has a caller who waits. The result waits for that call's guard.
func (w world) queue(k kind, l *core.Locker) func() (*core.Guard, error) {
	result := sync.OnceValues(func() (*core.Guard, error) { return k(l) })
	go result() //nolint:errcheck // the test gets the same
	for l.Snapshot().Waiters == 0 {
		time.Sleep(time.Millisecond)
	}
	return result
}

func (w world) once(l *core.Locker, during func(context.Context), opts ...core.OnceOption) (replayed bool, err error) {
	_, replayed, err = l.Once(w.Context(), "key", nil, func(ctx context.Context) ([]byte, error) {
		during(ctx)
		return []byte("done"), nil
	}, opts...)
	return replayed, err
}

func (w world) mustNotRun(context.Context) { w.Error("the function ran again") }

func TestHoldKeepsAKeyUntilItsRelease(t *testing.T) {
	onBothClocks(t, func(w world) {
		release := w.Hold("key")
		w.wantRefused(exclusive, w.a, core.ErrBusy)
		w.wantRefused(shared, w.NewLocker(), core.ErrBusy)
		waiter := w.queue(exclusive, w.b)
		release()
		_, err := waiter()
		w.want("the waiter", err, nil)
		release()
		w.wantRefused(exclusive, w.a, core.ErrBusy)
	})
}

func TestHoldOutlastsTimeAndOutages(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		w.Hold("key")
		w.Down()
		time.Sleep(time.Hour)
		w.Up()
		w.queue(exclusive, w.b)
		synctest.Wait()
		places, err := w.a.Queue(t.Context(), "key")
		if !slices.Equal(places, []core.Place{{Instance: "elsewhere", Granted: true}, {Instance: "process-2"}}) {
			t.Errorf("the queue is %+v, %v", places, err)
		}
	})
}

func TestLoseLeaseTellsTheHolderAndLetsTheNextIn(t *testing.T) {
	eachKind(t, func(w world, holder, rival kind) {
		other, err := w.a.Lock(w.Context(), "other")
		w.want("another key", err, nil)
		g := w.take(holder, w.a)
		waiter := w.queue(rival, w.b)
		w.LoseLease("key")
		w.want("the holder's context", context.Cause(g.Context()), core.ErrLost)
		next, err := waiter()
		w.want("the waiter", err, nil)
		w.want("Unlock", g.Unlock(), core.ErrLost)
		w.wantRefused(rival, w.a, core.ErrBusy)

		w.LoseLease("key") // which was granted by a notice
		w.want("the second Unlock", next.Unlock(), core.ErrLost)
		w.want("a later Unlock", w.take(holder, w.a).Unlock(), nil)
		w.want("another key's Unlock", other.Unlock(), nil)
	})
}

func TestLoseLeaseReachesEveryReader(t *testing.T) {
	onBothClocks(t, func(w world) {
		readers := []*core.Guard{w.take(shared, w.a), w.take(shared, w.a), w.take(shared, w.b)}
		w.LoseLease("key")
		w.Hold("key")
		for _, g := range readers {
			w.want("a reader's context", context.Cause(g.Context()), core.ErrLost)
		}
	})
}

func TestAnOutageRefusesCallersAndKeepsTheData(t *testing.T) {
	eachKind(t, func(w world, holder, rival kind) {
		g := w.take(holder, w.a)
		_, err := w.once(w.a, func(context.Context) {})
		w.want("Once", err, nil)

		w.Down()
		w.wantRefused(rival, w.b, core.ErrUnavailable)
		_, err = w.once(w.b, w.mustNotRun)
		w.want("Once", err, core.ErrUnavailable)
		w.want("Ping", w.a.Ping(w.Context()), core.ErrUnavailable)

		w.Up()
		w.wantRefused(rival, w.b, core.ErrBusy)
		_, err = w.once(w.b, w.mustNotRun)
		w.want("the replay", err, nil)
		w.want("Unlock", g.Unlock(), nil)
	})
}

func TestADisconnectedProcessIsToldBeforeTheOthersGetIn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		g, began := w.take(exclusive, w.a), time.Now()
		_, err := w.once(w.a, func(ctx context.Context) {
			w.Disconnect(w.a)
			w.Up() // which is not Reconnect
			_, err := w.once(w.b, w.mustNotRun)
			w.want("a retry within the lease", err, core.ErrBusy)

			_, err = exclusive(w.b)
			w.want("the rival", err, nil)
			if waited := time.Since(began); waited < 10*time.Second || waited > 11*time.Second {
				t.Errorf("the rival waited %v, and the lease is 10s", waited)
			}
			w.want("the holder's context", context.Cause(g.Context()), core.ErrLost)
			w.want("the attempt's context", context.Cause(ctx), core.ErrLost)
			_, err = w.once(w.b, w.mustNotRun)
			w.want("a retry after the lease", err, core.ErrOutcomeUnknown)
			w.Reconnect(w.a)
		})
		w.want("Once", err, nil)
		_, err = w.once(w.b, w.mustNotRun)
		w.want("a retry after the save", err, nil)
	})
}

func TestKillFreesWhatAProcessHeldOrAwaited(t *testing.T) {
	eachKind(t, func(w world, holder, rival kind) {
		g, third := w.take(holder, w.a), w.NewLocker()
		waiter := w.queue(rival, w.b)
		w.Kill(w.b)
		_, err := waiter()
		w.want("the killed waiter", err, core.ErrClosed)
		w.wantRefused(rival, third, core.ErrBusy)

		w.Kill(w.a)
		w.want("the holder's context", context.Cause(g.Context()), core.ErrLost)
		w.take(rival, third)
		w.Reconnect(w.a)
		w.wantRefused(holder, w.a, core.ErrClosed)
	})
}

func TestKillLeavesAnAttemptUnknown(t *testing.T) {
	onBothClocks(t, func(w world) {
		_, _ = w.once(w.a, func(ctx context.Context) {
			w.Kill(w.a)
			w.want("the attempt's context", context.Cause(ctx), core.ErrLost)
		})
		_, err := w.once(w.b, w.mustNotRun)
		w.want("the retry", err, core.ErrOutcomeUnknown)
		if record, err := w.b.Inspect(w.Context(), "key"); record.State != core.RecordUnknown || record.ExpiresIn < 24*time.Hour {
			w.Errorf("the record is %+v, %v", record, err)
		}

		rerun := false
		_, err = w.once(w.b, func(ctx context.Context) { rerun = core.IsRerun(ctx) }, core.Rerun())
		w.Kill(w.b)
		if replayed, _ := w.once(w.NewLocker(), w.mustNotRun); !rerun || !replayed || err != nil {
			w.Errorf("rerun: %v, %v; replayed after its process was killed: %v", rerun, err, replayed)
		}
	})
}

func TestKillLeavesTheAttemptThatTookOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		_, _ = w.once(w.a, func(context.Context) {
			w.Disconnect(w.a)
			time.Sleep(11 * time.Second)
			_, err := w.once(w.b, func(context.Context) {
				w.Kill(w.a)
				_, err := w.once(w.NewLocker(), w.mustNotRun)
				w.want("a retry during the rerun", err, core.ErrBusy)
			}, core.Rerun())
			w.want("the rerun", err, nil)
		})
	})
}

func TestFaultsFromInsideABatch(t *testing.T) {
	onBothClocks(t, func(w world) {
		for _, fault := range []func(){func() { w.LoseLease("key") }, func() { w.Kill(w.a) }} {
			_, err := batch.New(w.a, func(_ context.Context, _ string, in []int) ([]int, error) {
				fault()
				return in, nil
			}).Do(w.Context(), "key", 1)
			w.want("Do", err, core.ErrLost)
		}
	})
}

func TestALockerOfTheTestsOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		own, err := core.New("shop", w.Store)
		w.want("New", err, nil)
		release := w.Hold("key")
		w.wantRefused(exclusive, own, core.ErrBusy)
		release()
		w.Down()
		w.wantRefused(exclusive, own, core.ErrUnavailable)
		w.Up()
		time.Sleep(time.Second)
		g := w.take(exclusive, own)
		w.LoseLease("key")
		w.want("Unlock", g.Unlock(), core.ErrLost)
		w.want("Close", own.Close(t.Context()), nil)
	})
}

// A user's test must see only the overlaps that a real store allows: those with a holder who has been told.
func TestNoFaultLetsInARivalOfAHolderWhoWasNotTold(t *testing.T) {
	for name, take := range map[string]kind{"lock": exclusive, "permit": permit} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := newWorld(t)
				var mu sync.Mutex
				var last *core.Guard
				var wg sync.WaitGroup
				sections := 0
				for range 4 {
					wg.Go(func() {
						for l, n := w.NewLocker(), 0; n < 100; n++ {
							g, err := take(l, core.Wait(time.Hour))
							if err != nil {
								t.Error(err)
								return
							}
							mu.Lock()
							if last != nil && last.Context().Err() == nil {
								t.Error("two holders")
							}
							last, sections = g, sections+1
							mu.Unlock()
							fault := rand.N(10)
							if fault == 0 {
								w.Kill(l)
								l = w.NewLocker()
							} else if fault < 4 {
								w.LoseLease("key")
							}
							time.Sleep(time.Millisecond)
							if err := g.Unlock(); errors.Is(err, core.ErrLost) != (fault < 4) {
								t.Errorf("Unlock after fault %d: %v", fault, err)
							}
						}
					})
				}
				if wg.Wait(); sections != 400 {
					t.Errorf("%d sections", sections)
				}
			})
		})
	}
}

func TestMisusePanicsWithTheCause(t *testing.T) {
	w := newWorld(t)
	w.take(exclusive, w.a)
	w.Hold("held")
	for want, misuse := range map[string]func(){
		`the keys that are held are ["key"]`: func() { w.LoseLease("kye") },
		`LoseLease("held"): no Locker holds`: func() { w.LoseLease("held") },
		`Hold("key"): the key is held`:       func() { w.Hold("key") },
		`Hold(""): a key has 1 to`:           func() { w.Hold("") },
		"the lease must be from":             func() { w.NewLocker(core.WithLease(-1)) },
		"Kill needs a Locker from this":      func() { w.Kill(newWorld(t).a) },
		"Disconnect needs a Locker":          func() { w.Disconnect(nil) },
	} {
		func() {
			defer func() {
				if got := fmt.Sprint(recover()); !strings.Contains(got, want) {
					t.Errorf("got the panic %q, want %q", got, want)
				}
			}()
			misuse()
		}()
	}
	w.wantRefused(exclusive, w.b, core.ErrBusy) // the Store still works
}
