package report

import (
	"fmt"
	"strconv"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
)

// permitTable has a line for each semaphore.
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
		table(cells, "llrrrrrrrr") + notes
}
