package core_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/batch"
)

// visitTime is how long a visit holds the key.
const visitTime = 20 * time.Millisecond

// A door is one process's way to run a section.
type door func(context.Context) error

// A way makes doors that serve so many a second, over all processes.
type way struct {
	rate float64
	door func(*core.Locker) door
}

// A job is what a visit does with the key.
type job struct {
	length time.Duration // on average
	uneven bool          // one in ten takes eleven times as long as the others
	stops  bool          // when its context ends, as a query does
}

var plain = job{length: visitTime}

func (j job) way(atOnce int, d func(*core.Locker) door) way {
	return way{float64(atOnce) / j.length.Seconds(), d}
}

// work returns the job's code, for one process.
func (j job) work() func(context.Context) error {
	var runs atomic.Int64
	return func(ctx context.Context) error {
		length := j.length
		if j.uneven {
			if length /= 2; runs.Add(1)%10 == 0 {
				length *= 11
			}
		}
		if !j.stops {
			ctx = context.Background()
		}
		select {
		case <-time.After(length):
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (j job) lockDoor(opts ...core.LockOption) func(*core.Locker) door {
	return func(l *core.Locker) door {
		work := j.work()
		return func(ctx context.Context) error { return l.Do(ctx, "k", work, opts...) }
	}
}

func (j job) byLock() way { return j.way(1, j.lockDoor(core.Wait(5*time.Second))) }

func (j job) byPermit(limit int) way {
	return j.way(limit, func(l *core.Locker) door {
		work := j.work()
		return func(ctx context.Context) error {
			g, err := l.Acquire(ctx, "k", limit, core.Wait(5*time.Second))
			if err != nil {
				return err
			}
			return errors.Join(work(g.Context()), g.Unlock())
		}
	})
}

func (j job) byBatch(size int) way {
	return j.way(size, func(l *core.Locker) door {
		work := j.work()
		b := batch.New(l, func(ctx context.Context, _ string, in []int) ([]int, error) { return in, work(ctx) }, batch.MaxSize(size))
		return func(ctx context.Context) error {
			_, err := b.Do(ctx, "k", 0)
			return err
		}
	})
}

var byLock, byPermit, byBatch = plain.byLock(), plain.byPermit(4), plain.byBatch(4)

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

func (c *crowd) capacity(d time.Duration) float64 { return c.rate * d.Seconds() }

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
