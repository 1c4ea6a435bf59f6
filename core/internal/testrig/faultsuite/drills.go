package faultsuite

import (
	"fmt"
	"slices"
	"time"

	"github.com/tierlock/tierlock/core/internal/testrig/faultproxy"
)

// A drill is a fault aimed at a victim, which holds a lock and is in the middle
// of a Once, while its other goroutines and the other workers carry on.
type drill struct {
	name   string
	inject func(r round, victim *seat)
}

var (
	kill = drill{"SIGKILL", func(r round, victim *seat) {
		victim.process.Kill()
		r.awaitRival(victim)
		r.hire(victim)
	}}
	freeze = drill{"SIGSTOP", func(r round, victim *seat) {
		victim.process.Pause()
		r.awaitRival(victim)
		victim.process.Resume()
		r.awaitVerdict(victim)
	}}
	blackHole = drill{"black hole", func(r round, victim *seat) {
		victim.network((*faultproxy.Proxy).BlackHole)
		r.awaitRival(victim)
		r.awaitVerdict(victim)
		if r.rand.IntN(2) == 0 { // or else all that it sent arrives late
			victim.network((*faultproxy.Proxy).Reset)
		}
	}}
	lateReplies = drill{"late replies", func(r round, victim *seat) {
		victim.network((*faultproxy.Proxy).HoldReplies)
		time.Sleep(r.leases(0.2, 1.3))
	}}
	refusal = drill{"refusal", func(r round, victim *seat) {
		victim.network((*faultproxy.Proxy).Refuse)
		time.Sleep(r.leases(0.1, 1.3))
	}}
	stranding = drill{"dead connections", func(r round, victim *seat) {
		victim.network((*faultproxy.Proxy).Strand)
		time.Sleep(r.leases(0.2, 1.3))
		victim.network((*faultproxy.Proxy).Reset)
	}}
	delay = drill{"delay", func(r round, victim *seat) {
		d := r.leases(0.02, 0.6)
		victim.network(func(p *faultproxy.Proxy) { p.Delay(d) })
		time.Sleep(r.lease)
	}}
	resets = drill{"resets", func(r round, _ *seat) { r.pester((*faultproxy.Proxy).Reset) }}

	lostReplies = drill{"lost replies", func(r round, _ *seat) { r.pester(loseReply) }}
)

func loseReply(p *faultproxy.Proxy) { p.LoseReply("") }

func (s *suite) drills() []drill {
	drills := []drill{kill, freeze, blackHole, lateReplies, refusal, stranding, delay, resets, lostReplies}
	for _, fault := range s.store.Faults {
		drills = append(drills, drill{fault.Name, func(r round, _ *seat) { r.upset(fault) }})
	}
	return drills
}

// run injects one drill, and waits until every worker has recovered.
func (r round) run(d drill) {
	r.t.Helper()
	w, order := r.witness, r.rand.Perm(len(r.seats))
	victim, bystander := &r.seats[order[0]], &r.seats[order[1]]

	lockModes := slices.DeleteFunc(slices.Clone(r.modes), func(m Mode) bool { return m == Once || m == Optimistic })
	lock := Order{Verb: pin, Mode: lockModes[r.rand.IntN(len(lockModes))], Keys: lockKeys[r.rand.IntN(len(lockKeys)):][:1]}
	if lock.Mode == LockAll {
		lock.Keys = lockKeys[r.rand.IntN(len(lockKeys)-1):][:2]
	}
	r.order(victim, lock, "take a lock")
	if slices.Contains(r.modes, Once) {
		key := fmt.Sprint(w.oncePrefix, "pinned:", len(r.diary))
		r.order(victim, Order{Verb: pin, Mode: Once, Keys: []string{key}}, "start a Once")
		w.step(func(moment) { w.oncePinned, w.onceKeys = key, append(w.onceKeys, key) })
	}

	r.faults[d.name]++
	r.diary = append(r.diary, fmt.Sprintf("%v: %s, while process %d holds %q (%s)", w.now(), d.name, victim.id, lock.Keys, lock.Mode))
	bystander.network(loseReply) // trouble seldom comes alone
	d.inject(r, victim)
	for i := range r.seats {
		r.seats[i].network((*faultproxy.Proxy).Heal)
	}
	r.order(victim, Order{Verb: unpin}, "unlock")
	r.awaitService()
}

// leases returns a random time between two multiples of the lease.
func (r round) leases(least, most float64) time.Duration {
	return time.Duration((least + r.rand.Float64()*(most-least)) * float64(r.lease))
}

// pester does something to every worker's connections, again and again.
func (r round) pester(do func(*faultproxy.Proxy)) {
	for i := range 30 {
		r.seats[i%len(r.seats)].network(do)
		time.Sleep(r.leases(0, 0.04))
	}
}

func (r round) upset(fault Fault) {
	w := r.witness
	from := w.now()
	fault.Inject()
	if fault.Lossy {
		to := w.step(func(now moment) { w.history.losses = append(w.history.losses, period{from, now}) })
		// Let the doubt pass, or it would excuse what the next drill finds.
		r.await("a lease to pass", func() bool { return w.last > to+r.lease })
	}
}

// awaitRival waits until another process has taken what the victim holds.
func (r round) awaitRival(victim *seat) {
	r.t.Helper()
	r.await(fmt.Sprintf("a rival to take over from process %d", victim.id),
		func() bool { return r.witness.rivalLocked(victim.id) != nil }, victim)
}

// awaitVerdict waits until the victim has been told of its loss, or has put on
// record that it was not told in time.
func (r round) awaitVerdict(victim *seat) {
	r.t.Helper()
	r.await(fmt.Sprintf("process %d to notice its loss", victim.id), func() bool {
		worker := r.witness.workers[victim.id]
		return worker.told || worker.pinned[0].trusted > r.witness.rivalLocked(victim.id).entered
	})
}
