package main

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/tierlock/tierlock/middleware"
)

// books are what the database has, whatever buyers were told.
type books struct {
	left   map[int64]int
	orders []purchase
}

// A call is a purchase and the code of its answer.
type call struct {
	purchase
	code string
}

// died is the code of a call whose process was killed before it answered.
const died = "died"

// audit returns an error for each answer that the books contradict, and for each
// way in which they don't add up.
func audit(offers map[int64]offer, calls []call, b books) error {
	var faults []error
	fault := func(format string, args ...any) { faults = append(faults, fmt.Errorf(format, args...)) }
	type account struct {
		product int64
		buyer   string
	}
	orders, bought, gone := map[purchase]int{}, map[account]int{}, map[int64]int{}
	for _, p := range b.orders {
		orders[p]++
		bought[account{p.product, p.buyer}] += p.units
		gone[p.product] += p.units
	}
	for product, o := range offers {
		if left := b.left[product]; left < 0 || left+gone[product] != o.units {
			fault("product %d had %d units, but %d are left and %d ordered", product, o.units, left, gone[product])
		}
	}
	for a, units := range bought {
		if units > offers[a.product].perBuyer {
			fault("%s has %d units of product %d, which is over the limit", a.buyer, units, a.product)
		}
	}

	for _, c := range calls {
		least, most := 0, 0
		switch c.code {
		case string(sold):
			least, most = 1, 1
		case middleware.CodeOutcomeUnknown, died:
			most = 1
		case string(soldOut):
			if c.units <= b.left[c.product] {
				fault("%+v was told sold out, but enough is left", c.purchase)
			}
		case string(overLimit):
			if c.units+bought[account{c.product, c.buyer}] <= offers[c.product].perBuyer {
				fault("%+v was within its limit", c.purchase)
			}
		}
		if n := orders[c.purchase]; n < least || n > most {
			fault("%+v was told %s, and has %d orders", c.purchase, c.code, n)
		}
		delete(orders, c.purchase)
	}
	for p := range orders {
		fault("nobody asked for %+v", p)
	}
	return errors.Join(faults[:min(len(faults), 20)]...)
}

func TestAuditNamesEachFault(t *testing.T) {
	ann, bob := purchase{1, "ann", "a", 1}, purchase{1, "bob", "b", 1}
	greedy := []purchase{{1, "ann", "b", 2}, {1, "bob", "c", 2}}
	for want, c := range map[string]struct {
		calls  []call
		orders []purchase
		left   int
	}{
		"told sold, and has 0":            {[]call{{ann, "sold"}}, nil, 3},
		"told sold, and has 2":            {[]call{{ann, "sold"}}, []purchase{ann, ann}, 1},
		"told outcome_unknown, and has 2": {[]call{{ann, "outcome_unknown"}}, []purchase{ann, ann}, 1},
		"told lock_timeout, and has 1":    {[]call{{ann, "lock_timeout"}}, []purchase{ann}, 2},
		"told sold_out, and has 1":        {[]call{{greedy[0], "sold"}, {bob, "sold_out"}}, []purchase{greedy[0], bob}, 0},
		"enough is left":                  {[]call{{ann, "sold_out"}}, nil, 3},
		"within its limit":                {[]call{{ann, "over_limit"}}, nil, 3},
		"nobody asked":                    {nil, []purchase{ann}, 2},
		"3 are left and 1 ordered":        {[]call{{ann, "sold"}}, []purchase{ann}, 3},
		"-1 are left":                     {[]call{{greedy[0], "sold"}, {greedy[1], "sold"}}, greedy, -1},
		"over the limit":                  {[]call{{ann, "sold"}, {greedy[0], "sold"}}, []purchase{ann, greedy[0]}, 0},
	} {
		err := audit(map[int64]offer{1: {units: 3, perBuyer: 2}}, c.calls, books{map[int64]int{1: c.left}, c.orders})
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("got %v, want only %q", err, want)
		}
	}
}
