//go:build !race

package keylock

import (
	"fmt"
	"strings"

	"github.com/tierlock/tierlock/core/internal/rwqueue"
)

// This file counts and names the things that events happen to, and puts a run into words.

type subjectsIn[W any] struct {
	count func(w W) int
	name  func(w W, i int) string
}

type subjects = subjectsIn[*world]

func countIf(ok bool, n int) int {
	if ok {
		return n
	}
	return 0
}

var (
	process = subjects{
		func(*world) int { return 1 },
		func(*world, int) string { return "the process" },
	}
	rival = subjects{
		func(*world) int { return 1 },
		func(*world, int) string { return "the rival" },
	}
	callers = subjects{
		func(w *world) int { return w.spent.callers },
		(*world).callerName,
	}
	newcomers = subjects{
		func(w *world) int { return countIf(w.spent.callers < w.budget.callers, len(w.roles)) },
		func(w *world, i int) string { return callerName(w.roles[i], w.spent.callers) },
	}
	// There is one of these for each pair of an earlier caller and a role.
	reentrants = subjects{
		func(w *world) int { return countIf(w.reentry, w.spent.callers*newcomers.count(w)) },
		func(w *world, i int) string {
			return newcomers.name(w, i%len(w.roles)) + " re-enters " + w.callerName(i/len(w.roles))
		},
	}
	newRivals = subjects{
		func(w *world) int { return len(w.rivalRoles) },
		func(w *world, i int) string { return "a rival " + w.rivalRoles[i].name },
	}
	call = subjects{
		func(w *world) int { return countIf(w.call.phase != noCall, 1) },
		func(w *world, _ int) string { return callName(w.call.Call) },
	}
	strays = subjects{
		func(w *world) int { return len(w.strays) },
		func(w *world, i int) string { return callName(w.strays[i]) },
	}
	laterReleases = subjects{
		func(w *world) int { return len(w.later) },
		func(w *world, i int) string { return fmt.Sprint("ticket ", w.later[i]) },
	}
	notices = subjects{
		func(w *world) int { return len(w.notices) },
		func(w *world, i int) string {
			return fmt.Sprintf("the notice of ticket %d with epoch %d", w.notices[i].id, w.notices[i].epoch)
		},
	}
	renewals = subjects{
		func(w *world) int { return len(w.renewals) },
		func(w *world, i int) string { return fmt.Sprint("a renewal of ticket ", w.renewals[i].id) },
	}
)

var modeNames = [rwqueue.Modes]string{rwqueue.Exclusive: "exclusive", rwqueue.Shared: "shared"}

func callerName(as role, i int) string { return fmt.Sprintf("%s %c", as.name, 'A'+i) }

func (w *world) callerName(i int) string { return callerName(w.callers[i].role, i) }

func callName(c Call[int]) string {
	var parts []string
	if c.Release != 0 {
		parts = append(parts, fmt.Sprint("release ticket ", c.Release))
	}
	if c.Acquire != 0 {
		verb := "try"
		if c.MayQueue {
			verb = "acquire"
		}
		parts = append(parts, fmt.Sprintf("%s %s ticket %d", verb, modeNames[c.Mode], c.Acquire))
	}
	return "the call to " + strings.Join(parts, " and ")
}

func (w *world) tellCall() {
	if w.story != nil {
		*w.story = append(*w.story, "      the process sends "+callName(w.call.Call))
	}
}

func (w *world) tellEffect(e *Effect[int]) {
	if w.story == nil {
		return
	}
	line := fmt.Sprintf("ticket %d is left to be released later", e.Ticket)
	if r := e.Request; r != nil {
		line = w.callerName(r.Caller) + map[EffectKind]string{
			Granted:  fmt.Sprintf(" is granted the key (token %d, degraded: %t)", r.Token, r.Degraded),
			Refused:  fmt.Sprint(" is refused: ", r.Err),
			Lost:     fmt.Sprint(" is told to stop: ", e.Loss),
			Released: fmt.Sprintf(" hears that the release has ended (error: %v)", e.Err),
		}[e.Kind]
	}
	*w.story = append(*w.story, "      "+line)
}
