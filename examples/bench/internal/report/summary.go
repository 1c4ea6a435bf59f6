package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
)

// Summary has a line for each subject of each row, beside the row's best peer.
func Summary(rows []Row) string {
	head := []string{"row", "workload", "per second", "best other", "its rate", "ratio", "p99 wait", "Redis commands", "also"}
	cells := [][]string{head}
	for _, r := range rows {
		if r.Result == nil {
			cells = append(cells, append([]string{r.Name, r.About}, slices.Repeat([]string{pending}, len(head)-2)...))
			continue
		}
		for _, l := range r.Lines {
			if l.Role == Subject {
				cells = append(cells, slices.Concat([]string{r.Name, r.workload(l)}, r.figures(l), []string{r.also(l)}))
			}
		}
	}
	return table(cells, "llrlrrrrl")
}

func (r Row) workload(subject Line) string {
	switch {
	case r.Fleet:
		return subject.Name + " Lockers: " + r.About
	case subject.Name != "tierlock":
		return r.About + ": " + subject.Name
	}
	return r.About
}

// figures has the subject's rate, the best peer, its rate, their ratio, and then the p99 wait and commands of both.
func (r Row) figures(subject Line) []string {
	o := subject.Overall()
	cells := []string{nonZero(o.Rate), none, none, none, duration(o.P99), nonZero(o.Commands)}
	if r.Fleet {
		cells[4] = none // it keeps only the worst wait
	}
	if peer, ok := r.best(Peer); ok {
		its := peer.Overall()
		cells[1], cells[2], cells[3] = peer.Name, number(its.Rate), times(o.Rate/its.Rate)
		cells[4] += " (" + duration(its.P99) + ")"
		if its.Commands > 0 {
			cells[5] += " (" + number(its.Commands) + ")"
		}
	}
	return cells
}

func nonZero(x float64) string {
	if x == 0 {
		return none
	}
	return number(x)
}

// also has what is particular to the kind of row, and anything that went wrong.
func (r Row) also(subject Line) string {
	o := subject.Overall()
	var facts []string
	switch {
	case r.Fleet:
		facts = r.fleetFacts(subject)
	case r.Permits:
		facts = []string{fmt.Sprintf("at most %d inside", o.MostInside), percent(o.InUse) + " in use"}
	case o.RoundTrips > 0:
		trips := fmt.Sprintf("%.1f", o.RoundTrips)
		if peer, ok := r.best(Peer); ok {
			trips += fmt.Sprintf(" (%.1f)", peer.Overall().RoundTrips)
		}
		facts = []string{trips + " round trips to the database"}
	}
	for _, role := range []Role{Yardstick, Limit} {
		if l, ok := r.best(role); ok {
			facts = append(facts, percent(o.Rate/l.Overall().Rate)+" of "+l.Name)
		}
	}
	if !r.Fleet && o.Share < 0.9 {
		facts = append(facts, "least share "+percent(o.Share))
	}
	count := func(n int64, what string) {
		if n > 0 {
			facts = append(facts, what+": "+humanize.Comma(n))
		}
	}
	count(o.Errors, "errors")
	count(o.Overlaps, "overlaps")
	count(o.Overtaken, "overtaken")
	return strings.Join(facts, ", ")
}
