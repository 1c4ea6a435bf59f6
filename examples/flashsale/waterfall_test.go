package main

import (
	"strings"
	"testing"
	"time"

	"github.com/tierlock/tierlock/examples/internal/sale"
)

func TestWaterfallIsToScale(t *testing.T) {
	start := time.UnixMilli(0)
	span := func(name, parent string, from, to int64) sale.Span {
		return sale.Span{Name: name, ID: name, Parent: parent, Start: time.UnixMilli(from), End: time.UnixMilli(to)}
	}
	var got strings.Builder
	printWaterfall(&got, sale.Request{Buyer: "ada", Start: start, Took: 34 * time.Millisecond}, []sale.Span{
		span("request", "elsewhere", 2, 36),
		span("wait", "request", 4, 24),
		span("hold", "request", 24, 30),
		span("work", "hold", 25, 25),
		span("late", "request", 35, 36),
	})
	const want = `
  as ada saw it                    ■■■■■■■■■■■■■■■■■■■■■■■■■■■■■■■■■■   34.00 ms
  request                            ■■■■■■■■■■■■■■■■■■■■■■■■■■■■■■■■   34.00 ms
    wait                               ■■■■■■■■■■■■■■■■■■■■             20.00 ms
    hold                                                   ■■■■■■        6.00 ms
      work                                                  |            0.00 ms
    late                                                            ■    1.00 ms
`
	if got.String() != want[1:] {
		t.Errorf("got\n%s", &got)
	}
}
