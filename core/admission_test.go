package core_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlock/tierlock/core"
)

const (
	hasty   = 700 * time.Millisecond
	patient = 2 * time.Second
	forever = time.Hour
)

func TestOverloadKeepsServingCallersWhoAreStillThere(t *testing.T) {
	const run = 8 * time.Second
	check := func(name string, w way, processes int, who client, load float64, patience time.Duration) {
		bubble(t, fmt.Sprintf("%s/%d processes/%gx/%v", name, processes, load, patience), func(t *testing.T) {
			c := newCrowd(t, w, processes)
			visits := c.stream(load, run, who, patience)
			goodput := c.goodput(visits, run)
			failed := countVisits(visits, func(v *visit) bool { return !v.good && v.arrived > run/2 })
			atOnce := countVisits(visits, func(v *visit) bool { return v.refusal && v.ended == v.arrived && v.arrived > run/2 })
			if t.Logf("goodput %.3f; %d of %d failures were at once", goodput, atOnce, failed); goodput < 0.9 || atOnce < failed*2/3 {
				t.Fail()
			}
		})
	}
	for _, patience := range []time.Duration{hasty, patient} {
		for _, load := range []float64{2, 4, 10} {
			check("lock", byLock, 3, hangsUp, load, patience)
		}
		check("lock", byLock, 1, hangsUp, 2, patience)
		check("lock with deadlines", byLock, 3, setsDeadline, 4, patience)
		check("lock in detached work", byLock, 3, leavesUnseen, 4, patience)
		check("permit", byPermit, 3, hangsUp, 2, patience)
		check("batch", byBatch, 3, hangsUp, 2, patience)
	}
	check("permit", byPermit, 1, setsDeadline, 4, hasty)
	check("batch", byBatch, 1, setsDeadline, 4, hasty)
	check("batch in detached work", byBatch, 3, leavesUnseen, 4, hasty)
}

func TestOverloadOfOtherKindsOfSection(t *testing.T) {
	stops, slow := job{length: visitTime, stops: true}, job{length: 200 * time.Millisecond}
	for _, c := range []struct {
		name      string
		way       way
		processes int
		who       client
		load      float64
		patience  time.Duration
		run       time.Duration
	}{
		// Nobody gives up while waiting here: each reaches the front, and is cut short.
		{"a lock's that stops", stops.byLock(), 1, hangsUp, 10, hasty, 4 * time.Second},
		{"a lock's that stops at a deadline", stops.byLock(), 1, setsDeadline, 4, patient, 8 * time.Second},
		{"a permit's that stops", stops.byPermit(2), 1, hangsUp, 4, hasty, 4 * time.Second},
		{"a batch's that stops", stops.byBatch(2), 1, setsDeadline, 4, hasty, 4 * time.Second},

		{"uneven", job{length: visitTime, uneven: true}.byLock(), 3, hangsUp, 4, hasty, 8 * time.Second},
		{"slow", slow.byLock(), 3, hangsUp, 4, patient, 30 * time.Second},
		{"so slow that a round of turns is too long", slow.byLock(), 3, hangsUp, 10, hasty, 30 * time.Second},
		{"slow, with a limit that one process could fill", slow.byPermit(20), 3, hangsUp, 2, hasty, 10 * time.Second},
		{"many processes", byLock, 20, hangsUp, 4, hasty, 8 * time.Second},
	} {
		bubble(t, c.name, func(t *testing.T) {
			crowd := newCrowd(t, c.way, c.processes)
			goodput := crowd.goodput(crowd.stream(c.load, c.run, c.who, c.patience), c.run)
			if t.Logf("goodput %.3f", goodput); goodput < 0.8 {
				t.Fail()
			}
		})
	}
}

func TestWithoutSheddingOverloadServesAlmostNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCrowd(t, byLock, 1, core.WithLoadShedding(false))
		visits := c.stream(10, 4*time.Second, hangsUp, hasty)
		if goodput := c.goodput(visits, 4*time.Second); goodput > 0.25 {
			t.Errorf("goodput is %.2f", goodput)
		}
		want(t, "refusals", countVisits(visits, func(v *visit) bool { return v.refusal }), 0)
	})
}

func TestThoseWhoAreAdmittedKeepTheirOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCrowd(t, byLock, 3)
		visits := c.stream(4, 4*time.Second, hangsUp, hasty)
		c.all.Wait()
		var last [3]time.Duration
		for _, v := range visits {
			if v.err != nil {
				continue
			}
			if v.ended < last[v.process] {
				t.Fatalf("the caller who came at %v overtook another", v.arrived)
			}
			last[v.process] = v.ended
		}
	})
}

