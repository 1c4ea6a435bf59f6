// Package report turns the benchmark's samples into tables and a chart.
package report

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"
)

// A Sample is the outcome of one trial.
type Sample struct {
	Rate  float64       `json:"sections_per_second"`
	P99   time.Duration `json:"p99_wait_ns"`
	Worst time.Duration `json:"worst_wait_ns"`
	// Commands and CPU are the lock's Redis's, for each section.
	Commands float64       `json:"redis_commands"`
	CPU      time.Duration `json:"redis_cpu_ns"`
	// Share is what the least-served process got. An equal share is 1.
	Share      float64 `json:"least_share"`
	Errors     int64   `json:"errors"`
	FirstError string  `json:"first_error,omitempty"`
	Overlaps   int64   `json:"overlaps"`
	// PerCommit is the mean number of purchases in a commit.
	PerCommit float64 `json:"purchases_per_commit,omitempty"`
	// RoundTrips are those to the database for each purchase, if they were counted.
	RoundTrips float64 `json:"database_round_trips,omitempty"`
	// OfCore is the share of one core that Redis used for a fleet.
	OfCore float64 `json:"redis_of_core,omitempty"`
	// Overtaken counts a fleet's calls that were served after a later one.
	Overtaken int64 `json:"overtaken,omitempty"`
	// MostInside is the most sections of a semaphore that ran at once, and InUse the share
	// of its permits' time that was spent in them.
	MostInside int     `json:"most_inside,omitempty"`
	InUse      float64 `json:"in_use,omitempty"`
}

// A Role is a contender's part in a comparison.
type Role string

// A Subject is compared with the best Peer, and with the Limit. A Yardstick is
// no rival, but shows what the machine can do. A Baseline is a Subject as it was at another commit.
const (
	Subject   Role = "subject"
	Peer      Role = "peer"
	Limit     Role = "limit"
	Yardstick Role = "yardstick"
	Baseline  Role = "baseline"
)

// BaselineName is the name of a subject's baseline.
func BaselineName(subject, commit string) string { return subject + "@" + commit }

// A Line is one contender's samples, of which there is at least one.
type Line struct {
	Name     string   `json:"name"`
	Settings string   `json:"settings"`
	Role     Role     `json:"role"`
	Samples  []Sample `json:"samples"`
}

// Overall takes medians, except that nothing bad is dropped as an outlier: it
// adds up errors and overlaps, and keeps the worst wait of all.
func (l Line) Overall() Sample {
	o := Sample{
		Rate:       median(l.Samples, func(s Sample) float64 { return s.Rate }),
		P99:        median(l.Samples, func(s Sample) time.Duration { return s.P99 }),
		Commands:   median(l.Samples, func(s Sample) float64 { return s.Commands }),
		CPU:        median(l.Samples, func(s Sample) time.Duration { return s.CPU }),
		Share:      median(l.Samples, func(s Sample) float64 { return s.Share }),
		PerCommit:  median(l.Samples, func(s Sample) float64 { return s.PerCommit }),
		RoundTrips: median(l.Samples, func(s Sample) float64 { return s.RoundTrips }),
		OfCore:     median(l.Samples, func(s Sample) float64 { return s.OfCore }),
		InUse:      median(l.Samples, func(s Sample) float64 { return s.InUse }),
	}
	for _, s := range l.Samples {
		o.Worst = max(o.Worst, s.Worst)
		o.MostInside = max(o.MostInside, s.MostInside)
		o.Errors += s.Errors
		o.FirstError = cmp.Or(o.FirstError, s.FirstError)
		o.Overlaps += s.Overlaps
		o.Overtaken += s.Overtaken
	}
	return o
}

// spread is half the range of the rates, as a fraction of their median.
func (l Line) spread() float64 {
	byRate := func(a, b Sample) int { return cmp.Compare(a.Rate, b.Rate) }
	return (slices.MaxFunc(l.Samples, byRate).Rate - slices.MinFunc(l.Samples, byRate).Rate) / 2 / l.Overall().Rate
}

func median[S Sample | float64, T float64 | time.Duration](samples []S, pick func(S) T) T {
	values := make([]T, len(samples))
	for i, s := range samples {
		values[i] = pick(s)
	}
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}

// A Result is one run of one row.
type Result struct {
	Hardware string        `json:"hardware"`
	Server   string        `json:"server"`
	Date     string        `json:"date"`
	Rounds   int           `json:"rounds"`
	Duration time.Duration `json:"duration_ns"`
	// Metered says that the samples have Commands and CPU.
	Metered bool `json:"metered"`
	// Witnessed says that sections shared keys, so that they could overlap.
	Witnessed bool   `json:"witnessed"`
	Lines     []Line `json:"lines"`
}

// Excluded returns an error if the witness objected to any contender.
func (r *Result) Excluded() error {
	var errs []error
	for _, l := range r.Lines {
		if n := l.Overall().Overlaps; n > 0 {
			errs = append(errs, fmt.Errorf("%s does not exclude: the witness saw %d overlaps", l.Name, n))
		}
	}
	return errors.Join(errs...)
}

// best returns the fastest line in a role.
func (r *Result) best(role Role) (best Line, ok bool) {
	for _, l := range r.Lines {
		if l.Role == role && (!ok || l.Overall().Rate > best.Overall().Rate) {
			best, ok = l, true
		}
	}
	return best, ok
}

// A Heading describes a row.
type Heading struct {
	Name, About string
	Size        string // processes by goroutines
	// Purchases says that the row counts those, and not sections.
	Purchases bool
	// Fleet says that the row compares numbers of Lockers. It is not in the chart.
	Fleet bool
	// Permits says that the row compares semaphores. Nor is that in the chart.
	Permits bool
}

// A Row has a nil Result if it has not been measured.
type Row struct {
	Heading
	*Result
}
