package report

import (
	"strings"
	"testing"
	"time"
)

func TestFleetVerdicts(t *testing.T) {
	line := func(name string, role Role, s Sample) Line {
		s.Rate = 700
		return Line{Name: name, Role: role, Samples: []Sample{s}}
	}
	r := Row{Heading{Fleet: true, Target: Target{CPURatio: 3, OfCore: 0.05}}, &Result{Metered: true, Lines: []Line{
		line("50", Subject, Sample{CPU: 100 * time.Microsecond}),
		line("100", Subject, Sample{CPU: 250 * time.Microsecond, OfCore: 0.04}),
		line("200", Subject, Sample{CPU: 400 * time.Microsecond, Overtaken: 1}),
		line("50@v1", Baseline, Sample{CPU: time.Millisecond, Errors: 1, OfCore: 0.7}),
	}}}
	text := strings.Join(strings.Fields(r.Section()), " ")
	for _, want := range []string{
		"| 2.5× | 4% | 0 | 0 | 0 | met |", "| 4× | 0% | 0 | 1 | 0 | missed: order, ratio |", "| 1× | 70% | 1 | 0 | 0 | missed: refusals, CPU |",
	} {
		if !strings.Contains(text, want) {
			t.Errorf("no %q in:\n%s", want, r.Section())
		}
	}
}
