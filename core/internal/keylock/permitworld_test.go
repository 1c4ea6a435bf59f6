//go:build !race

package keylock

import (
	"fmt"
	"slices"
	"time"

	"github.com/tierlock/tierlock/core/internal/errs"
	"github.com/tierlock/tierlock/core/internal/lease"
	"github.com/tierlock/tierlock/core/internal/rwqueue"
)

// This file is a semaphore's world: two machines, their drivers, and a store as
// core.PermitSession describes it. Only the first process meets with faults.

const processes = 2

// A permitWorld is copied as a [world] is. Whatever is added to it must also be added to
// permitprint_test.go, and a slice to copyFrom.
type permitWorld struct {
	*scenario
	store  storeKind
	config *Config
	story  *[]string

	time       time.Duration
	lastTicket uint64
	procs      [processes]permitProcess
	requests   [maxCallers]Request[int]
	callers    [maxCallers]permitCaller
	messages   []message // on their way
	stored     []storedPermits

	spent     budget
	disturbed bool // time has passed, or something worse than a withdrawal has happened
	forgot    bool // the store has broken its contract
}

type permitProcess struct {
	key       Key[int]
	semaphore semaphore[int] // what the key points to

	outage, tickOwed, frozen, closed, abandoned bool

	last     Permits // the latest request
	handoffs int     // since the first permit of a turn was taken
	began    time.Duration
	newTurn  bool // none has been taken in the latest
}

type messageKind uint8

const (
	permitCall messageKind = iota
	permitRenewal
	permitStray
	permitNotice // its Version is zero if it has no count
	permitRemoval
)

// A message is on its way from a process to the store or, once carried out, back.
type message struct {
	Permits
	kind       messageKind
	proc       int
	sent       time.Duration
	retried    bool
	carriedOut bool
	lost       bool
	ahead      int
}

type storedPermits struct {
	Permits
	proc    int
	expires time.Duration
	excused bool // the process cannot or must not remove it
}

func newPermitWorld(s *scenario, store storeKind, story *[]string) *permitWorld {
	w := &permitWorld{scenario: s, store: store, story: story, time: 10 * timeStep}
	w.config = &Config{
		Lease: lease.Length(leaseLength), Handoffs: handoffs, Turn: turnLength,
		NewTicket: func() uint64 { w.lastTicket++; return w.lastTicket },
		Jitter:    func(time.Duration) time.Duration { return 0 },
	}
	for p := range w.procs {
		w.procs[p].key.Reset(w.config)
	}
	return w
}

func (*permitWorld) blank() *permitWorld { return new(permitWorld) }

func (w *permitWorld) copyFrom(from *permitWorld) {
	messages, stored := w.messages, w.stored
	*w = *from
	w.messages, w.stored = append(messages[:0], from.messages...), append(stored[:0], from.stored...)
	for p := range w.procs {
		s := &w.procs[p].semaphore
		s.returning, s.stopping = slices.Clone(s.returning), slices.Clone(s.stopping)
	}
}

func (w *permitWorld) mayFail(f faults) bool {
	return w.allows&f != 0 && w.spent.faults < w.budget.faults
}

func (w *permitWorld) happen(ev *permitEvent, subject int) {
	w.time++
	if ev.kind == fault {
		w.spent.faults++
		w.disturbed = w.disturbed || ev.fault != withdrawals
	}
	ev.do(w, subject)
	w.checkPromises()
}

func (w *permitWorld) finished() bool {
	return w.procs[0].key.Next().Idle && w.procs[1].key.Next().Idle && len(w.stored) == 0
}

func (w *permitWorld) tell(format string, args ...any) {
	*w.story = append(*w.story, "      "+fmt.Sprintf(format, args...))
}

func (w *permitWorld) now(p int) Now {
	if w.procs[p].outage {
		return Now{w.time, errDown}
	}
	return Now{Time: w.time}
}

