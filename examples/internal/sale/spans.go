package sale

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
)

// A Span is what a shop keeps of an OpenTelemetry span.
type Span struct {
	Name    string    `json:"name"`
	Shop    string    `json:"shop"`
	TraceID string    `json:"trace_id"`
	ID      string    `json:"id"`
	Parent  string    `json:"parent"`
	Start   time.Time `json:"start"`
	End     time.Time `json:"end"`
	// Link is the trace that the span links to, if any: for a wait, that of
	// the holder which it waited for.
	Link string `json:"link,omitempty"`
}

// keptSpans is room for a shop's third of the largest crowd, with its retries.
const keptSpans = 6 * MaxBuyers

// A recorder is a span exporter that keeps the latest spans in memory.
type recorder struct {
	shop string

	mu    sync.Mutex
	spans []Span
}

func (r *recorder) ExportSpans(_ context.Context, spans []sdktrace.ReadOnlySpan) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, s := range spans {
		span := Span{
			Name: s.Name(), Shop: r.shop, Start: s.StartTime(), End: s.EndTime(),
			TraceID: s.SpanContext().TraceID().String(),
			ID:      s.SpanContext().SpanID().String(),
			Parent:  s.Parent().SpanID().String(),
		}
		if links := s.Links(); len(links) > 0 {
			span.Link = links[len(links)-1].SpanContext.TraceID().String()
		}
		r.spans = append(r.spans[max(0, len(r.spans)-keptSpans):], span)
	}
	return nil
}

func (r *recorder) Shutdown(context.Context) error { return nil }

func (r *recorder) show(_ *http.Request, traceID string) (int, []Span) {
	r.mu.Lock()
	defer r.mu.Unlock()
	found := []Span{}
	for _, span := range r.spans {
		if span.TraceID == traceID {
			found = append(found, span)
		}
	}
	return http.StatusOK, found
}

// Trace collects the spans of one trace from the shops, earliest first.
func (s *Sale) Trace(ctx context.Context, id string) ([]Span, error) {
	var all []Span
	for _, shop := range s.Shops {
		spans, err := getJSON[[]Span](ctx, s.client, shop.URL+"/debug/traces/"+id)
		if err != nil {
			return nil, fmt.Errorf("asking the %s shop for spans: %w", shop.Framework, err)
		}
		all = append(all, spans...)
	}
	slices.SortStableFunc(all, func(a, b Span) int { return a.Start.Compare(b.Start) })
	return all, nil
}
