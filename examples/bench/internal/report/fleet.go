package report

import (
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
)

// fleetTable has a line for each size of fleet, and compares its cost with the first one's.
func (r Row) fleetTable() string {
	head, align := []string{"Lockers", "sections/s", "worst wait"}, "rrr"
	if r.Metered {
		head, align = append(head, "Redis commands", "Redis CPU", "ratio", "of a core"), align+"rrrr"
	}
	cells := [][]string{append(head, "refused", "overtaken", "overlaps", "verdict")}
	var notes string
	smallest := make(map[Role]Sample)
	for _, l := range r.Lines {
		o := l.Overall()
		if _, ok := smallest[l.Role]; !ok {
			smallest[l.Role] = o
		}
		ratio := float64(o.CPU) / float64(smallest[l.Role].CPU)
		line, cost := []string{l.Name, none, none}, []string{none, none, none}
		if o.Rate > 0 {
			line, cost = []string{l.Name, number(o.Rate), duration(o.Worst)}, []string{number(o.Commands), duration(o.CPU), times(ratio)}
		}
		if r.Metered {
			line = append(append(line, cost...), withUnit(100*o.OfCore, "%"))
		}
		cells = append(cells, append(line, humanize.Comma(o.Errors), humanize.Comma(o.Overtaken), humanize.Comma(o.Overlaps), r.fleetVerdict(o, ratio)))
		if o.Errors > 0 {
			notes += fmt.Sprintf("\nThe first error of %s:\n\n    %q\n", l.Name, o.FirstError)
		}
	}
	text := fmt.Sprintf("On %s, %s.", r.Server, english.Plural(r.Rounds, "round", ""))
	if r.Target.CPURatio > 0 {
		text += " The target is a ratio of at most " + times(r.Target.CPURatio) + "."
	}
	if r.Target.OfCore > 0 {
		text += " The target is under " + percent(r.Target.OfCore) + " of a core."
	}
	return text + "\n\n" + table(cells, align+"rrrl") + notes
}

func (r Row) fleetVerdict(o Sample, ratio float64) string {
	var missed []string
	check := func(what string, bad bool) {
		if bad {
			missed = append(missed, what)
		}
	}
	check("exclusion", o.Overlaps > 0)
	check("refusals", o.Errors > 0)
	check("order", o.Overtaken > 0)
	check("ratio", r.Target.CPURatio > 0 && (o.Rate == 0 || ratio > r.Target.CPURatio))
	check("CPU", r.Target.OfCore > 0 && o.OfCore >= r.Target.OfCore)
	if len(missed) > 0 {
		return "missed: " + strings.Join(missed, ", ")
	}
	return "met"
}
