package report

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
)

// leastInUse is the share of a semaphore's permits that a crowd should keep in use.
const leastInUse = 0.9

// permitTable has a line for each semaphore, and then sets the subject beside the best peer.
func (r Row) permitTable() string {
	cells := [][]string{{"semaphore", "settings", "sections/s", "most inside", "in use", "least share", "p99 wait", "worst wait", "Redis commands", "errors"}}
	var notes string
	for _, l := range r.Lines {
		o := l.Overall()
		cells = append(cells, []string{
			l.Name, l.Settings, number(o.Rate), strconv.Itoa(o.MostInside), percent(o.InUse), percent(o.Share),
			duration(o.P99), duration(o.Worst), number(o.Commands), humanize.Comma(o.Errors),
		})
		if o.Errors > 0 {
			notes += fmt.Sprintf("\nThe first error of %s:\n\n    %q\n", l.Name, o.FirstError)
		}
	}
	return fmt.Sprintf("%s on average, spread unevenly, on %s, %s of %v.\n\n", r.Size, r.Server, english.Plural(r.Rounds, "round", ""), r.Duration) +
		table(cells, "llrrrrrrrr") + notes + r.permitVerdict()
}

func (r Row) permitVerdict() string {
	subject, hasSubject := r.best(Subject)
	peer, hasPeer := r.best(Peer)
	if !hasSubject || !hasPeer {
		return ""
	}
	o, its := subject.Overall(), peer.Overall()
	missed := r.misses(o, peer)
	if o.InUse < leastInUse {
		missed = append(missed, "in use")
	}
	if o.Share < fairShare {
		missed = append(missed, "share")
	}
	if r.Target.Commands > 0 && o.Commands > r.Target.Commands*its.Commands {
		missed = append(missed, "commands")
	}
	verdict := "met"
	if len(missed) > 0 {
		verdict = "missed: " + strings.Join(missed, ", ")
	}
	return fmt.Sprintf("\nSections: %s the peer's (target %s). Commands: %s the peer's (target %s). Verdict: %s.\n",
		times(o.Rate/its.Rate), target(r.Target.Ratio), times(o.Commands/its.Commands), target(r.Target.Commands), verdict)
}
