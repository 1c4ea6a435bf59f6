package report

import (
	"encoding/xml"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func line(name string, role Role, rate float64, p99 time.Duration) Line {
	return Line{Name: name, Role: role, Samples: []Sample{{Rate: rate, P99: p99, Share: 1}}}
}

func measured(name, hardware string, rate float64) Row {
	return Row{
		Heading{Name: name, About: "a < b & c"},
		&Result{Hardware: hardware, Date: "today", Lines: []Line{
			line("tierlock", Subject, rate, 10), line("slow", Peer, 10, 20), line("fast", Peer, 100, 30), line("mutex", Limit, 1000, 1),
		}},
	}
}

func TestOverall(t *testing.T) {
	l := Line{Samples: []Sample{
		{Rate: 900, P99: 1, Worst: 5, Errors: 2, FirstError: "first"},
		{Rate: 10, P99: 70, Worst: 99, Overlaps: 1},
		{Rate: 20, P99: 3, Worst: 6, Errors: 1, FirstError: "later"},
	}}
	if got, want := l.Overall(), (Sample{Rate: 20, P99: 3, Worst: 99, Errors: 3, FirstError: "first", Overlaps: 1}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	l.Samples = l.Samples[1:]
	if got := l.Overall().Rate; got != 15 {
		t.Errorf("the median of 10 and 20 is %v", got)
	}
}

func TestSummary(t *testing.T) {
	for want, change := range map[string]func(*Row, *Sample){
		"| hot | a < b & c | 250 | fast | 100 | 2.5× | 10 ns (30 ns) | – | 25% of mutex |": func(*Row, *Sample) {},
		"| 25% of mutex, least share 79% |":                                                func(_ *Row, s *Sample) { s.Share = 0.79 },
		"| 25% of mutex, errors: 1, overlaps: 2 |":                                         func(_ *Row, s *Sample) { s.Errors, s.Overlaps = 1, 2 },
		"| 0.1 (8) |":                      func(r *Row, s *Sample) { s.Commands, r.Lines[2].Samples[0].Commands = 0.1, 8 },
		"| 50% of by hand, 25% of mutex |": func(r *Row, _ *Sample) { r.Lines = append(r.Lines, line("by hand", Yardstick, 500, 1)) },
		"| at most 20 inside, 93% in use,": func(r *Row, s *Sample) { r.Permits, s.MostInside, s.InUse = true, 20, 0.93 },
	} {
		r := measured("hot", "", 250)
		change(&r, &r.Lines[0].Samples[0])
		if got := strings.Join(strings.Fields(Summary([]Row{r})), " "); !strings.Contains(got, want) {
			t.Errorf("no %q in %q", want, got)
		}
	}
}

func TestBaselineIsComparedRoundByRound(t *testing.T) {
	r := measured("hot", "", 0)
	r.Lines[0].Samples = []Sample{{Rate: 10}, {Rate: 60}, {Rate: 90}}
	r.Lines = append(r.Lines, Line{Name: BaselineName("tierlock", "v1"), Role: Baseline, Samples: []Sample{{Rate: 20}, {Rate: 20}, {Rate: 60}}})
	if got, want := r.Section(), "tierlock runs at 1.5× of tierlock@v1, as the median of rounds from 0.5× to 3×"; !strings.Contains(got, want) {
		t.Errorf("no %q in:\n%s", want, got)
	}
}

func TestFormats(t *testing.T) {
	for _, c := range [][2]string{
		{number(1234567), "1,230,000"}, {number(0.005884), "0.00588"}, {number(0), "0"}, {times(math.Inf(1)), none},
		{duration(999), "999 ns"}, {duration(999_900), "1 ms"}, {duration(61 * time.Second), "61 s"}, {percent(0.804), "80%"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
}

const blank = "prose\n<!-- bench:summary -->old<!-- /bench:summary -->\nmore prose\n<!-- bench:hardware --><!-- /bench:hardware -->\nthe end\n"

func newPage(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "page.md")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestPageKeepsProseAndOtherRows(t *testing.T) {
	path := newPage(t, blank)
	headings := []Heading{measured("hot", "", 0).Heading, {Name: "cold"}, {Name: "never"}}
	for _, r := range []Row{measured("hot", "a laptop", 111), measured("cold", "a laptop", 222), measured("hot", "a server", 333)} {
		page, err := OpenPage(path, headings)
		if err != nil {
			t.Fatal(err)
		}
		if err := page.Update(r); err != nil {
			t.Fatal(err)
		}
	}
	text, _ := os.ReadFile(path)
	svg, _ := os.ReadFile(strings.TrimSuffix(path, "md") + "svg")
	for _, want := range []string{"prose\n<!--", "\nmore prose\n", "\nthe end\n", " 222 ", " 333 ", pending,
		"a server, on today (hot); a laptop, on today (cold)"} {
		if !strings.Contains(string(text), want) {
			t.Errorf("no %q in:\n%s", want, text)
		}
	}
	if strings.Contains(string(text), "111") || strings.Contains(string(text), "->old") {
		t.Errorf("old figures remain in:\n%s", text)
	}

	var drawn struct {
		Panels []struct {
			Bars []struct {
				Width int `xml:"width,attr"`
			} `xml:"g>rect"`
		} `xml:"g"`
	}
	if err := xml.Unmarshal(svg, &drawn); err != nil || len(drawn.Panels) != 3 {
		t.Fatalf("%d panels, %v", len(drawn.Panels), err)
	}
	if bars := drawn.Panels[0].Bars; len(bars) != 3 || bars[0].Width != longestBar || bars[2].Width != longestBar*100/333 {
		t.Errorf("the bars of 333, 10 and 100 are %v", bars)
	}
}

func TestPageWithoutMarkersIsRefused(t *testing.T) {
	path := newPage(t, strings.Replace(blank, "<!-- /bench:hardware -->", "", 1))
	if _, err := OpenPage(path, nil); err == nil || !strings.Contains(err.Error(), "<!-- /bench:hardware -->") {
		t.Errorf("got %v, want the missing marker", err)
	}
}
