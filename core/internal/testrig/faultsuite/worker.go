package faultsuite

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/rpc"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/internal/testrig/testserver"
)

// lockKeys are few, so that they are contended. They lie in different slots of
// a Redis Cluster.
var lockKeys = []string{"stock:1", "stock:2", "}{account"}

const (
	goroutines = 6
	tick       = 2 * time.Millisecond
	// settleTicks is how many ticks a process must run before the absence of a loss
	// signal means anything. See [worker.keepHolding].
	settleTicks = 5
)

type workerConfig struct {
	Process int
	Seed    uint64
	Monitor string
	Link    Link
	Lease   time.Duration
	Modes   []Mode
}

// A worker is one process. It panics at anything unexpected, which fails the suite.
type worker struct {
	workerConfig
	locker   *core.Locker
	monitor  *rpc.Client
	troubles []Trouble
}

// runIfWorker does a worker's job and returns true, if this process is one.
func runIfWorker(t *testing.T, h Harness, troubles []Trouble) bool {
	config, ok := testserver.Child[workerConfig](t)
	if !ok {
		return false
	}
	runtime.GOMAXPROCS(1) // see [worker.keepHolding]
	options := []core.Option{core.WithLease(config.Lease)}
	if troubles != nil {
		options = append(options, core.WithResultCache(0)) // a replay must reach the store
	}
	locker, err := core.New("faults", h.Connect(t, config.Link), options...)
	if err != nil {
		t.Fatal(err)
	}
	monitor, err := rpc.Dial("tcp", config.Monitor)
	if err != nil {
		t.Fatal(err)
	}
	defer monitor.Close()
	(&worker{config, locker, monitor, troubles}).followOrders()

	ctx, cancel := context.WithTimeout(context.Background(), testserver.Patience)
	defer cancel()
	if err := locker.Close(ctx); err != nil {
		t.Fatal(err)
	}
	return true
}

func (w *worker) report(method string, r Report) (reply Reply) {
	r.Process = w.Process
	if err := w.monitor.Call("monitor."+method, r, &reply); err != nil {
		panic(err)
	}
	return reply
}

// followOrders works at random, and follows orders until the last.
func (w *worker) followOrders() {
	var working, pins sync.WaitGroup
	work, stopWork := context.WithCancel(context.Background())
	defer stopWork()
	for i := range uint64(goroutines) {
		working.Go(func() { w.work(work, rand.New(rand.NewPCG(w.Seed, i))) })
	}
	unpinned := make(chan struct{})
	var endProbes, endTrouble func()
	for {
		switch order := w.report("Next", Report{}).Order; order.Verb {
		case pin:
			placed, until := make(chan struct{}), unpinned
			pins.Go(func() { w.pin(order, sync.OnceFunc(func() { close(placed) }), until) })
			<-placed
		case unpin:
			close(unpinned)
			pins.Wait()
			unpinned = make(chan struct{})
		case stopRandomWork:
			stopWork()
			working.Wait()
		case verify:
			w.verify(order.Keys)
		case startProbes:
			endProbes = w.startProbes(order.Name)
		case stopProbes:
			endProbes()
		case startTrouble:
			endTrouble = w.startTrouble(order.Name)
		case stopTrouble:
			endTrouble()
		case exit:
			return
		}
		w.report("Obeyed", Report{})
	}
}

// A job is one call to the Locker.
type job struct {
	mode      Mode
	keys      []string
	asked     moment
	wait      time.Duration
	retryable bool
	pinned    bool
	// keepHolding is called inside the section, and again each tick while it returns true.
	keepHolding func() bool
}

func holdForTicks(ticks int) func() bool {
	return func() bool { ticks--; return ticks >= 0 }
}

func (w *worker) work(ctx context.Context, r *rand.Rand) {
	upTo := func(d time.Duration) time.Duration { return time.Duration(r.Int64N(int64(d))) }
	var now moment
	for ctx.Err() == nil {
		j := job{
			mode:        w.Modes[r.IntN(len(w.Modes))],
			keys:        slices.Clone(lockKeys),
			asked:       now,
			wait:        []time.Duration{0, upTo(10 * time.Millisecond), upTo(200 * time.Millisecond), upTo(time.Second)}[r.IntN(4)],
			retryable:   r.IntN(5) == 0,
			keepHolding: holdForTicks([]int{0, 0, 0, 0, 0, 1, 1, 2 * settleTicks}[r.IntN(8)]),
		}
		r.Shuffle(len(j.keys), func(a, b int) { j.keys[a], j.keys[b] = j.keys[b], j.keys[a] })
		switch j.mode {
		case LockAll:
			j.keys = j.keys[:2]
		case Permit:
			j.keys = []string{permitKey}
		case Once:
			reply := w.report("OnceKey", Report{})
			j.keys, j.asked = reply.Keys, reply.Now
		default:
			j.keys = j.keys[:1]
		}
		// Some callers leave early, at any point of their call.
		call, cancel := context.WithCancel(ctx)
		timer := time.AfterFunc([]time.Duration{upTo(5 * time.Millisecond), time.Hour}[min(r.IntN(8), 1)], cancel)
		now = w.report("Count", Report{Note: outcome(w.do(call, j))}).Now
		timer.Stop()
		cancel()
		time.Sleep(upTo(20 * time.Millisecond))
	}
}

var errNothingDone = errors.New("nothing was done")

// outcome names what a call returned, which must be something documented.
func outcome(err error) string {
	if err == nil {
		return "calls that succeeded"
	}
	for _, known := range []error{core.ErrLost, core.ErrUnavailable, core.ErrOutcomeUnknown} {
		if errors.Is(err, known) {
			return fmt.Sprintf("%q", known)
		}
	}
	for _, ordinary := range []error{core.ErrBusy, core.ErrTimeout, core.ErrOverloaded, context.Canceled, errNothingDone} {
		if errors.Is(err, ordinary) {
			return "calls that gave up"
		}
	}
	panic(fmt.Sprintf("undocumented error: %v", err))
}

// pin holds something until it is told to stop, lost lease or not.
func (w *worker) pin(order Order, placed func(), unpinned <-chan struct{}) {
	defer placed()
	entered := false
	j := job{mode: order.Mode, keys: order.Keys, wait: time.Minute, pinned: true, keepHolding: func() bool {
		entered = true
		placed()
		select {
		case <-unpinned:
			return false
		default:
			return true
		}
	}}
	for !entered {
		j.asked = w.report("Trust", Report{}).Now
		if outcome(w.do(context.Background(), j)); j.mode == Once {
			return // someone else may have had the key first
		}
		time.Sleep(tick)
	}
}

// verify returns when every lock and permit has been held, and no Once key is still busy.
func (w *worker) verify(onceKeys []string) {
	repeatUntilDone := func(j job) {
		for {
			j.keepHolding = holdForTicks(0)
			j.asked = w.report("Trust", Report{}).Now
			err := w.do(context.Background(), j)
			if outcome(err); err == nil || errors.Is(err, core.ErrOutcomeUnknown) {
				return
			}
			time.Sleep(10 * tick)
		}
	}
	for _, key := range lockKeys {
		repeatUntilDone(job{mode: Exclusive, keys: []string{key}}) // no wait: the key must come to be free
	}
	if slices.Contains(w.Modes, Permit) {
		repeatUntilDone(job{mode: Permit, keys: allPermits()})
	}
	for _, key := range onceKeys {
		repeatUntilDone(job{mode: Once, keys: []string{key}})
	}
}
