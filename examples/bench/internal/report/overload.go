package report

import (
	"bytes"
	_ "embed"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"text/template"
	"time"

	"github.com/dustin/go-humanize"
)

// Overload is the result of the benchmark of goodput against offered load.
type Overload struct {
	Hardware string
	Duration time.Duration // of each point
	Loads    []float64     // multiples of the capacity, in rising order
	Curves   []Curve       // those of one patience are together
	Refusals Refusals
}

// A Curve has a point for each load.
type Curve struct {
	Name     string
	Patience time.Duration
	Points   []Point
}

// A Point is the share of the capacity that reached a client, in a whole trial and in its
// last quarter.
type Point struct{ Whole, End float64 }

// Refusals describes a steady overload, and what follows it.
type Refusals struct {
	Load                  float64
	Count                 int
	InLock, InAll         time.Duration // at p99
	HeapBefore, HeapAfter uint64
	Sold, Refused         int           // in a spell without idempotency keys
	LockCalls             int           // in that spell
	Last                  time.Duration // from the end of the overload
	Burst, BurstServed    int
}

// Text returns the tables.
func (o Overload) Text() string {
	goodput := [][]string{{"clients give up after", "lock"}}
	for _, load := range o.Loads {
		goodput[0] = append(goodput[0], times(load))
	}
	for _, c := range o.Curves {
		line := []string{duration(c.Patience), c.Name}
		for _, p := range c.Points {
			line = append(line, percent(p.Whole)+" ("+percent(p.End)+")")
		}
		goodput = append(goodput, line)
	}
	r := o.Refusals
	refusals := [][]string{
		{"tierlock at " + times(r.Load) + " the capacity", ""},
		{"p99 of " + humanize.Comma(int64(r.Count)) + " refusals, in `Lock`", duration(r.InLock)},
		{"the same, with `Idempotent`'s claim and release", duration(r.InAll)},
		{fmt.Sprintf("lock calls to Redis, for %d sales and %d refusals", r.Sold, r.Refused), fmt.Sprint(r.LockCalls)},
		{"live heap of all processes, after " + duration(o.Duration/2), humanize.IBytes(r.HeapBefore)},
		{"the same, " + duration(o.Duration) + " later", humanize.IBytes(r.HeapAfter)},
		{"the last refusal, after the load falls to 0.5×", duration(r.Last)},
		{fmt.Sprintf("served of %d at once, %s after that fall", r.Burst, duration(o.Duration/4)), fmt.Sprint(r.BurstServed)},
	}
	return fmt.Sprintf("Share of the capacity that reached a client in %s from a cold start, and in brackets in the last %s:\n\n%s\n%s\nHardware: %s.\n",
		duration(o.Duration), duration(o.Duration/4), table(goodput, "ll"+strings.Repeat("r", len(o.Loads))), table(refusals, "lr"), o.Hardware)
}

// Render returns the page at path, with the tables between its markers.
func (o Overload) Render(path string) (string, error) {
	old, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	return replacePart(path, string(old), "overload", o.Text())
}

// Write rewrites the page at path, and the chart of the same name beside it.
func (o Overload) Write(path string) error {
	text, err := o.Render(path)
	if err != nil {
		return err
	}
	svg, err := o.chart()
	if err != nil {
		return err
	}
	if err := os.WriteFile(strings.TrimSuffix(path, filepath.Ext(path))+".svg", svg, 0o644); err != nil {
		return err
	}
	return os.WriteFile(path, []byte(text), 0o644)
}

//go:embed overload.svg.tmpl
var overloadSource string

var overloadTemplate = template.Must(template.New("overload").Parse(overloadSource))

// The chart has a plot for each patience, side by side. Sizes are in pixels.
const (
	plotWidth  = 360
	plotHeight = 200
	plotLeft   = 64
)

// The subject's stroke is first. Dashes tell the others apart without colour.
var strokes = []stroke{{"#0969da", "none"}, {"#59636e", "6 4"}, {"#bc4c00", "2 3"}}

type stroke struct{ Color, Dashes string }

type mark struct {
	X, Y  int
	Label string
}

type trace struct {
	stroke
	mark   // in the legend
	Points []mark
}

type plot struct {
	mark
	Traces []trace
}

func (o Overload) chart() ([]byte, error) {
	x := func(load float64) int { return int(plotWidth * load / slices.Max(o.Loads)) }
	y := func(share float64) int { return int(plotHeight * (1 - share)) }
	var plots []plot
	for i, c := range o.Curves {
		if i == 0 || c.Patience != o.Curves[i-1].Patience {
			plots = append(plots, plot{mark: mark{X: plotLeft + len(plots)*panelWidth, Label: duration(c.Patience)}})
		}
		p := &plots[len(plots)-1]
		t := trace{stroke: strokes[len(p.Traces)], mark: mark{X: margin + 170*len(p.Traces), Label: c.Name}}
		for j, point := range c.Points {
			t.Points = append(t.Points, mark{X: x(o.Loads[j]), Y: y(point.Whole)})
		}
		p.Traces = append(p.Traces, t)
	}
	var across, up []mark
	for _, load := range o.Loads {
		across = append(across, mark{X: x(load), Label: times(load)})
	}
	for _, share := range []float64{0, 0.25, 0.5, 0.75, 1} {
		up = append(up, mark{Y: y(share), Label: percent(share)})
	}
	var svg bytes.Buffer
	err := overloadTemplate.Execute(&svg, struct {
		Width, PlotWidth, PlotHeight int
		Duration                     string
		Across, Up                   []mark
		Plots                        []plot
	}{len(plots)*panelWidth + margin, plotWidth, plotHeight, duration(o.Duration), across, up, plots})
	return svg.Bytes(), err
}
