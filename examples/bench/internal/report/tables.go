package report

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
)

const (
	none    = "–"
	pending = "TBD"
)

// Section is a row's heading and its table of contenders, in Markdown.
func (r Row) Section() string {
	text := fmt.Sprintf("### %s: %s\n\n", r.Name, r.About)
	if r.Result == nil {
		return text + pending + "\n"
	}
	if r.Fleet {
		return text + r.fleetTable()
	}
	if r.Permits {
		return text + r.permitTable()
	}
	text += fmt.Sprintf("%s on %s, %s of %v.\n\n", r.Size, r.Server, english.Plural(r.Rounds, "round", ""), r.Duration)
	head := []string{"lock", "settings", "sections/s", "±", "p99 wait", "worst wait"}
	if r.Metered {
		head = append(head, "Redis commands", "Redis CPU")
	}
	head = append(head, "least share", "errors", "overlaps")
	if r.Purchases {
		head[0], head[2], head[len(head)-1] = "way", "purchases/s", "per commit"
	}
	cells := [][]string{head}
	var notes string
	for _, l := range r.Lines {
		o := l.Overall()
		last, spread := none, none
		switch {
		case r.Purchases:
			last = number(o.PerCommit)
		case r.Witnessed:
			last = humanize.Comma(o.Overlaps)
		}
		if len(l.Samples) > 1 {
			spread = percent(l.spread())
		}
		line := []string{l.Name, l.Settings, number(o.Rate), spread, duration(o.P99), duration(o.Worst)}
		switch {
		case r.Metered && (l.Role == Limit || l.Role == Yardstick || o.Commands == 0):
			line = append(line, none, none)
		case r.Metered:
			line = append(line, number(o.Commands), duration(o.CPU))
		}
		cells = append(cells, append(line, percent(o.Share), humanize.Comma(o.Errors), last))
		if o.Errors > 0 {
			notes += fmt.Sprintf("\nThe first error of %s:\n\n    %q\n", l.Name, o.FirstError)
		}
	}
	return text + table(cells, "llrrrrrrrrr") + notes + r.againstBaselines()
}

// againstBaselines compares round by round, which leaves out most of the machine's drift.
func (r Row) againstBaselines() (text string) {
	for _, old := range r.Lines {
		for _, l := range r.Lines {
			if old.Role != Baseline || !strings.HasPrefix(old.Name, BaselineName(l.Name, "")) {
				continue
			}
			ratios := make([]float64, len(l.Samples))
			for round, s := range l.Samples {
				ratios[round] = s.Rate / old.Samples[round].Rate
			}
			text += fmt.Sprintf("\n%s: %s runs at %s of %s, as the median of rounds from %s to %s.\n", r.Name, l.Name,
				times(median(ratios, func(x float64) float64 { return x })), old.Name, times(slices.Min(ratios)), times(slices.Max(ratios)))
		}
	}
	return text
}

// Hardware says where, when and on which servers the rows were measured.
func Hardware(rows []Row) string {
	var places, servers []string
	names := make(map[string][]string)
	for _, r := range rows {
		if r.Result == nil {
			continue
		}
		place := r.Hardware + ", on " + r.Date
		if names[place] == nil {
			places = append(places, place)
		}
		names[place] = append(names[place], r.Name)
		servers = append(servers, strings.Split(r.Server, " and ")...)
	}
	if len(places) == 0 {
		return "Hardware: " + pending + ".\n"
	}
	if len(places) > 1 {
		for i, place := range places {
			places[i] += " (" + strings.Join(names[place], ", ") + ")"
		}
	}
	slices.Sort(servers)
	return "Hardware: " + strings.Join(places, "; ") + ".\nServers: " + strings.Join(slices.Compact(servers), ", ") + ".\n"
}

// table pads its cells, so that it reads as well in a terminal as on a page.
// align has an l or an r for each column.
func table(cells [][]string, align string) string {
	widths := make([]int, len(cells[0]))
	for _, line := range cells {
		for i, cell := range line {
			widths[i] = max(widths[i], 3, utf8.RuneCountInString(cell))
		}
	}
	rule := make([]string, len(widths))
	for i, width := range widths {
		rule[i] = strings.Repeat("-", width)
		if align[i] == 'r' {
			rule[i] = rule[i][1:] + ":"
		} else {
			widths[i] = -width // pads on the right
		}
	}
	var text strings.Builder
	for _, line := range slices.Insert(cells, 1, rule) {
		for i, cell := range line {
			fmt.Fprintf(&text, "| %*s ", widths[i], cell)
		}
		text.WriteString("|\n")
	}
	return text.String()
}

// number keeps three significant digits.
func number(x float64) string {
	if math.IsNaN(x) || math.IsInf(x, 0) {
		return none
	}
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(x, 'e', 2, 64), 64)
	return humanize.Commaf(rounded)
}

func times(x float64) string { return withUnit(x, "×") }

func percent(x float64) string { return withUnit(math.Round(100*x), "%") }

func withUnit(x float64, unit string) string {
	if text := number(x); text != none {
		return text + unit
	}
	return none
}

func duration(d time.Duration) string {
	x := float64(d)
	for _, unit := range []string{" ns", " µs", " ms"} {
		if x < 999.5 {
			return withUnit(x, unit)
		}
		x /= 1000
	}
	return withUnit(x, " s")
}
