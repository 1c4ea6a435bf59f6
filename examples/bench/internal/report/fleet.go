package report

import (
	"fmt"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
)

// fleetTable has a line for each size of fleet, and compares its cost with the first one's.
func (r Row) fleetTable() string {
	head, align := []string{"Lockers", "sections/s", "worst wait"}, "rrr"
	if r.Metered {
		head, align = append(head, "Redis commands", "Redis CPU", "ratio", "of a core"), align+"rrrr"
	}
	cells := [][]string{append(head, "refused", "overtaken", "overlaps")}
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
		cells = append(cells, append(line, humanize.Comma(o.Errors), humanize.Comma(o.Overtaken), humanize.Comma(o.Overlaps)))
		if o.Errors > 0 {
			notes += fmt.Sprintf("\nThe first error of %s:\n\n    %q\n", l.Name, o.FirstError)
		}
	}
	return fmt.Sprintf("On %s, %s.\n\n", r.Server, english.Plural(r.Rounds, "round", "")) + table(cells, align+"rrr") + notes
}

// fleetFacts is what the summary says of one size of fleet.
func (r Row) fleetFacts(l Line) []string {
	o, smallest := l.Overall(), r.Lines[0]
	if o.Rate == 0 {
		return []string{withUnit(100*o.OfCore, "%") + " of a Redis core"}
	}
	facts := []string{"worst wait " + duration(o.Worst)}
	switch {
	case !r.Metered:
	case l.Name == smallest.Name:
		facts = append(facts, "Redis CPU "+duration(o.CPU))
	default:
		facts = append(facts, "Redis CPU "+times(float64(o.CPU)/float64(smallest.Overall().CPU))+" that of "+smallest.Name)
	}
	return facts
}
