package checkout

import (
	"slices"
	"testing"
)

func TestCheck(t *testing.T) {
	ok, busy := answer{status: 201, body: "a"}, answer{status: 409, code: "request_in_progress"}
	booksOf := func(orders ...order) books {
		b := books{orders, map[int]int{}, map[string]int{}}
		for _, o := range orders {
			b.sold[o.product]++
			b.charges[o.receipt]++
		}
		return b
	}
	one := booksOf(order{"k", "a", 0})
	for name, c := range map[string]struct {
		answers []answer
		books   books
		want    []Rule
	}{
		"retries":            {[]answer{{}, busy, {status: 500}, {status: 503}, ok, ok}, one, nil},
		"two orders":         {[]answer{ok}, booksOf(order{"k", "a", 0}, order{"k", "b", 0}), []Rule{OneOrder}},
		"a stranger's order": {[]answer{ok}, booksOf(order{"k", "a", 0}, order{"x", "b", 0}), []Rule{OneOrder}},
		"no order":           {[]answer{ok}, booksOf(), []Rule{OneOrder, TrueAnswer}},
		"a false replay":     {[]answer{ok, {status: 201, body: "b", replayed: true}}, one, []Rule{TrueAnswer}},
		"stuck":              {[]answer{busy, busy}, one, []Rule{Success}},
		"a stored 500":       {[]answer{{status: 500, replayed: true}, ok}, one, []Rule{Success}},
		"unknown":            {[]answer{{status: 500, code: "outcome_unknown"}, ok}, one, []Rule{NeverUnknown}},
		"stock lost":         {[]answer{ok}, books{one.orders, map[int]int{0: 2}, one.charges}, []Rule{Balanced}},
		"no charge":          {[]answer{ok}, books{one.orders, one.sold, nil}, []Rule{Balanced}},
	} {
		var got []Rule
		for _, v := range check([]purchase{{key: "k", answers: c.answers}}, c.books) {
			got = append(got, v.Rule)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
