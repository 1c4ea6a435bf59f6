package faultsuite

import (
	"bytes"
	"cmp"
	"context"
	"flag"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/internal/testrig/faultproxy"
	"github.com/tierlock/tierlock/core/internal/testrig/testserver"
)

var troubleFlag = flag.Duration("faults.trouble", 0, "how long each trouble lasts (default a little over a lease)")

// troubleLease leaves a renewal over 2 s to get through, which is more than any delay
// that does not count as a stall. It is also longer than the default store time-out.
const troubleLease = 4 * time.Second

// A Trouble is a fault that must cost nothing to the callers whom it does not touch.
// It has any of Store, Network and Worker.
type Trouble struct {
	Name string
	// Store upsets the store, and returns what makes it whole. Both run on the test's goroutine.
	Store func() (heal func())
	// Network is done to every proxy.
	Network func(*faultproxy.Proxy)
	// Worker runs in each worker process, until ctx ends.
	Worker func(ctx context.Context, l *core.Locker)
	// Touches reports whether the trouble may make this use of a key fail, and then some
	// such use must. It runs on the test's goroutine, with the store whole. If it is
	// nil, nothing may fail.
	Touches func(use Use, key string) bool
}

// SlowLink puts the store 100 ms away, behind a link of 1 MiB a second.
var SlowLink = Trouble{Name: "slow link", Network: func(p *faultproxy.Proxy) {
	p.Delay(50 * time.Millisecond)
	p.Throttle(1 << 20)
}}

// LargeResults has each worker save and replay so many results of 1 MiB that a call
// which queued behind them all would wait for longer than a lease.
var LargeResults = Trouble{
	Name:    "large results",
	Network: func(p *faultproxy.Proxy) { p.Throttle(4 << 20) },
	Worker: func(ctx context.Context, l *core.Locker) {
		result := bytes.Repeat([]byte("x"), 1<<20)
		var callers sync.WaitGroup
		for caller := range 20 {
			callers.Go(func() {
				for ctx.Err() == nil {
					key := fmt.Sprint("large:", caller, ":", time.Now().UnixNano())
					for range 2 {
						_, _, _ = l.Once(ctx, key, nil, func(context.Context) ([]byte, error) { return result, nil }, core.Retention(3*troubleLease))
					}
					time.Sleep(tick)
				}
			})
		}
		callers.Wait()
	},
}

// RunTroubles is [Run] for troubles. Beside its random work, each worker probes
// keys in every [Use], from before a trouble until all have recovered from it.
// [Harness.Lease] is 4 s if zero, and [Store.Faults] are left out.
func RunTroubles(t *testing.T, h Harness, troubles ...Trouble) {
	t.Helper()
	h.Lease = cmp.Or(h.Lease, troubleLease)
	if runIfWorker(t, h, troubles) {
		return
	}
	runRounds(t, h, func(r round) {
		for _, i := range r.rand.Perm(len(troubles)) {
			r.runTrouble(troubles[i])
		}
	})
}

func (r round) runTrouble(trouble Trouble) {
	r.t.Helper()
	w, record := r.monitor, &troubleRecord{name: trouble.Name}
	w.step(func(moment) { w.history.troubles = append(w.history.troubles, record) })
	r.orderAll(Order{Verb: startProbes, Name: fmt.Sprint(w.oncePrefix, "probe:", len(r.faultLog))}, "start its probes")

	r.faults[trouble.Name]++
	r.faultLog = append(r.faultLog, fmt.Sprintf("%v: %s", w.now(), trouble.Name))
	heal := func() {}
	if trouble.Store != nil {
		heal = trouble.Store()
	}
	if trouble.Network != nil {
		for i := range r.slots {
			r.slots[i].network(trouble.Network)
		}
	}
	r.orderAll(Order{Verb: startTrouble, Name: trouble.Name}, "start "+trouble.Name)
	from := w.now()
	r.outlast(from)
	w.step(func(now moment) { record.period = period{from, now} })

	heal()
	for i := range r.slots {
		r.slots[i].network((*faultproxy.Proxy).Heal)
	}
	r.orderAll(Order{Verb: stopTrouble}, "end "+trouble.Name)
	r.awaitService()
	r.orderAll(Order{Verb: stopProbes}, "end its probes")

	var probes []probe
	w.step(func(moment) { probes = slices.Clone(record.probes) })
	for i, p := range probes {
		probes[i].touched = trouble.Touches != nil && trouble.Touches(p.use, p.key)
	}
	w.step(func(moment) { record.probes, record.mustTouch, record.over = probes, trouble.Touches != nil, true })
}

// outlast waits for as long as the flag asks, and then until the trouble has gone on
// for long enough since the latest stall that a failure would have no excuse. On a
// machine that keeps stalling, it gives that up.
func (r round) outlast(from moment) {
	r.t.Helper()
	time.Sleep(*troubleFlag)
	w, giveUp := r.monitor, r.monitor.now()+testserver.Patience/3
	r.await("the trouble to last", func() bool {
		calmSince := from
		if stalls := w.history.stalls; len(stalls) > 0 {
			calmSince = max(from, stalls[len(stalls)-1].to)
		}
		return w.last > giveUp || !slices.ContainsFunc(r.slots[:], func(s workerSlot) bool {
			return w.workers[s.id].heartbeat < calmSince+r.lease+r.lease/4
		})
	})
}

// startTrouble does a worker's part of a trouble, until end is called.
func (w *worker) startTrouble(name string) (end func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	for _, trouble := range w.troubles {
		if trouble.Name == name && trouble.Worker != nil {
			running.Go(func() { trouble.Worker(ctx, w.locker) })
		}
	}
	return func() { cancel(); running.Wait() }
}