// step follows every event that a machine is given.
func (w *permitWorld) step(p int) {
	proc := &w.procs[p]
	proc.tickOwed, proc.frozen = false, false
	proc.key.Effects(func(e *Effect[int]) { w.observe(p, e) })
	switch next := proc.key.Next(); {
	case next.Idle:
		w.checkIdle(p)
		proc.key.Reset(w.config)
	case next.Call:
		require(!w.calling(p), "two calls are in flight")
		w.send(p, permitCall, proc.key.StartCall().Permits)
	}
}

func (w *permitWorld) calling(p int) bool {
	return slices.ContainsFunc(w.messages, func(m message) bool { return m.kind == permitCall && m.proc == p })
}

func (w *permitWorld) send(p int, kind messageKind, req Permits) {
	m := message{Permits: req, kind: kind, proc: p, sent: w.time}
	if w.story != nil {
		w.tell("sent: %s", m.String())
	}
	w.observeRequest(&m)
	w.post(m)
}

// post keeps the messages in an order that does not depend on which was sent first.
func (w *permitWorld) post(m message) {
	i := 0
	for i < len(w.messages) && (w.messages[i].proc < m.proc || w.messages[i].proc == m.proc && w.messages[i].kind <= m.kind) {
		i++
	}
	w.messages = slices.Insert(w.messages, i, m)
}

func (w *permitWorld) removeLater(p int, ticket uint64) {
	if m := (message{Permits: Permits{Ticket: ticket}, kind: permitRemoval, proc: p}); !slices.Contains(w.messages, m) {
		w.post(m)
	}
}

func (w *permitWorld) arrive(p int, as role) {
	i, proc := w.spent.callers, &w.procs[p]
	w.spent.callers++
	w.spent.rivals += p
	w.observeArrival(i, p, as)
	w.requests[i] = Request[int]{Caller: i, Mode: rwqueue.Shared, Limit: int32(as.limit), Try: as.try, AllowDegraded: as.localOnOutage}
	proc.key.Arrive(&w.requests[i], w.now(p))
	proc.semaphore, proc.key.semaphore = *proc.key.semaphore, &proc.semaphore // into the world, to be copied with it
	w.step(p)
}

func (w *permitWorld) unlock(i int) {
	c := &w.callers[i]
	proc, counted := &w.procs[c.proc], c.counts() && !w.procs[c.proc].frozen
	holders := proc.key.queue.NumHolders()
	c.status = unlocked
	c.await(proc.key.Unlock(&w.requests[i], w.now(c.proc)))
	require(!counted || c.awaitsRelease || proc.key.queue.NumHolders() >= holders, "Unlock neither hands its permit on nor waits for the store")
	w.step(c.proc)
}

func (w *permitWorld) withdraw(i int) {
	c := &w.callers[i]
	c.await(w.procs[c.proc].key.Withdraw(&w.requests[i], errGaveUp, w.now(c.proc)))
	w.step(c.proc)
}

func (w *permitWorld) revoke(i int) {
	c := &w.callers[i]
	c.revoked = true
	w.procs[c.proc].key.Revoke(&w.requests[i], lease.HoldFor, w.now(c.proc))
	w.step(c.proc)
	require(c.told, "a holder was not told that HoldFor ran out")
}

func (w *permitWorld) close() {
	w.procs[0].closed = true
	w.procs[0].key.RefuseAll(errs.ErrClosed, w.now(0))
	w.step(0)
}

func (w *permitWorld) abandon() {
	w.procs[0].abandoned = true
	w.procs[0].key.Abandon(w.now(0))
	w.step(0)
}

// passTime lets a third of a lease go by, in which the first process may be frozen.
func (w *permitWorld) passTime(frozen bool) {
	w.time, w.disturbed = w.time+timeStep, true
	w.stored = slices.DeleteFunc(w.stored, func(t storedPermits) bool { return t.expires <= w.time })
	if w.procs[0].tickOwed, w.procs[0].frozen = true, true; !frozen {
		w.tick(0)
	}
	w.tick(1)
}

func (w *permitWorld) tick(p int) {
	k := &w.procs[p].key
	k.Tick(w.now(p))
	if r, due := k.StartRenewal(); due {
		require(r.Permits.Held > 0, "a renewal would not notice that its ticket has vanished")
		w.send(p, permitRenewal, r.Permits)
	}
	w.step(p)
}

