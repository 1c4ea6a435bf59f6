package core_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/batch"
)

// visitTime is how long a visit holds the key.
const visitTime = 20 * time.Millisecond

// A door is one process's way to run a section.
type door func(context.Context) error

// A way makes doors that serve so many at once, over all processes.
type way struct {
	atOnce int
	door   func(*core.Locker) door
}

func lockDoor(opts ...core.LockOption) func(*core.Locker) door {
	return func(l *core.Locker) door {
		return func(ctx context.Context) error {
			return l.Do(ctx, "k", func(context.Context) error { time.Sleep(visitTime); return nil }, opts...)
		}
	}
}

var (
	byLock   = way{1, lockDoor(core.Wait(5 * time.Second))}
	byPermit = way{4, func(l *core.Locker) door {
		return func(ctx context.Context) error {
			g, err := l.Acquire(ctx, "k", 4, core.Wait(5*time.Second))
			if err != nil {
				return err
			}
			time.Sleep(visitTime)
			return g.Unlock()
		}
	}}
	byBatch = way{4, func(l *core.Locker) door {
		b := batch.New(l, func(_ context.Context, _ string, in []int) ([]int, error) {
			time.Sleep(visitTime)
			return in, nil
		}, batch.MaxSize(4))
		return func(ctx context.Context) error {
			_, err := b.Do(ctx, "k", 0)
			return err
		}
	}}
)

// A client gives the context of one visit, which it gives up on after its patience.
type client func(patience time.Duration) (context.Context, func())

func hangsUp(patience time.Duration) (context.Context, func()) {
	ctx, cancel := context.WithCancel(context.Background())
	timer := time.AfterFunc(patience, cancel)
	return ctx, func() { timer.Stop(); cancel() }
}

func setsDeadline(patience time.Duration) (context.Context, func()) {
	return context.WithTimeout(context.Background(), patience)
}

// leavesUnseen is the client of a handler that has begun under Idempotent.
func leavesUnseen(patience time.Duration) (context.Context, func()) {
	ctx, leave := hangsUp(patience)
	ctx, cancel := core.Detach(ctx)
	return ctx, func() { cancel(nil); leave() }
}

// A visit is one caller's story, in times from the start of its crowd.
type visit struct {
	process        int
	arrived, ended time.Duration
	err            error
	good, refusal  bool
}

// A crowd sends callers to several processes of one bubble.
type crowd struct {
	way
	lockers []*core.Locker
	doors   []door
	rand    *rand.Rand
	began   time.Time
	all     sync.WaitGroup
}

func newCrowd(t *testing.T, w way, processes int, opts ...core.Option) *crowd {
	c, store := &crowd{way: w, rand: rand.New(rand.NewPCG(1, 2)), began: time.Now()}, core.InProcess()
	for range processes {
		l := newLocker(t, store, opts...)
		c.lockers, c.doors = append(c.lockers, l), append(c.doors, w.door(l))
	}
	t.Cleanup(c.all.Wait)
	return c
}

func (c *crowd) now() time.Duration { return time.Since(c.began) }

func (c *crowd) capacity(d time.Duration) float64 {
	return float64(c.atOnce) * float64(d) / float64(visitTime)
}

// send starts one visit. Its result may be read after c.all.Wait.
func (c *crowd) send(process int, through door, who client, patience time.Duration) *visit {
	v := &visit{process: process, arrived: c.now()}
	c.all.Go(func() {
		ctx, done := who(patience)
		defer done()
		v.err = through(ctx)
		v.ended = c.now()
		v.good, v.refusal = v.err == nil && v.ended-v.arrived < patience, errors.Is(v.err, core.ErrOverloaded)
	})
	return v
}

// burst sends n callers at once.
func (c *crowd) burst(n int, who client, patience time.Duration) (visits []*visit) {
	for i := range n {
		p := i % len(c.doors)
		visits = append(visits, c.send(p, c.doors[p], who, patience))
	}
	return visits
}

// stream sends Poisson arrivals for d, at a multiple of the capacity.
func (c *crowd) stream(load float64, d time.Duration, who client, patience time.Duration) (visits []*visit) {
	for end := c.now() + d; ; {
		gap := time.Duration(c.rand.ExpFloat64() * float64(time.Second) / (load * c.capacity(time.Second)))
		if time.Sleep(min(gap, end-c.now())); c.now() == end {
			return visits
		}
		p := c.rand.IntN(len(c.doors))
		visits = append(visits, c.send(p, c.doors[p], who, patience))
	}
}

func countVisits(visits []*visit, is func(*visit) bool) (n int) {
	for _, v := range visits {
		if is(v) {
			n++
		}
	}
	return n
}

// goodput is the share of the capacity of the first d that reached a caller who was still there.
func (c *crowd) goodput(visits []*visit, d time.Duration) float64 {
	c.all.Wait()
	return float64(countVisits(visits, func(v *visit) bool { return v.good && v.ended <= d })) / c.capacity(d)
}

func (c *crowd) wantServed(t *testing.T, visits ...*visit) {
	t.Helper()
	c.all.Wait()
	for _, v := range visits {
		if v.err != nil {
			t.Fatalf("a caller who came at %v got, at %v: %v", v.arrived, v.ended, v.err)
		}
	}
}
