//go:build !race

package keylock

import "slices"

// This file has everything that can happen next.

// An eventIn a kind of world can happen to any of its subjects for which when is true.
type eventIn[W any] struct {
	words string // with %s for the subject
	to    subjectsIn[W]
	kind  eventKind
	fault faults // the one that a scenario must allow, if the kind is fault
	when  func(w W, i int) bool
	do    func(w W, i int)
}

type event = eventIn[*world]

type eventKind uint8

const (
	progress eventKind = iota // it is bound to happen sooner or later
	choice                    // it need never happen
	fault                     // nor need this, and it counts against the scenario's budget
	idleness                  // it happens when there can be no progress, and the world is not finished
)

// faults is a set of the things that can go wrong.
type faults uint16

const (
	withdrawals faults = 1 << iota
	holdFor
	closing
	failedCalls // before or after the store carries them out
	strayCalls  // which reach the store late, or twice
	rejectedCalls
	badNotices
	lostRenewals
	outages
	freezes // which cost a time step, and not a fault
	forgetting
)

func always[W any](W, int) bool { return true }

var events = slices.Concat(callerEvents, callEvents, noticeEvents, leaseEvents, storeEvents)

var callerEvents = []event{
	{
		words: "%s arrives", to: newcomers, kind: choice,
		when: func(w *world, _ int) bool { return !w.closed },
		do:   func(w *world, i int) { w.arrive(w.roles[i], nobody) },
	}, {
		words: "%s", to: reentrants, kind: choice,
		when: func(w *world, i int) bool { return w.callers[i/len(w.roles)].status == holds },
		do:   func(w *world, i int) { w.arrive(w.roles[i%len(w.roles)], i/len(w.roles)) },
	}, {
		words: "%s unlocks", to: callers,
		when: func(w *world, i int) bool { return w.callers[i].status == holds },
		do:   (*world).unlock,
	}, {
		words: "%s gives up", to: callers, kind: fault, fault: withdrawals,
		when: func(w *world, i int) bool { return w.callers[i].status == waits },
		do:   (*world).withdraw,
	}, {
		words: "HoldFor runs out for %s", to: callers, kind: fault, fault: holdFor,
		when: func(w *world, i int) bool { return w.callers[i].status == holds && !w.callers[i].told },
		do:   (*world).revoke,
	}, {
		words: "%s starts to close", to: process, kind: fault, fault: closing,
		when: func(w *world, _ int) bool { return !w.closed },
		do:   func(w *world, _ int) { w.close() },
	}, {
		words: "%s stops waiting for its holders", to: process, kind: choice,
		when: func(w *world, _ int) bool { return w.closed && !w.abandoned },
		do:   func(w *world, _ int) { w.abandon() },
	},
}

func isSent(w *world, _ int) bool { return w.call.phase == sent }

var callEvents = []event{
	{
		words: "the store carries out %s", to: call,
		when: isSent,
		do:   func(w *world, _ int) { w.carryOut() },
	}, {
		words: "the answer comes to %s", to: call,
		when: func(w *world, _ int) bool { return w.call.phase == carriedOut },
		do:   func(w *world, _ int) { w.answer(nil) },
	}, {
		words: "%s is interrupted", to: call, kind: choice,
		when: func(w *world, _ int) bool { return w.key.Next().Interrupt },
		do:   func(w *world, _ int) { w.answer(errInterrupt) },
	}, {
		words: "%s is interrupted, though its ticket is still wanted", to: call, kind: fault, fault: failedCalls,
		when: func(w *world, _ int) bool { return w.call.Release == 0 && !w.key.Next().Interrupt },
		do:   func(w *world, _ int) { w.answer(errInterrupt) },
	}, {
		words: "%s is interrupted, but is still on its way", to: call, kind: fault, fault: strayCalls,
		when: func(w *world, _ int) bool { return w.call.phase == sent && w.call.Release == 0 },
		do:   func(w *world, _ int) { w.strays = append(w.strays, w.call.Call); w.answer(errInterrupt) },
	}, {
		words: "%s fails", to: call, kind: fault, fault: failedCalls,
		when: always[*world],
		do:   func(w *world, _ int) { w.answer(errDown) },
	}, {
		words: "%s fails, but is still on its way", to: call, kind: fault, fault: strayCalls,
		when: isSent,
		do:   func(w *world, _ int) { w.strays = append(w.strays, w.call.Call); w.answer(errDown) },
	}, {
		words: "the answer is lost to %s, which is sent again", to: call, kind: fault, fault: failedCalls,
		when: func(w *world, _ int) bool { return w.call.phase == carriedOut && !w.call.retried },
		do:   func(w *world, _ int) { w.retry() },
	}, {
		words: "%s is sent again while it is still on its way", to: call, kind: fault, fault: strayCalls,
		when: func(w *world, _ int) bool { return w.call.phase == sent && !w.call.retried },
		do:   func(w *world, _ int) { w.strays = append(w.strays, w.call.Call); w.retry() },
	}, {
		words: "the store rejects %s", to: call, kind: fault, fault: rejectedCalls,
		when: isSent,
		do:   func(w *world, _ int) { w.answer(errRejected) },
	}, {
		words: "%s reaches the store at last", to: strays,
		when: always[*world],
		do:   func(w *world, i int) { w.land(take(&w.strays, i)) },
	}, {
		words: "%s is released in the background", to: laterReleases,
		when: func(w *world, _ int) bool { return !w.outage },
		do:   func(w *world, i int) { w.storeRelease(take(&w.later, i)) },
	},
}

