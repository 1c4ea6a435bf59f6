//go:build !race

package keylock

import (
	"errors"
	"fmt"
	"time"

	"github.com/tierlock/tierlock/core/internal/errs"
	"github.com/tierlock/tierlock/core/internal/lease"
	"github.com/tierlock/tierlock/core/internal/rwqueue"
)

// This file is the state that is searched, and drives the machine as package core does.

// Time passes in thirds of a lease. After one a renewal and every poll are due, after
// two a turn is over and no holder may start on the lease, and after three it has run
// out. Each event also takes a nanosecond, so that no two have the same time.
const (
	timeStep     = time.Second
	leaseLength  = 3 * timeStep
	trustedLease = leaseLength * 9 / 10
	turnLength   = timeStep * 3 / 2
	handoffs     = 1

	maxCallers = 4
)

var (
	errDown      = errs.Outage(errors.New("the store is down"))
	errRejected  = fmt.Errorf("the store rejects the call: %w", errors.ErrUnsupported)
	errGaveUp    = errors.New("the caller gave up")
	errInterrupt = errors.New("the call was interrupted")
)

// A world is the machine and everything around it. Whatever is added to it must also
// be added to fingerprint, and a slice to copyFrom.
//
// The machine's pointers lead into the world that events run in, and they still do in
// a copy. So a copy is good only for copying back.
type world struct {
	*scenario
	store  storeKind
	config *Config
	story  *[]string // nil unless a failure is being retold

	key      Key[int] // a request's Caller is its index
	requests [maxCallers]Request[int]
	inner    [maxCallers]rwqueue.Queue[Request[int]]

	// The process.
	time       time.Duration
	lastTicket uint64
	outage     bool
	tickOwed   bool // the machine has yet to hear of the time or of the outage
	frozen     bool // and the time is why
	closed     bool
	abandoned  bool

	// What is on its way.
	call     flight
	strays   []Call[int] // given up by their callers, and yet to reach the store
	renewals []renewal
	notices  []notice
	later    []uint64 // tickets from ReleaseLater

	// The store.
	stored     []storedTicket
	epoch      int64
	rivalEpoch int64 // of the rival's latest grant

	reference
	spent budget
}

type phase uint8

const (
	noCall phase = iota
	sent
	carriedOut
)

// A flight is the machine's call to the store.
type flight struct {
	Call[int]
	phase   phase
	retried bool
	sent    time.Duration
	answer  Answer // once it is carried out
	mended  fate   // what had become of the ticket that it has put back in the store
}

type renewal struct {
	id    uint64
	epoch int64
	sent  time.Duration
	phase phase
	gone  bool
}

func newWorld(s *scenario, store storeKind, story *[]string) *world {
	w := &world{scenario: s, store: store, story: story, time: 10 * timeStep, epoch: 1}
	w.config = &Config{
		Lease: lease.Length(leaseLength), Handoffs: handoffs, Turn: turnLength, Yields: store.yields,
		NewTicket: func() uint64 { w.lastTicket++; return w.lastTicket },
		Jitter:    func(time.Duration) time.Duration { return 0 },
	}
	w.key.Reset(w.config)
	return w
}

// copyFrom makes w equal to from, with slices of its own.
func (w *world) copyFrom(from *world) {
	releases, strays, renewals, notices, later, stored, open := w.key.releases, w.strays, w.renewals, w.notices, w.later, w.stored, w.open
	*w = *from
	w.key.releases = append(releases[:0], from.key.releases...)
	w.strays = append(strays[:0], from.strays...)
	w.renewals = append(renewals[:0], from.renewals...)
	w.notices = append(notices[:0], from.notices...)
	w.later = append(later[:0], from.later...)
	w.stored = append(stored[:0], from.stored...)
	w.open = append(open[:0], from.open...)
}

func (*world) blank() *world { return new(world) }

func (w *world) mayFail(f faults) bool { return w.allows&f != 0 && w.spent.faults < w.budget.faults }

func (w *world) happen(ev *event, subject int) {
	had := [...]uint64{w.key.waiting[rwqueue.Exclusive].id, w.key.waiting[rwqueue.Shared].id}
	w.time++
	w.spent.faults += countIf(ev.kind == fault, 1)
	ev.do(w, subject)
	w.observeStore()
	w.checkPromises(had)
}

func (w *world) now() Now {
	if w.outage {
		return Now{w.time, errDown}
	}
	return Now{Time: w.time}
}

// step follows every event that the machine is given.
func (w *world) step() {
	w.tickOwed, w.frozen = false, false
	w.key.Effects(w.observe)
	w.observeTickets()
	switch next := w.key.Next(); {
	case next.Interrupt:
		require(w.call.Release == 0, "a release is interrupted")
	case next.Idle:
		w.checkIdle()
		w.key.Reset(w.config)
	case next.Call:
		require(w.call.phase == noCall, "two calls are in flight")
		w.call = flight{Call: w.key.StartCall(), phase: sent, sent: w.time}
		w.observeCall(w.call.Call)
	}
}

