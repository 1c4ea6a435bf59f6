package main

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/tierlock/tierlock/examples/internal/sale"
)

// printSlowest fetches a request's spans, and those that they link to.
func printSlowest(ctx context.Context, w io.Writer, s *sale.Sale, request sale.Request) error {
	spans, err := s.Trace(ctx, request.TraceID)
	if err != nil {
		return err
	}
	if len(spans) == 0 {
		return fmt.Errorf("no shop has the spans of trace %s", request.TraceID)
	}
	fmt.Fprintf(w, "\nThe slowest request with tierlock's lock, on %s (trace %.8s…):\n\n", request.Shop, request.TraceID)
	printWaterfall(w, request, spans)

	gap := "\n"
	for _, span := range spans {
		if span.Link == "" {
			continue
		}
		linked, err := s.Trace(ctx, span.Link)
		if err != nil {
			return err
		}
		if len(linked) > 0 {
			verb := "waited for"
			if span.Name == "tierlock.once" {
				verb = "replayed"
			}
			fmt.Fprintf(w, "%s  %s %s a request on %s (trace %.8s…)\n", gap, span.Name, verb, linked[0].Shop, span.Link)
			gap = ""
		}
	}
	return nil
}

// printWaterfall draws each span under its parent, on the time scale of the
// whole request. The spans are in order of their start.
func printWaterfall(w io.Writer, request sale.Request, spans []sale.Span) {
	const width = 34
	column := func(t time.Time) int {
		return min(max(0, int(width*t.Sub(request.Start)/request.Took)), width)
	}
	draw := func(depth int, name string, start, end time.Time) {
		from := min(column(start), width-1)
		bar := strings.Repeat("■", max(0, column(end)-from))
		if bar == "" {
			bar = "|"
		}
		fmt.Fprintf(w, "  %-32s %-*s %10s\n",
			strings.Repeat("  ", depth)+name, width, strings.Repeat(" ", from)+bar, millis(end.Sub(start)))
	}
	var drawTree func(depth int, span sale.Span)
	drawTree = func(depth int, span sale.Span) {
		draw(depth, span.Name, span.Start, span.End)
		for _, other := range spans {
			if other.Parent == span.ID {
				drawTree(depth+1, other)
			}
		}
	}

	draw(0, "as "+request.Buyer+" saw it", request.Start, request.Start.Add(request.Took))
	for _, span := range spans {
		if !slices.ContainsFunc(spans, func(other sale.Span) bool { return other.ID == span.Parent }) {
			drawTree(0, span)
		}
	}
}
