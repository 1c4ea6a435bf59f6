package report

import (
	"strings"
	"testing"
)

func TestPermitVerdict(t *testing.T) {
	peer := Line{Name: "sorted set", Role: Peer, Samples: []Sample{{Rate: 100, Commands: 10}}}
	for want, subject := range map[string]Sample{
		"Verdict: met.": {Rate: 200, Commands: 1, InUse: 0.9, Share: 0.8},
		"Verdict: missed: exclusion, ratio, in use, share, commands.": {Rate: 199, Commands: 1.1, InUse: 0.89, Share: 0.79, Overlaps: 1},
	} {
		r := Row{
			Heading{Permits: true, Target: Target{Ratio: 2, Commands: 0.1}},
			&Result{Lines: []Line{{Name: "tierlock", Role: Subject, Samples: []Sample{subject}}, peer}},
		}
		if got := r.Section(); !strings.Contains(got, want) {
			t.Errorf("no %q in:\n%s", want, got)
		}
	}
}