func TestRefusalsStopWithinASecondOfTheOverload(t *testing.T) {
	for _, patience := range []time.Duration{hasty, patient} {
		for _, load := range []float64{2, 10} {
			for _, end := range []time.Duration{patience + time.Second/2, 6 * time.Second} {
				bubble(t, fmt.Sprintf("%gx/%v/for %v", load, patience, end), func(t *testing.T) {
					c := newCrowd(t, byLock, 3)
					visits := append(c.stream(load, end, hangsUp, patience), c.stream(0.5, 4*time.Second, hangsUp, patience)...)
					c.all.Wait()
					want(t, "late refusals", countVisits(visits, func(v *visit) bool { return v.refusal && v.ended > end+time.Second }), 0)
				})
			}
		}
	}
}

func TestABurstThatFitsTheWaitIsNeverRefused(t *testing.T) {
	for name, before := range map[string]func(*crowd){
		"from idle":         func(*crowd) {},
		"after an overload": func(c *crowd) { c.stream(10, 4*time.Second, hangsUp, patient); time.Sleep(hasty) },
		"after a crowd has left a long holder": func(c *crowd) {
			g, _ := c.lockers[0].Lock(context.Background(), "k")
			c.stream(4, 2*time.Second, hangsUp, hasty)
			_ = g.Unlock()
		},
		"behind a few who leave from the front": func(c *crowd) {
			c.burst(30, hangsUp, forever)
			for i := range 12 {
				c.send(0, c.doors[0], hangsUp, 400*time.Millisecond+time.Duration(i)*visitTime)
			}
		},
		"a second after a slight overload": func(c *crowd) { c.stream(2, 3*time.Second, hangsUp, hasty); time.Sleep(time.Second) },
		"beside a stream of impatient callers": func(c *crowd) {
			l := c.lockers[0]
			c.all.Go(func() {
				for range 150 {
					time.Sleep(visitTime)
					c.send(0, c.doors[0], hangsUp, 100*time.Millisecond)
					c.send(0, plain.lockDoor(core.Wait(visitTime))(l), hangsUp, forever)
					c.send(0, plain.lockDoor(core.Wait(0))(l), hangsUp, forever)
				}
			})
		},
	} {
		for _, processes := range []int{1, 3} {
			bubble(t, fmt.Sprint(name, "/", processes), func(t *testing.T) {
				c := newCrowd(t, byLock, processes)
				before(c)
				synctest.Wait()
				c.wantServed(t, c.burst(150, hangsUp, forever)...)
			})
		}
	}
}

func TestOverloadSparesCallersWhoWillWaitLonger(t *testing.T) {
	background := func(time.Duration) (context.Context, func()) { return context.Background(), func() {} }
	synctest.Test(t, func(t *testing.T) {
		c := newCrowd(t, byLock, 1)
		l := c.lockers[0]
		var spared, others []*visit
		for range 8 {
			others = append(others, c.stream(10, time.Second/2, hangsUp, hasty)...)
			spared = append(spared,
				c.send(0, plain.lockDoor(core.Wait(time.Minute))(l), hangsUp, forever),
				c.send(0, plain.lockDoor()(l), hangsUp, forever),
				c.send(0, c.doors[0], background, forever))
		}
		c.wantServed(t, spared...)
		if n := countVisits(others, func(v *visit) bool { return v.refusal }); n < len(others)/2 {
			t.Errorf("only %d of %d others were refused", n, len(others))
		}
	})
}

func TestALongQueueThatNobodyLeavesIsNoOverload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCrowd(t, plain.way(1, func(l *core.Locker) door {
			return func(ctx context.Context) error {
				ctx, cancel := context.WithCancel(ctx)
				g, err := l.Lock(ctx, "k")
				if cancel(); err != nil { // as many do, once they have the key
					return err
				}
				time.Sleep(visitTime)
				return g.Unlock()
			}
		}), 1)
		finished := func(time.Duration) (context.Context, func()) { // a job that outlives its request
			ctx, done := leavesUnseen(forever)
			done()
			return context.WithoutCancel(ctx), done
		}
		c.wantServed(t, append(c.stream(2, 2*time.Second, hangsUp, forever), c.stream(2, 2*time.Second, finished, forever)...)...)
	})
}

