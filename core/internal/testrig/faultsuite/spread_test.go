package faultsuite

import (
	"slices"
	"testing"
)

func TestCheckSpread(t *testing.T) {
	served := probe{period: period{110, 120}, use: Take}
	touched := probe{period: period{110, 120}, use: Take, touched: true, broken: wronglyRefused}
	failed := func(at moment, broken rule) probe { return probe{period: period{105, at}, use: Keep, broken: broken} }

	for name, c := range map[string]struct {
		probes []probe
		stalls []period
		want   []rule
	}{
		"it stays":                  {[]probe{served, touched}, nil, nil},
		"a refusal":                 {[]probe{served, touched, failed(180, wronglyRefused)}, nil, []rule{wronglyRefused}},
		"a loss in the recovery":    {[]probe{served, touched, failed(230, leaseLost)}, nil, []rule{leaseLost}},
		"a loss after a stall":      {[]probe{served, touched, failed(180, leaseLost)}, []period{{120, 131}}, nil},
		"a loss long after a stall": {[]probe{served, touched, failed(180, leaseLost)}, []period{{120, 129}}, []rule{leaseLost}},
		"a loss before a stall":     {[]probe{served, touched, failed(180, leaseLost)}, []period{{181, 190}}, []rule{leaseLost}},
		"it touches all":            {[]probe{touched}, nil, []rule{untested}},
		"nobody feels it":           {[]probe{served, {period: period{110, 120}, use: Take, touched: true}}, nil, []rule{untested}},
		"a use is probed too early": {[]probe{served, touched, {period: period{10, 20}, use: Claim}}, nil, []rule{untested}},
	} {
		h := history{lease: 50, stalls: c.stalls, troubles: []*troubleRecord{{period: period{100, 200}, probes: c.probes, mustTouch: true, over: true}}}
		violations, _ := h.check()
		var got []rule
		for _, v := range violations {
			got = append(got, v.rule)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: want %q, got:\n%s", name, c.want, lines(violations))
		}
	}
}
