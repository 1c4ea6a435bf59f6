//go:build !race

package keylock

import (
	"math/bits"
	"reflect"
	"testing"
	"time"

	"github.com/tierlock/tierlock/core/internal/lease"
	"github.com/tierlock/tierlock/core/internal/rwqueue"
)

// A fingerprint is the same for two worlds only if the same things can happen in both.
// It has the order of ticket IDs and of epochs but not their values, and ages in whole
// steps but not times. It leaves out callers who have gone, and the fields that only
// explain a wait or choose a pause within one step.
type fingerprint struct {
	bytes           []byte
	tickets, epochs ranking
	versions, turns [processes]ranking // of semaphores' tickets
	now             time.Duration
	callerRanks     [maxCallers]int
}

// TestFingerprintKnowsEveryField fails when the machine gains state that the search
// might merge away. Add the field to the fingerprint, and then correct the number.
func TestFingerprintKnowsEveryField(t *testing.T) {
	for typ, fields := range map[reflect.Type]int{
		reflect.TypeFor[Key[int]]():            14,
		reflect.TypeFor[Request[int]]():        19,
		reflect.TypeFor[waitingTicket]():       14,
		reflect.TypeFor[heldTicket]():          9,
		reflect.TypeFor[pendingRelease[int]](): 5,
		reflect.TypeFor[callState]():           7,
		reflect.TypeFor[semaphore[int]]():      12, // taken changes nothing that the machine does
		reflect.TypeFor[turn]():                7,
		reflect.TypeFor[lease.Lease]():         3,
		reflect.TypeFor[rwqueue.Queue[int]]():  3,
	} {
		if typ.NumField() != fields {
			t.Errorf("%v has %d fields, and the fingerprint was written for %d", typ, typ.NumField(), fields)
		}
	}
}

func (w *world) appendTo(f *fingerprint) {
	f.now = w.time
	f.numbers(w.spent.callers, w.spent.rivals, w.spent.faults, w.spent.steps)
	f.flags(w.outage, w.tickOwed, w.frozen, w.closed, w.abandoned, w.failedLately, w.renewedLately)
	f.callers(w)
	f.machine(&w.key)
	f.messages(w)
	f.store(w)
	f.tickets.rank(f.bytes)
	f.epochs.rank(f.bytes)
}

func (f *fingerprint) callers(w *world) {
	present := 0
	for i := range w.spent.callers {
		if !w.present(i) {
			f.callerRanks[i] = 0
			continue
		}
		present++
		f.callerRanks[i] = present
		c, r := &w.callers[i], &w.requests[i]
		f.numbers(1+int(c.status), int(r.state))
		if f.flags(c.awaitsRelease); c.status != waits && !w.occupies(i) {
			continue
		}
		f.numbers(int(c.mode))
		f.request(r.Outer)
		f.queue(r.inner)
		if c.status == waits {
			f.flags(c.try, c.localOnOutage, c.blocked, c.try && r.Arrived <= w.call.sent)
			continue
		}
		f.flags(c.degraded, c.revoked, c.told, r.Degraded, r.lost)
		f.ticket(c.first, c.cover, r.ticket)
		f.token(r.Token)
	}
	f.numbers(0)
}

func (f *fingerprint) machine(k *Key[int]) {
	f.queue(&k.queue)
	f.numbers(k.tryLockers[:]...)
	f.numbers(k.needLease, k.covered, len(k.releases))
	for _, p := range k.releases {
		f.ticket(p.id)
		f.request(p.waiter)
		f.flags(p.held, p.moved, p.again)
	}
	f.ticket(k.calls.acquiring, k.held.id)
	f.flags(k.calls.inFlight, k.calls.releasing, f.now < k.calls.failedUntil, k.held.lost, k.held.fresh)
	if held := k.held; held.id != 0 {
		f.numbers(int(held.mode), held.handoffs)
		f.epoch(held.epoch)
		f.age(held.lease.Expiry() - trustedLease)
		f.age(max(held.granted, f.now-2*timeStep))
		f.flags(held.lease.StartRenewal(f.now))
	}
	for i := range k.waiting {
		t := &k.waiting[i]
		if f.flags(t.wanted, t.mayQueue, t.queued, t.queued && t.recheck, t.late, t.noticed, t.due <= f.now); t.wanted {
			f.ticket(t.id)
			f.epoch(t.staleEpoch, t.noticedEpoch)
			f.age(t.confirmed)
		}
	}
}

