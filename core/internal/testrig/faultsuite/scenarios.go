package faultsuite

import (
	"fmt"
	"slices"
	"time"

	"github.com/tierlock/tierlock/core/internal/testrig/faultproxy"
)

// A scenario is a fault aimed at a victim, which holds a lock and is in the middle
// of a Once, while its other goroutines and the other workers carry on.
type scenario struct {
	name   string
	inject func(r round, victim *workerSlot)
}

var (
	kill = scenario{"SIGKILL", func(r round, victim *workerSlot) {
		victim.process.Kill()
		r.awaitRival(victim)
		r.startWorker(victim)
	}}
	freeze = scenario{"SIGSTOP", func(r round, victim *workerSlot) {
		victim.process.Pause()
		r.awaitRival(victim)
		victim.process.Resume()
		r.awaitLossReport(victim)
	}}
	blackHole = scenario{"black hole", func(r round, victim *workerSlot) {
		victim.network((*faultproxy.Proxy).BlackHole)
		r.awaitRival(victim)
		r.awaitLossReport(victim)
		if r.rand.IntN(2) == 0 { // or else all that it sent arrives late
			victim.network((*faultproxy.Proxy).Reset)
		}
	}}
	lateReplies = scenario{"late replies", func(r round, victim *workerSlot) {
		victim.network((*faultproxy.Proxy).HoldReplies)
		time.Sleep(r.leases(0.2, 1.3))
	}}
	refusal = scenario{"refusal", func(r round, victim *workerSlot) {
		victim.network((*faultproxy.Proxy).Refuse)
		time.Sleep(r.leases(0.1, 1.3))
	}}
	stranding = scenario{"dead connections", func(r round, victim *workerSlot) {
		victim.network((*faultproxy.Proxy).Strand)
		time.Sleep(r.leases(0.2, 1.3))
		victim.network((*faultproxy.Proxy).Reset)
	}}
	delay = scenario{"delay", func(r round, victim *workerSlot) {
		d := r.leases(0.02, 0.6)
		victim.network(func(p *faultproxy.Proxy) { p.Delay(d) })
		time.Sleep(r.lease)
	}}
	resets = scenario{"resets", func(r round, _ *workerSlot) { r.repeatOnAll((*faultproxy.Proxy).Reset) }}

	lostReplies = scenario{"lost replies", func(r round, _ *workerSlot) { r.repeatOnAll(loseReply) }}
)

func loseReply(p *faultproxy.Proxy) { p.LoseReply("") }

func (s *suite) scenarios() []scenario {
	scenarios := []scenario{kill, freeze, blackHole, lateReplies, refusal, stranding, delay, resets, lostReplies}
	for _, fault := range s.store.Faults {
		scenarios = append(scenarios, scenario{fault.Name, func(r round, _ *workerSlot) { r.injectStoreFault(fault) }})
	}
	return scenarios
}

// runScenarios injects the scenarios in a random order.
func (r round) runScenarios(scenarios []scenario) {
	r.t.Helper()
	for _, i := range r.rand.Perm(len(scenarios)) {
		r.run(scenarios[i])
	}
	if slices.Contains(r.modes, Permit) { // whatever the seed chose above
		r.runHolding(blackHole, Permit)
	}
}

// run injects one scenario, and waits until every worker has recovered.
func (r round) run(d scenario) {
	r.t.Helper()
	lockModes := slices.DeleteFunc(slices.Clone(r.modes), func(m Mode) bool { return m == Once || m == Optimistic })
	r.runHolding(d, lockModes[r.rand.IntN(len(lockModes))])
}

// runHolding is run, with the mode in which the victim holds its keys.
func (r round) runHolding(d scenario, mode Mode) {
	r.t.Helper()
	w, order := r.monitor, r.rand.Perm(len(r.slots))
	victim, bystander := &r.slots[order[0]], &r.slots[order[1]]

	lock := Order{Verb: pin, Mode: mode, Keys: lockKeys[r.rand.IntN(len(lockKeys)):][:1]}
	if mode == LockAll {
		lock.Keys = lockKeys[r.rand.IntN(len(lockKeys)-1):][:2]
	}
	if mode == Permit {
		lock.Keys = allPermits()
	}
	r.order(victim, lock, "take a lock")
	if slices.Contains(r.modes, Once) {
		key := fmt.Sprint(w.oncePrefix, "pinned:", len(r.faultLog))
		r.order(victim, Order{Verb: pin, Mode: Once, Keys: []string{key}}, "start a Once")
		w.step(func(moment) { w.oncePinned, w.onceKeys = key, append(w.onceKeys, key) })
	}

	r.faults[d.name]++
	r.faultLog = append(r.faultLog, fmt.Sprintf("%v: %s, while process %d holds %q (%s)", w.now(), d.name, victim.id, lock.Keys, lock.Mode))
	bystander.network(loseReply) // a second fault at the same time, in another process
	d.inject(r, victim)
	for i := range r.slots {
		r.slots[i].network((*faultproxy.Proxy).Heal)
	}
	r.order(victim, Order{Verb: unpin}, "unlock")
	r.awaitService()
}

// leases returns a random time between two multiples of the lease.
func (r round) leases(least, most float64) time.Duration {
	return time.Duration((least + r.rand.Float64()*(most-least)) * float64(r.lease))
}

// repeatOnAll does something to every worker's connections, again and again.
func (r round) repeatOnAll(do func(*faultproxy.Proxy)) {
	for i := range 30 {
		r.slots[i%len(r.slots)].network(do)
		time.Sleep(r.leases(0, 0.04))
	}
}

func (r round) injectStoreFault(fault Fault) {
	w := r.monitor
	from := w.now()
	fault.Inject()
	if fault.Lossy {
		to := w.step(func(now moment) { w.history.losses = append(w.history.losses, period{from, now}) })
		// Overlaps are excused for a lease after a loss, so wait that out before the next
		// scenario.
		r.await("a lease to pass", func() bool { return w.last > to+r.lease })
	}
}

// awaitRival waits until another process has taken what the victim holds.
func (r round) awaitRival(victim *workerSlot) {
	r.t.Helper()
	r.await(fmt.Sprintf("a rival to take over from process %d", victim.id),
		func() bool { return r.monitor.rivalLocked(victim.id) != nil }, victim)
}

// awaitLossReport waits until the victim has been told of its loss, or has
// reported that it still held the key after a rival entered.
func (r round) awaitLossReport(victim *workerSlot) {
	r.t.Helper()
	r.await(fmt.Sprintf("process %d to notice its loss", victim.id), func() bool {
		worker := r.monitor.workers[victim.id]
		return worker.lossSignalled || worker.pinned[0].trusted > r.monitor.rivalLocked(victim.id).entered
	})
}
