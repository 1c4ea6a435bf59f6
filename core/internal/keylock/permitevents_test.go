//go:build !race

package keylock

import (
	"fmt"
	"slices"
)

// This file has everything that can happen next to a semaphore.

type (
	permitEvent    = eventIn[*permitWorld]
	permitSubjects = subjectsIn[*permitWorld]
)

var (
	firstProcess = permitSubjects{
		func(*permitWorld) int { return 1 },
		func(*permitWorld, int) string { return "process 1" },
	}
	permitCallers = permitSubjects{
		func(w *permitWorld) int { return w.spent.callers },
		(*permitWorld).callerName,
	}
	firstNewcomers = permitSubjects{
		func(w *permitWorld) int { return countIf(w.spent.callers < w.budget.callers, len(w.roles)) },
		func(w *permitWorld, i int) string { return callerName(w.roles[i], w.spent.callers) },
	}
	secondNewcomers = permitSubjects{
		func(w *permitWorld) int { return countIf(w.spent.callers < w.budget.callers, len(w.rivalRoles)) },
		func(w *permitWorld, i int) string { return callerName(w.rivalRoles[i], w.spent.callers) },
	}
	permitMessages = permitSubjects{
		func(w *permitWorld) int { return len(w.messages) },
		func(w *permitWorld, i int) string { return w.messages[i].String() },
	}
)

func (w *permitWorld) callerName(i int) string { return callerName(w.callers[i].role, i) }

func (m *message) String() string {
	kind := [...]string{"call", "renewal", "stray call", "notice", "removal in the background"}[m.kind]
	text := fmt.Sprintf("process %d's %s %+v", m.proc+1, kind, m.Permits)
	if m.carriedOut {
		text += fmt.Sprintf(" with %d ahead (lost: %t)", m.ahead, m.lost)
	}
	return text
}

// ours returns a condition that holds for the first process's messages of one kind.
func ours(kind messageKind) func(*permitWorld, int) bool {
	return func(w *permitWorld, i int) bool { return w.messages[i].proc == 0 && w.messages[i].kind == kind }
}

func isOurUnheardCall(w *permitWorld, i int) bool {
	return ours(permitCall)(w, i) && !w.messages[i].carriedOut
}

func (w *permitWorld) hasTime(int) bool { return w.spent.steps < w.budget.steps && !w.finished() }

// stray leaves a copy of call i on its way.
func (w *permitWorld) stray(i int) {
	w.post(message{Permits: w.messages[i].Permits, kind: permitStray})
}

var permitEvents = slices.Concat(permitCallerEvents, permitMessageEvents, permitProcessEvents)

var permitCallerEvents = []permitEvent{
	{
		words: "%s arrives in process 1", to: firstNewcomers, kind: choice,
		when: func(w *permitWorld, _ int) bool { return !w.procs[0].closed },
		do:   func(w *permitWorld, i int) { w.arrive(0, w.roles[i]) },
	}, {
		words: "%s arrives in process 2", to: secondNewcomers, kind: choice,
		when: func(w *permitWorld, _ int) bool { return w.spent.rivals < w.budget.rivals },
		do:   func(w *permitWorld, i int) { w.arrive(1, w.rivalRoles[i]) },
	}, {
		words: "%s unlocks", to: permitCallers,
		when: func(w *permitWorld, i int) bool { return w.callers[i].status == holds },
		do:   (*permitWorld).unlock,
	}, {
		words: "%s gives up", to: permitCallers, kind: fault, fault: withdrawals,
		when: func(w *permitWorld, i int) bool { return w.callers[i].proc == 0 && w.callers[i].status == waits },
		do:   (*permitWorld).withdraw,
	}, {
		words: "HoldFor runs out for %s", to: permitCallers, kind: fault, fault: holdFor,
		when: func(w *permitWorld, i int) bool {
			c := &w.callers[i]
			return c.proc == 0 && c.status == holds && !c.told
		},
		do: (*permitWorld).revoke,
	},
}