var noticeEvents = []event{
	{
		words: "%s comes", to: notices,
		when: always[*world],
		do:   func(w *world, i int) { w.notify(take(&w.notices, i)) },
	}, {
		words: "%s comes, and will come again", to: notices, kind: fault, fault: badNotices,
		when: always[*world],
		do:   func(w *world, i int) { w.notify(w.notices[i]) },
	}, {
		words: "%s is lost", to: notices, kind: fault, fault: badNotices,
		when: always[*world],
		do: func(w *world, i int) {
			if t := w.storedTicket(take(&w.notices, i).id); t != nil && t.stray {
				t.excused = true
			}
		},
	}, {
		words: "%s hears that it may have missed notices", to: process, kind: fault, fault: badNotices,
		when: func(w *world, _ int) bool { return w.store.notices != noNotices },
		do:   func(w *world, _ int) { w.key.MissedNotices(w.now()); w.step() },
	},
}

func hasTime(w *world, _ int) bool { return w.spent.steps < w.budget.steps && !w.finished() }

var leaseEvents = []event{
	{
		words: "%s runs for a third of a lease", to: process, kind: choice,
		when: hasTime,
		do:   func(w *world, _ int) { w.spent.steps++; w.passTime(); w.tick() },
	}, {
		words: "%s is frozen for a third of a lease", to: process, kind: choice,
		when: func(w *world, i int) bool { return w.allows&freezes != 0 && hasTime(w, i) },
		do:   func(w *world, _ int) { w.spent.steps++; w.passTime(); w.tickOwed, w.frozen = true, true },
	}, {
		words: "%s can only wait, for a third of a lease", to: process, kind: idleness,
		when: always[*world],
		do:   func(w *world, _ int) { w.checkMustWait(); w.passTime(); w.tick() },
	}, {
		words: "%s ticks", to: process,
		when: func(w *world, _ int) bool { return w.tickOwed },
		do:   func(w *world, _ int) { w.tick() },
	}, {
		words: "the store carries out %s", to: renewals,
		when: func(w *world, i int) bool { return w.renewals[i].phase == sent },
		do: func(w *world, i int) {
			r := &w.renewals[i]
			r.phase, r.gone = carriedOut, !w.storeRenew(r.id, r.epoch)
		},
	}, {
		words: "the answer comes to %s", to: renewals,
		when: func(w *world, i int) bool { return w.renewals[i].phase == carriedOut },
		do:   func(w *world, i int) { w.renewed(take(&w.renewals, i)) },
	}, {
		words: "%s fails", to: renewals, kind: fault, fault: lostRenewals,
		when: always[*world],
		do:   func(w *world, i int) { take(&w.renewals, i) },
	},
}

var storeEvents = []event{
	{
		words: "%s queues", to: newRivals, kind: choice,
		when: func(w *world, _ int) bool { return w.spent.rivals < w.budget.rivals && w.storeIndex(rivalID) < 0 },
		do: func(w *world, i int) {
			w.spent.rivals++
			w.stored = append(w.stored, storedTicket{id: rivalID, mode: w.rivalRoles[i].mode})
			w.storeGrant(rivalID)
		},
	}, {
		words: "%s unlocks", to: rival,
		when: func(w *world, _ int) bool { t := w.storedTicket(rivalID); return t != nil && t.epoch != 0 },
		do:   func(w *world, _ int) { w.storeRelease(rivalID) },
	}, {
		words: "%s finds that the store is down", to: process, kind: fault, fault: outages,
		when: func(w *world, _ int) bool { return !w.outage },
		do:   func(w *world, _ int) { w.outage, w.tickOwed = true, true },
	}, {
		words: "%s finds that the store is back", to: process,
		when: func(w *world, _ int) bool { return w.outage },
		do:   func(w *world, _ int) { w.outage, w.tickOwed = false, true },
	}, {
		words: "the store forgets every ticket, unknown to %s", to: process, kind: fault, fault: forgetting,
		when: func(w *world, _ int) bool { return len(w.stored) > 0 },
		do:   func(w *world, _ int) { w.storeForget() },
	},
}

// take removes an element and returns it.
func take[T any](s *[]T, i int) T {
	v := (*s)[i]
	*s = slices.Delete(*s, i, i+1)
	return v
}
