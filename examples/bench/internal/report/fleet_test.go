package report

import (
	"strings"
	"testing"
	"time"
)

func TestFleetIsComparedWithItsSmallest(t *testing.T) {
	line := func(name string, role Role, s Sample) Line {
		s.Rate = 700
		return Line{Name: name, Role: role, Samples: []Sample{s}}
	}
	r := Row{Heading{Fleet: true}, &Result{Metered: true, Lines: []Line{
		line("50", Subject, Sample{CPU: 100 * time.Microsecond}),
		line("100", Subject, Sample{CPU: 250 * time.Microsecond, OfCore: 0.04}),
		line("200", Subject, Sample{CPU: 400 * time.Microsecond, Overtaken: 1}),
		line("50@v1", Baseline, Sample{CPU: time.Millisecond, Errors: 1, OfCore: 0.7}),
	}}}
	text := strings.Join(strings.Fields(r.Section()+Summary([]Row{r})), " ")
	for _, want := range []string{
		"| 2.5× | 4% | 0 | 0 | 0 |", "| 1× | 70% | 1 | 0 | 0 |", "Redis CPU 100 µs |", "Redis CPU 4× that of 50, overtaken: 1 |",
	} {
		if !strings.Contains(text, want) {
			t.Errorf("no %q in:\n%s", want, text)
		}
	}
}