func (w *world) arrive(as role, outer int) {
	i := w.spent.callers
	w.spent.callers++
	w.observeArrival(i, as, outer)
	r := &w.requests[i]
	*r = Request[int]{Caller: i, Mode: as.mode, Try: as.try, AllowDegraded: as.localOnOutage}
	if outer != nobody {
		r.Outer = &w.requests[outer]
	}
	w.key.Arrive(r, w.now())
	if outer != nobody { // the machine's new queue moves into the world, to be copied with it
		w.inner[outer], r.Outer.inner = *r.Outer.inner, &w.inner[outer]
	}
	w.step()
}

func (w *world) unlock(i int) {
	c, held := &w.callers[i], w.key.held.id
	c.status = unlocked
	c.awaitsRelease = w.key.Unlock(&w.requests[i], w.now())
	if held != 0 && w.callers[w.root(i)].cover == held && w.key.queue.NumHolders() == 0 {
		require(c.awaitsRelease, "the last holder's Unlock does not wait for the release")
	}
	w.step()
}

func (w *world) withdraw(i int) {
	w.callers[i].awaitsRelease = w.key.Withdraw(&w.requests[i], errGaveUp, w.now())
	w.step()
	require(w.callers[i].status == gone, "a caller who gave up was not refused")
}

func (w *world) revoke(i int) {
	w.callers[i].revoked = true
	w.key.Revoke(&w.requests[i], lease.HoldFor, w.now())
	w.step()
	require(w.callers[i].told, "a holder was not told that HoldFor ran out")
}

func (w *world) close() {
	w.closed = true
	w.key.RefuseAll(errs.ErrClosed, w.now())
	w.step()
	require(w.front(nobody) == nobody, "Close left a waiter")
}

func (w *world) abandon() {
	held := w.key.held.id
	w.abandoned = true
	w.key.Abandon(w.now())
	w.key.Effects(w.observe)
	w.leaveToExpire(held)
	w.step()
	for i := range w.callers {
		require(!w.active(i), "Close abandoned a holder without telling it")
	}
}

func (w *world) passTime() {
	w.time += timeStep
	w.failedLately, w.renewedLately = false, false
	w.storeExpire()
}

// tick is the renewer's tick.
func (w *world) tick() {
	w.key.Tick(w.now())
	r, due := w.key.StartRenewal()
	w.step()
	w.observeRenewal(r.Ticket, due)
	if due {
		w.renewals = append(w.renewals, renewal{id: r.Ticket, epoch: r.Epoch, sent: w.time, phase: sent})
	}
}

func (w *world) renewed(r renewal) {
	current := w.key.held.id == r.id
	if t := w.openTicket(r.id); t != nil && !r.gone && w.time < t.confirmed+trustedLease {
		t.confirmed = max(t.confirmed, r.sent)
	}
	w.key.Renewed(r.id, r.sent, r.gone, w.now())
	w.step()
	if current && r.gone {
		w.checkToldOfLoss(r.id)
	}
}

func (w *world) carryOut() {
	if t := w.openTicket(w.call.Acquire); t != nil {
		w.call.mended, t.fate = max(w.call.mended, t.fate), kept
	}
	w.call.phase, w.call.answer = carriedOut, w.storeCall(w.call.Call, false)
}

// retry sends the call a second time, which the machine does not see.
func (w *world) retry() {
	w.call = flight{Call: w.call.Call, phase: sent, retried: true, sent: w.time, mended: w.call.mended}
}

// answer ends the call with the store's answer, or else with err.
func (w *world) answer(err error) {
	c, a := w.call, w.call.answer
	if err != nil {
		a = Answer{Err: err, Interrupted: errors.Is(err, errInterrupt)}
		if t := w.openTicket(c.Acquire); t != nil {
			t.fate = max(t.fate, c.mended) // as far as the process can know
		}
	}
	a.Sent, a.Lost = c.sent, a.Lost && !c.retried
	w.call = flight{}
	w.observeAnswer(c.Call, &a)
	w.key.Answered(&a, w.now())
	w.key.Effects(w.observe)
	w.closeTickets(c.Call, &a)
	w.step()
}

// land lets a stray call reach the store. The session reports the ticket that it leaves.
func (w *world) land(c Call[int]) {
	w.storeCall(c, true)
	if c.Acquire != 0 && w.storeIndex(c.Acquire) >= 0 {
		w.notices = append(w.notices, notice{id: c.Acquire})
	}
}

func (w *world) notify(n notice) {
	held := w.key.held.id
	known := w.key.Noticed(n.id, n.epoch, "", w.now())
	w.step()
	switch {
	case !known && w.abandoned:
		w.leaveToExpire(n.id)
	case !known:
		unknownTicket.reach()
		w.releaseLater(n.id)
	case held != n.id && w.key.held.id == n.id:
		grantedByNotice.reach()
	}
}