func (f *fingerprint) messages(w *world) {
	f.numbers(int(w.call.phase), len(w.strays), len(w.renewals), len(w.notices), len(w.later))
	if c := &w.call; c.phase != noCall {
		f.call(c.Call)
		f.flags(c.retried, c.answer.Lost, c.answer.Granted)
		f.age(c.sent)
		f.numbers(int(c.mended))
		f.epoch(c.answer.Epoch)
	}
	for _, c := range w.strays {
		f.call(c)
	}
	for _, r := range w.renewals {
		f.ticket(r.id)
		f.epoch(r.epoch)
		f.age(r.sent)
		f.flags(r.phase == sent, r.gone)
	}
	for _, n := range w.notices {
		f.ticket(n.id)
		f.epoch(n.epoch)
	}
	f.ticket(w.later...)
}

func (f *fingerprint) store(w *world) {
	f.numbers(len(w.stored), len(w.open))
	for _, t := range w.stored {
		f.ticket(t.id)
		f.epoch(t.epoch)
		f.age(t.expires - leaseLength)
		f.numbers(int(t.mode))
		f.flags(t.stray, t.excused)
	}
	for _, t := range w.open {
		f.ticket(t.id)
		f.age(t.confirmed)
		f.numbers(int(t.mode), int(t.fate), t.handoffs)
		f.flags(t.releasing)
	}
	// A new grant exceeds these two, so they matter only to a grant that has been made.
	if len(w.open) > 0 {
		f.token(w.lastToken)
		f.epoch(w.rivalEpoch)
	}
}

func (f *fingerprint) call(c Call[int]) {
	f.ticket(c.Release, c.Acquire)
	f.numbers(int(c.Mode))
	f.flags(c.MayQueue)
}

func (f *fingerprint) request(r *Request[int]) {
	if r == nil {
		f.numbers(0)
	} else {
		f.numbers(f.callerRanks[r.Caller])
	}
}

// queue needs only the lengths, since the model checks that a queue is in order of arrival.
func (f *fingerprint) queue(q *rwqueue.Queue[Request[int]]) {
	if q == nil {
		q = new(rwqueue.Queue[Request[int]])
	}
	f.numbers(q.NumHolders())
	for mode := range rwqueue.Modes {
		f.numbers(q.NumWaitersIn(mode))
	}
}

func (f *fingerprint) numbers(ns ...int) {
	for _, n := range ns {
		f.bytes = append(f.bytes, byte(n))
	}
}

// flags takes up to eight.
func (f *fingerprint) flags(flags ...bool) {
	n := 0
	for _, set := range flags {
		n = n<<1 | countIf(set, 1)
	}
	f.numbers(n)
}

// age takes all that is a lease old or more to be alike.
func (f *fingerprint) age(t time.Duration) {
	f.numbers(int(min(f.now/timeStep-t/timeStep, leaseLength/timeStep)))
}

func (f *fingerprint) ticket(ids ...uint64) {
	for _, id := range ids {
		f.bytes = f.tickets.add(f.bytes, id)
	}
}

func (f *fingerprint) epoch(epochs ...int64) {
	for _, epoch := range epochs {
		f.bytes = f.epochs.add(f.bytes, uint64(epoch))
	}
}

func (f *fingerprint) token(token int64) {
	f.epoch(token >> handoffBits)
	f.numbers(int(token & MaxHandoffs))
}

// A ranking replaces numbers by their places in order. Zero stays zero.
type ranking struct {
	seen uint64 // a bit for each number
	at   []int  // where they are in the bytes
}

func (r *ranking) add(b []byte, n uint64) []byte {
	require(n < 64, "the process makes tickets without end")
	if n != 0 {
		r.seen, r.at = r.seen|1<<n, append(r.at, len(b))
	}
	return append(b, byte(n))
}

func (r *ranking) rank(b []byte) {
	for _, i := range r.at {
		b[i] = byte(1 + bits.OnesCount64(r.seen&(1<<b[i]-1)))
	}
	r.seen, r.at = 0, r.at[:0]
}