// deliver ends message i, which has come back to its process, or has failed with err.
func (w *permitWorld) deliver(i int, err error) {
	m := take(&w.messages, i)
	k, now := &w.procs[m.proc].key, w.now(m.proc)
	switch {
	case k.semaphore == nil && m.kind == permitRenewal: // the key has been retired
		return
	case m.kind == permitRenewal:
		k.Renewed(m.Ticket, m.sent, m.lost, now)
	case m.kind == permitNotice:
		holders := k.queue.NumHolders()
		if (k.semaphore == nil || !k.Counted(m.Ticket, m.Version, m.ahead, "", now)) && !w.procs[m.proc].abandoned {
			w.removeLater(m.proc, m.Ticket)
		}
		if k.queue.NumHolders() > holders {
			permitByNotice.reach()
		}
	case err != nil:
		if t := w.storedTicket(m.Ticket); t != nil && errs.Answered(err) {
			t.excused = true
		}
		k.Answered(&Answer{Err: err, Sent: m.sent}, now)
	default:
		lost := m.lost && (m.Held > 0 || !m.retried)
		k.Answered(&Answer{Sent: m.sent, Lost: lost, Ahead: m.ahead, Notifies: w.store.notices != noNotices}, now)
	}
	w.step(m.proc)
	if m.lost && m.Held > 0 && err == nil {
		w.checkToldOfLoss(&m)
	}
}

func (w *permitWorld) storedTicket(id uint64) *storedPermits {
	if i := slices.IndexFunc(w.stored, func(t storedPermits) bool { return t.Ticket == id }); i >= 0 {
		return &w.stored[i]
	}
	return nil
}

// ahead counts what the tickets before this one hold or want, and those after it hold.
func (w *permitWorld) ahead(id uint64) (n int) {
	before := true
	for _, t := range w.stored {
		if before = before && t.Ticket != id; t.Ticket != id {
			n += int(t.Held) + countIf(before, int(t.Wanted))
		}
	}
	return n
}

func (w *permitWorld) room(t *storedPermits) int {
	return max(0, min(int(t.Wanted), int(t.Limit-t.Held)-w.ahead(t.Ticket)))
}

// carryOut has the store carry out m, and returns it with its result.
func (w *permitWorld) carryOut(m message) message {
	var room [8]struct {
		ticket uint64
		had    int
	}
	others := room[:0]
	for i := range w.stored {
		if t := &w.stored[i]; t.Ticket != m.Ticket {
			others = others[:len(others)+1]
			others[len(others)-1].ticket, others[len(others)-1].had = t.Ticket, w.room(t)
		}
	}

	old := w.storedTicket(m.Ticket)
	m.carriedOut, m.lost = true, old == nil && (m.Held > 0 || m.Removes())
	next := storedPermits{m.Permits, m.proc, w.time + leaseLength, old == nil && m.kind == permitStray || old != nil && old.excused}
	switch {
	case m.lost:
		return m
	case old != nil && !m.Removes() && m.Version < old.Version:
		requestOvertaken.reach()
		return m // with the most harmful count
	case old != nil && !m.Removes() && m.Turn == old.Turn:
		*old = next
	default:
		if w.stored = slices.DeleteFunc(w.stored, func(t storedPermits) bool { return t.Ticket == m.Ticket }); !m.Removes() {
			w.stored = append(w.stored, next)
		}
	}
	m.ahead = countIf(m.Wanted > 0, w.ahead(m.Ticket))

	for _, other := range others {
		if t := w.storedTicket(other.ticket); w.store.notices != noNotices && w.room(t) > other.had {
			n := message{Permits: Permits{Ticket: t.Ticket}, kind: permitNotice, proc: t.proc, carriedOut: true}
			if w.store.notices == noticesWithEpochs {
				n.Version, n.ahead = t.Version, w.ahead(t.Ticket)
			}
			w.post(n)
		}
	}
	return m
}
