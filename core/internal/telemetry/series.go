package telemetry

import (
	"context"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

// These bound what a careless use of Named can make of one instrument.
// OpenTelemetry's SDK keeps 2,000 series, and strips all attributes from any more.
// The rest of those are for otherName, which has one for each value of the detail.
const (
	maxNames  = 1000
	maxSeries = 1800
	otherName = "_OTHER"
)

// A seriesTable has the series of one instrument. Each has a name and may have one
// more attribute, the detail, which must have few values.
type seriesTable struct {
	namespace attribute.KeyValue
	detail    attribute.Key // or empty

	mu     sync.RWMutex
	series map[seriesID]*series
	names  map[string]bool
}

type seriesID struct{ name, detail string }

// A series is a set of attributes, ready made so that a measurement allocates nothing.
type series struct {
	add    []metric.AddOption
	record []metric.RecordOption
}

func newSeriesTable(namespace attribute.KeyValue, detail attribute.Key) *seriesTable {
	return &seriesTable{namespace: namespace, detail: detail, series: map[seriesID]*series{}, names: map[string]bool{}}
}

// get returns a series, or that of otherName if there is no room for it.
func (t *seriesTable) get(name, detail string) *series {
	t.mu.RLock()
	_, s := t.findLocked(seriesID{name, detail})
	t.mu.RUnlock()
	if s != nil {
		return s
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	id, s := t.findLocked(seriesID{name, detail})
	if s == nil {
		attrs := []attribute.KeyValue{t.namespace, attrName.String(Label(id.name))}
		if t.detail != "" {
			attrs = append(attrs, t.detail.String(detail))
		}
		set := metric.WithAttributeSet(attribute.NewSet(attrs...))
		s = &series{[]metric.AddOption{set}, []metric.RecordOption{set}}
		t.series[id], t.names[id.name] = s, true
	}
	return s
}

// findLocked returns the ID under which id counts, and its series if that exists.
func (t *seriesTable) findLocked(id seriesID) (seriesID, *series) {
	s := t.series[id]
	if s == nil && (len(t.series) >= maxSeries || len(t.names) >= maxNames && !t.names[id.name]) {
		id.name = otherName
		s = t.series[id]
	}
	return id, s
}

// A named is an instrument whose series have names.
type named[Instrument any] struct {
	instrument Instrument
	*seriesTable
}

func withNames[Instrument any](m *metrics, instrument Instrument, detail attribute.Key) named[Instrument] {
	return named[Instrument]{instrument, newSeriesTable(m.namespace, detail)}
}

func count(ctx context.Context, c named[metric.Int64Counter], name, detail string) {
	c.instrument.Add(ctx, 1, c.get(name, detail).add...)
}

func observe(ctx context.Context, h named[metric.Float64Histogram], lasted time.Duration, name, detail string) {
	h.instrument.Record(ctx, lasted.Seconds(), h.get(name, detail).record...)
}