var permitMessageEvents = []permitEvent{
	{
		words: "the store carries out %s", to: permitMessages,
		when: func(w *permitWorld, i int) bool {
			m := &w.messages[i]
			return !m.carriedOut && (m.kind != permitRemoval || !w.procs[m.proc].outage)
		},
		do: func(w *permitWorld, i int) {
			if m := w.carryOut(take(&w.messages, i)); m.kind == permitCall || m.kind == permitRenewal {
				w.post(m)
			}
		},
	}, {
		words: "%s comes back", to: permitMessages,
		when: func(w *permitWorld, i int) bool { return w.messages[i].carriedOut },
		do:   func(w *permitWorld, i int) { w.deliver(i, nil) },
	}, {
		words: "%s fails", to: permitMessages, kind: fault, fault: failedCalls,
		when: ours(permitCall),
		do:   func(w *permitWorld, i int) { w.deliver(i, errDown) },
	}, {
		words: "%s fails, but is still on its way", to: permitMessages, kind: fault, fault: strayCalls,
		when: isOurUnheardCall,
		do:   func(w *permitWorld, i int) { w.stray(i); w.deliver(i, errDown) },
	}, {
		words: "%s is sent again", to: permitMessages, kind: fault, fault: strayCalls,
		when: func(w *permitWorld, i int) bool { return ours(permitCall)(w, i) && !w.messages[i].retried },
		do: func(w *permitWorld, i int) {
			if !w.messages[i].carriedOut {
				w.stray(i)
			}
			w.messages[i] = message{Permits: w.messages[i].Permits, sent: w.time, retried: true}
		},
	}, {
		words: "the store rejects %s", to: permitMessages, kind: fault, fault: rejectedCalls,
		when: isOurUnheardCall,
		do:   func(w *permitWorld, i int) { w.deliver(i, errRejected) },
	}, {
		words: "%s is never answered", to: permitMessages, kind: fault, fault: lostRenewals,
		when: ours(permitRenewal),
		do:   func(w *permitWorld, i int) { take(&w.messages, i) },
	}, {
		words: "%s is lost", to: permitMessages, kind: fault, fault: badNotices,
		when: ours(permitNotice),
		do:   func(w *permitWorld, i int) { take(&w.messages, i) },
	}, {
		words: "%s is repeated", to: permitMessages, kind: fault, fault: badNotices,
		when: ours(permitNotice),
		do:   func(w *permitWorld, i int) { w.post(w.messages[i]) },
	},
}

var permitProcessEvents = []permitEvent{
	{
		words: "%s and its rival run for a third of a lease", to: firstProcess, kind: choice,
		when: (*permitWorld).hasTime,
		do:   func(w *permitWorld, _ int) { w.spent.steps++; w.passTime(false) },
	}, {
		words: "%s is frozen for a third of a lease", to: firstProcess, kind: choice,
		when: func(w *permitWorld, i int) bool { return w.allows&freezes != 0 && w.hasTime(i) },
		do:   func(w *permitWorld, _ int) { w.spent.steps++; w.passTime(true) },
	}, {
		words: "%s and its rival can only wait, for a third of a lease", to: firstProcess, kind: idleness,
		when: always[*permitWorld],
		do:   func(w *permitWorld, _ int) { w.passTime(false) },
	}, {
		words: "%s ticks", to: firstProcess,
		when: func(w *permitWorld, _ int) bool { return w.procs[0].tickOwed },
		do:   func(w *permitWorld, _ int) { w.tick(0) },
	}, {
		words: "%s hears that it may have missed notices", to: firstProcess, kind: fault, fault: badNotices,
		when: func(w *permitWorld, _ int) bool { return w.procs[0].key.semaphore != nil },
		do:   func(w *permitWorld, _ int) { w.procs[0].key.MissedNotices(w.now(0)); w.step(0) },
	}, {
		words: "%s finds that the store is down", to: firstProcess, kind: fault, fault: outages,
		when: func(w *permitWorld, _ int) bool { return !w.procs[0].outage },
		do:   func(w *permitWorld, _ int) { w.procs[0].outage, w.procs[0].tickOwed = true, true },
	}, {
		words: "%s finds that the store is back", to: firstProcess,
		when: func(w *permitWorld, _ int) bool { return w.procs[0].outage },
		do:   func(w *permitWorld, _ int) { w.procs[0].outage, w.procs[0].tickOwed = false, true },
	}, {
		words: "the store forgets every ticket, unknown to %s", to: firstProcess, kind: fault, fault: forgetting,
		when: func(w *permitWorld, _ int) bool { return len(w.stored) > 0 },
		do:   func(w *permitWorld, _ int) { w.stored, w.forgot = w.stored[:0], true },
	}, {
		words: "%s starts to close", to: firstProcess, kind: fault, fault: closing,
		when: func(w *permitWorld, _ int) bool { return !w.procs[0].closed },
		do:   func(w *permitWorld, _ int) { w.close() },
	}, {
		words: "%s stops waiting for its holders", to: firstProcess, kind: choice,
		when: func(w *permitWorld, _ int) bool { return w.procs[0].closed && !w.procs[0].abandoned },
		do:   func(w *permitWorld, _ int) { w.abandon() },
	},
}