func TestCancellingJustBeforeUnlockIsNotGivingUp(t *testing.T) {
	tidy := func(j job) way {
		return j.way(1, func(l *core.Locker) door {
			work := j.work()
			return func(ctx context.Context) error {
				ctx, cancel := context.WithCancel(ctx)
				g, err := l.Lock(ctx, "k")
				if err == nil {
					defer func() { _ = g.Unlock() }()
					err = work(g.Context())
				}
				cancel()
				return err
			}
		})
	}
	bubble(t, "a stream", func(t *testing.T) {
		c := newCrowd(t, tidy(job{length: visitTime, stops: true}), 1)
		c.wantServed(t, c.stream(2, 3*time.Second, hangsUp, forever)...)
	})
	bubble(t, "a burst of uneven sections", func(t *testing.T) {
		c := newCrowd(t, tidy(job{length: visitTime, stops: true, uneven: true}), 1)
		c.wantServed(t, c.burst(150, hangsUp, forever)...)
	})
}

func TestNobodyIsShedBehindOneLongHolder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCrowd(t, byLock, 1)
		g := mustLock(t, t.Context(), c.lockers[0], "k")
		visits := c.stream(2, 3*time.Second, setsDeadline, hasty)
		mustUnlock(t, g)
		c.all.Wait()
		want(t, "refusals", countVisits(visits, func(v *visit) bool { return v.refusal }), 0)
	})
}

func TestANestedRequestIsNeverShed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCrowd(t, plain.way(1, func(l *core.Locker) door {
			return func(ctx context.Context) error {
				return l.Do(ctx, "k", func(ctx context.Context) error {
					ctx = context.WithoutCancel(ctx)
					errs := make(chan error)
					for range 3 {
						go func() { errs <- plain.lockDoor(core.Wait(3 * visitTime))(l)(ctx) }()
					}
					for range 3 {
						if err := <-errs; err != nil {
							t.Errorf("re-entering: %v", err)
						}
					}
					return nil
				})
			}
		}), 1)
		visits := c.stream(2, 3*time.Second, setsDeadline, hasty)
		c.all.Wait()
		if countVisits(visits, func(v *visit) bool { return v.refusal }) == 0 {
			t.Error("the key was not overloaded")
		}
	})
}

func TestAnEarlyRefusalCallsNoStoreAndKeepsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, log := linkTo(core.InProcess()), new(logbook)
		c := newCrowd(t, byLock, 0)
		l := newLocker(t, store, log.option())
		c.lockers, c.doors = []*core.Locker{l}, []door{byLock.door(l)}
		t.Cleanup(c.all.Wait)
		c.stream(10, 2*time.Second, hangsUp, hasty)
		c.burst(5, hangsUp, hasty)
		synctest.Wait()
		calls := store.count()
		for range 1000 {
			_, err := l.Lock(t.Context(), "k", core.Wait(5*time.Second), core.Shared())
			wantErr(t, err, core.ErrOverloaded)
		}
		synctest.Wait()
		want(t, "calls to the store", store.count(), calls)
		if n := l.Snapshot().Waiters; n > int(hasty/visitTime) {
			t.Errorf("%d callers wait, which is more than can be served in time", n)
		}
		want(t, "warnings", log.count("a key is overloaded"), 1)
	})
}

func TestRetryAfterIsNearTheTimeThatTheQueueTakesToGo(t *testing.T) {
	for _, c := range []struct {
		name      string
		way       way
		processes int
		patience  time.Duration
		options   []core.Option
	}{
		{"lock", byLock, 3, patient, nil},
		{"hasty clients", byLock, 1, hasty, nil},
		{"waits run out", byLock, 3, forever, nil},
		{"no shedding", byLock, 1, forever, []core.Option{core.WithLoadShedding(false)}},
		{"permit", byPermit, 3, hasty, nil},
		{"batch", byBatch, 3, patient, nil},
	} {
		bubble(t, c.name, func(t *testing.T) {
			const end = 10 * time.Second
			crowd := newCrowd(t, c.way, c.processes, c.options...)
			visits := crowd.stream(4, end, hangsUp, c.patience)
			crowd.all.Wait()
			truth, estimates := crowd.now()-end, map[time.Duration]bool{}
			for _, v := range visits {
				if d, ok := core.RetryAfter(v.err); ok && v.ended > end-200*time.Millisecond && v.ended <= end {
					if estimates[d] = true; d < truth*6/10 || d > truth*15/10 {
						t.Errorf("the estimate is %v, and the queue was gone in %v", d, truth)
					}
				}
			}
			if len(estimates) < 10 {
				t.Errorf("only %d different estimates", len(estimates))
			}
		})
	}
}
