package faultsuite

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/tierlock/tierlock/core/internal/testrig/testserver"
)

// A round has workers and a monitor of its own, so a long run needs no more
// memory than a short one.
type round struct {
	*suite
	monitor *monitor
}

// runRound starts workers, injects faults, and judges what happened.
func (s *suite) runRound(inject func(round)) []violation {
	s.t.Helper()
	s.rounds++
	s.faultLog = nil
	w, err := startMonitor(history{lease: s.lease, highest: maps.Clone(s.highest)}, s.rand.Uint64(), fmt.Sprint("order:", s.rounds, ":"))
	if err != nil {
		s.t.Fatal(err)
	}
	defer w.close()
	r := round{s, w}
	for i := range s.slots {
		r.startWorker(&s.slots[i])
	}
	r.await("every mode to succeed", func() bool {
		return !slices.ContainsFunc(s.modes, func(m Mode) bool { return w.seen[string(m)] == 0 })
	})
	inject(r)
	r.finish()

	w.mu.Lock()
	defer w.mu.Unlock()
	violations, refused := w.history.check()
	if excused := w.history.excusedFailures(); len(excused) > 0 {
		w.seen["failures excused by a stall"] = len(excused)
	}
	w.seen["stale writes refused"] = refused
	for name, count := range w.seen {
		s.seen[name] += count
	}
	for _, h := range w.history.holds {
		s.highest[h.key] = max(s.highest[h.key], h.token)
	}
	return violations
}

// startWorker starts a new worker in a slot.
func (r round) startWorker(s *workerSlot) {
	r.t.Helper()
	w := r.monitor
	w.step(func(moment) {
		s.id = len(w.workers)
		w.workers = append(w.workers, &workerState{orders: make(chan Order, 1)})
	})
	command := testserver.Self(r.t, workerConfig{
		Process: s.id, Seed: r.rand.Uint64(), Monitor: w.listener.Addr().String(), Link: s.link, Lease: r.lease, Modes: r.modes,
	})
	if s.process == nil {
		s.process = testserver.Start(r.t, command)
	} else {
		s.process.Command = command
		s.process.Start()
	}
}

// await waits until done, which may read the monitor's state. Only the slots
// listed as gone may be without a process.
func (r round) await(what string, done func() bool, gone ...*workerSlot) {
	r.t.Helper()
	for deadline := time.Now().Add(testserver.Patience); ; time.Sleep(5 * time.Millisecond) {
		var ok bool
		if r.monitor.step(func(moment) { ok = done() }); ok {
			return
		}
		for i := range r.slots {
			if s := &r.slots[i]; !s.process.Running() && !slices.Contains(gone, s) {
				r.abort(fmt.Sprintf("process %d ended:\n%s", s.id, s.process.Output()))
			}
		}
		if time.Now().After(deadline) {
			r.abort(fmt.Sprintf("waited %v for %s", testserver.Patience, what))
		}
	}
}

func (r round) abort(why string) {
	r.t.Helper()
	var violations []violation
	r.monitor.step(func(moment) { violations, _ = r.monitor.history.check() })
	r.t.Fatalf("round %d: %s\n%sThe round's faults:\n%s",
		r.rounds, why, lines(violations[:min(len(violations), 10)]), strings.Join(r.faultLog, "\n"))
}

// order waits until a worker has carried out o.
func (r round) order(s *workerSlot, o Order, what string) {
	r.t.Helper()
	var worker *workerState
	var before int
	r.monitor.step(func(moment) {
		worker = r.monitor.workers[s.id]
		before = worker.ordersDone
	})
	worker.orders <- o
	r.await(fmt.Sprintf("process %d to %s", s.id, what), func() bool { return worker.ordersDone > before })
}

// orderAll waits until every worker has carried out o.
func (r round) orderAll(o Order, what string) {
	r.t.Helper()
	for i := range r.slots {
		r.order(&r.slots[i], o, what)
	}
}

// awaitService waits until every worker has completed a new section.
func (r round) awaitService() {
	r.t.Helper()
	since := r.monitor.now()
	for i := range r.slots {
		id := r.slots[i].id
		r.await(fmt.Sprintf("process %d to work again", id), func() bool { return r.monitor.workers[id].succeeded > since })
	}
}

// finish checks that every key is usable, by every worker, and ends the workers.
func (r round) finish() {
	r.t.Helper()
	r.orderAll(Order{Verb: stopRandomWork}, "end its calls")
	var onceKeys []string
	r.monitor.step(func(moment) { onceKeys = r.monitor.onceKeys })
	for i := range r.slots {
		share := onceKeys[i*len(onceKeys)/len(r.slots) : (i+1)*len(onceKeys)/len(r.slots)]
		r.order(&r.slots[i], Order{Verb: verify, Keys: share}, "find every key usable")
	}
	for i := range r.slots {
		s := &r.slots[i]
		r.monitor.step(func(moment) { r.monitor.workers[s.id].orders <- Order{Verb: exit} })
		s.process.Wait()
	}
}
