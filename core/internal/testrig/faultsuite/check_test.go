package faultsuite

import (
	"slices"
	"testing"
)

// held is a hold that was vouched for to its end.
func held(process int, mode Mode, token int64, entered, left moment) *hold {
	return &hold{key: "k", process: process, mode: mode, token: token, asked: entered - 1, entered: entered, trusted: left, left: left}
}

func (h *hold) trustedTo(m moment) *hold { h.trusted = m; return h }
func (h *hold) askedAt(m moment) *hold   { h.asked = m; return h }

func TestCheck(t *testing.T) {
	const x, s, o = Exclusive, Shared, Optimistic
	loss := []period{{100, 110}} // in doubt until 160
	run := func(at moment) attempt { return attempt{key: "k", asked: at - 1, ran: at} }
	retried := attempt{key: "k", asked: 19, ran: 20, retryable: true}

	for name, c := range map[string]struct {
		history
		want []rule
	}{
		"turns":                   {history{holds: []*hold{held(1, x, 1, 10, 20), held(2, LockAll, 2, 21, 30), held(1, s, 0, 31, 40)}}, nil},
		"readers together":        {history{holds: []*hold{held(1, s, 0, 10, 40), held(1, s, 0, 15, 30), held(2, o, 0, 20, 50)}}, nil},
		"two writers":             {history{holds: []*hold{held(1, x, 1, 10, 20), held(2, x, 2, 19, 30)}}, []rule{overlap}},
		"a writer inside a read":  {history{holds: []*hold{held(1, s, 0, 10, 90), held(3, s, 0, 11, 12), held(2, LockAll, 1, 50, 60)}}, []rule{overlap}},
		"an unnoticed writer":     {history{holds: []*hold{held(1, o, 0, 10, 90), held(1, x, 1, 50, 60)}}, []rule{overlap}},
		"a noticed writer":        {history{holds: []*hold{held(1, o, 0, 10, 90).trustedTo(0), held(1, x, 1, 50, 60)}}, nil},
		"told in time":            {history{holds: []*hold{held(1, x, 1, 10, 90).trustedTo(49), held(2, x, 2, 50, 60)}}, nil},
		"told late":               {history{holds: []*hold{held(1, x, 1, 10, 90).trustedTo(51), held(2, x, 2, 50, 60)}}, []rule{overlap}},
		"killed in time":          {history{holds: []*hold{held(1, x, 1, 10, 0).trustedTo(49), held(2, x, 2, 50, 60)}}, nil},
		"killed late":             {history{holds: []*hold{held(1, x, 1, 10, 0).trustedTo(51), held(2, x, 2, 50, 60)}}, []rule{overlap}},
		"lost but not unlocked":   {history{holds: []*hold{held(1, x, 1, 10, 90).trustedTo(0), held(1, x, 2, 50, 60)}}, []rule{localOverlap}},
		"falling token":           {history{holds: []*hold{held(1, x, 2, 10, 20), held(2, x, 1, 30, 40)}}, []rule{tokenOrder}},
		"below an earlier round":  {history{highest: map[string]int64{"k": 5}, holds: []*hold{held(1, x, 5, 10, 20)}}, []rule{tokenOrder}},
		"zero token":              {history{holds: []*hold{held(1, x, 0, 10, 20)}}, []rule{tokenOrder}},
		"frozen before its entry": {history{holds: []*hold{held(2, x, 2, 10, 20), held(1, x, 1, 30, 40).trustedTo(0).askedAt(5)}}, nil},
		"granted a dead lease":    {history{holds: []*hold{held(2, x, 2, 10, 20), held(1, x, 1, 30, 40).trustedTo(0)}}, []rule{tokenOrder}},
		"repeated token":          {history{holds: []*hold{held(1, x, 1, 10, 90).trustedTo(20), held(2, x, 1, 50, 60)}}, []rule{tokenOrder, staleWrite}},

		"overlap in doubt":        {history{losses: loss, holds: []*hold{held(1, x, 1, 10, 159), held(2, x, 2, 120, 200)}}, nil},
		"overlap before doubt":    {history{losses: loss, holds: []*hold{held(1, x, 1, 10, 159), held(2, x, 2, 99, 200)}}, []rule{overlap}},
		"overlap after doubt":     {history{losses: loss, holds: []*hold{held(1, x, 1, 10, 161), held(2, x, 2, 120, 200)}}, []rule{overlap}},
		"local overlap in doubt":  {history{losses: loss, holds: []*hold{held(1, x, 1, 120, 140), held(1, x, 2, 130, 150)}}, []rule{localOverlap}},
		"old hand-off in doubt":   {history{losses: loss, holds: []*hold{held(1, x, 1, 10, 20), held(2, x, 9, 120, 125), held(1, x, 2, 130, 135)}}, nil},
		"tokens restart in doubt": {history{losses: loss, holds: []*hold{held(1, x, 9, 10, 20), held(2, x, 1, 120, 125)}}, []rule{tokenOrder}},

		"one run":                {history{attempts: []attempt{run(10)}, answers: []answer{{"k", "10ns"}}}, nil},
		"two runs":               {history{attempts: []attempt{run(10), run(30)}}, []rule{secondRun}},
		"a run after a retry":    {history{attempts: []attempt{retried, run(30)}}, nil},
		"a retry after a run":    {history{attempts: []attempt{run(10), retried}}, []rule{secondRun}},
		"a forgotten run":        {history{losses: loss, attempts: []attempt{run(10), run(500)}}, nil},
		"two runs after a loss":  {history{losses: loss, attempts: []attempt{run(10), run(120), run(130)}}, []rule{secondRun}},
		"another key's result":   {history{attempts: []attempt{run(10)}, answers: []answer{{"other", "10ns"}}}, []rule{inventedResult}},
		"a retried run's result": {history{attempts: []attempt{retried}, answers: []answer{{"k", "20ns"}}}, []rule{inventedResult}},
	} {
		c.lease = 50
		violations, _ := c.check()
		var got []rule
		for _, v := range violations {
			got = append(got, v.rule)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: want %q, got:\n%s", name, c.want, lines(violations))
		}
	}
}
