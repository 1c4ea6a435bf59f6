package telemetry

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/metric/noop"
)

// Waits and holds run from microseconds, for a hand-off, to many seconds.
var durationBuckets = []float64{
	0.00001, 0.000025, 0.00005, 0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005,
	0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30,
}

// An Operation is a kind of call to the store.
type Operation uint8

// The operations.
const (
	Acquire Operation = iota
	Renew
	ReleaseTicket
	Yield
	Stamp
	Validate
	Swap
	Probe
	Inspect
)

var operationNames = [...]string{"acquire", "renew", "release", "yield", "stamp", "validate", "swap", "probe", "inspect"}

type metrics struct {
	enabled   bool
	unset     metric.MeterProvider // the global default, if there was no other at the start
	namespace attribute.KeyValue
	gauges    metric.Registration

	wait, hold                           named[metric.Float64Histogram]
	batchSize                            named[metric.Int64Histogram]
	handoffs, losses, refusals, outcomes named[metric.Int64Counter]
	calls, poolLookup                    metric.Int64Counter

	answeredCall [len(operationNames)][]metric.AddOption
	lookUp       map[bool][]metric.AddOption // by whether it hit
}

func (m *metrics) on() bool {
	return m.enabled && (m.unset == nil || m.unset != otel.GetMeterProvider())
}

func (m *metrics) init(c *Config) error {
	provider := c.Meters
	if provider == nil {
		provider = otel.GetMeterProvider()
	}
	if _, off := provider.(noop.MeterProvider); off {
		return nil
	}
	if isGlobalDefault(reflect.TypeOf(provider)) {
		m.unset = provider
	}
	m.namespace = attrNamespace.String(Label(c.Namespace))
	for op, name := range operationNames {
		m.answeredCall[op] = []metric.AddOption{m.with(attrOperation.String(name))}
	}
	m.lookUp = map[bool][]metric.AddOption{true: {m.with(attrHit.Bool(true))}, false: {m.with(attrHit.Bool(false))}}
	if err := m.register(provider.Meter(scope, metric.WithInstrumentationVersion(scopeVersion())), c.Levels); err != nil {
		return fmt.Errorf("tierlock: making metrics: %w", err)
	}
	m.enabled = true
	return nil
}

func (m *metrics) register(meter metric.Meter, levels func() (held, waiters int64)) (failed error) {
	histogram := func(name, about string) metric.Float64Histogram {
		h, err := meter.Float64Histogram(name, metric.WithUnit("s"), metric.WithDescription(about), metric.WithExplicitBucketBoundaries(durationBuckets...))
		failed = errors.Join(failed, err)
		return h
	}
	counter := func(name, unit, about string) metric.Int64Counter {
		c, err := meter.Int64Counter(name, metric.WithUnit(unit), metric.WithDescription(about))
		failed = errors.Join(failed, err)
		return c
	}
	level := func(name, unit, about string) metric.Int64ObservableUpDownCounter {
		c, err := meter.Int64ObservableUpDownCounter(name, metric.WithUnit(unit), metric.WithDescription(about))
		failed = errors.Join(failed, err)
		return c
	}
	m.wait = withNames(m, histogram("tierlock.wait.duration", "Time spent waiting for a key, by tier."), attrTier)
	m.hold = withNames(m, histogram("tierlock.hold.duration", "Time for which a key was held."), "")
	m.handoffs = withNames(m, counter("tierlock.handoffs", "{handoff}", "Grants that needed no call to the back end."), "")
	m.calls = counter("tierlock.backend.calls", "{call}", "Calls to the back end. Those that failed have an error.type.")
	m.losses = withNames(m, counter("tierlock.leases.lost", "{lease}", "Holders who were told that their lease was lost."), attrReason)
	m.refusals = withNames(m, counter("tierlock.refusals", "{call}", "Calls that were turned away, by error.type."), attrErrorType)
	m.outcomes = withNames(m, counter("tierlock.once.outcomes", "{call}", "Calls of Once, by outcome."), attrOutcome)
	m.poolLookup = counter("tierlock.pool.lookups", "{lookup}", "Look-ups of a contended key in the pool.")
	batchSize, err := meter.Int64Histogram("tierlock.batch.size", metric.WithUnit("{caller}"), metric.WithDescription("Callers in a batch."),
		metric.WithExplicitBucketBoundaries(1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096))
	m.batchSize, failed = withNames(m, batchSize, ""), errors.Join(failed, err)
	waiters := level("tierlock.waiters", "{caller}", "Callers who are waiting now.")
	held := level("tierlock.held", "{lock}", "Locks that are held now.")
	if failed != nil {
		return failed
	}
	m.gauges, failed = meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		holding, waiting := levels()
		o.ObserveInt64(held, holding, m.with())
		o.ObserveInt64(waiters, waiting, m.with())
		return nil
	}, waiters, held)
	return failed
}

func (m *metrics) stop() error {
	if m.gauges == nil {
		return nil
	}
	return m.gauges.Unregister()
}

func (m *metrics) with(attrs ...attribute.KeyValue) metric.MeasurementOption {
	return metric.WithAttributeSet(attribute.NewSet(append(attrs, m.namespace)...))
}

func (m *metrics) waited(ctx context.Context, w *Wait) {
	if w.Err != nil && !w.ForBatch {
		m.refused(ctx, w.Name, w.Err)
	}
	if w.Err != nil && !w.Blocked && !w.Leased {
		return // it never waited
	}
	observe(ctx, m.wait, w.Local, w.Name, "local")
	if w.Leased {
		observe(ctx, m.wait, w.Lease, w.Name, "lease")
	}
	if w.Handoff {
		count(ctx, m.handoffs, w.Name, "")
	}
}

func (m *metrics) refused(ctx context.Context, name string, err error) {
	count(ctx, m.refusals, name, errorType(err))
}

// Called counts one try at a call to the store.
func (o *Observer) Called(op Operation, err error) {
	switch m := &o.metrics; {
	case !m.on():
	case err == nil:
		m.calls.Add(context.Background(), 1, m.answeredCall[op]...)
	default:
		m.calls.Add(context.Background(), 1, m.with(attrOperation.String(operationNames[op]), attrErrorType.String(errorType(err))))
	}
}

// LookedUp counts a look-up in the pool of keys.
func (o *Observer) LookedUp(hit bool) {
	if m := &o.metrics; m.on() {
		m.poolLookup.Add(context.Background(), 1, m.lookUp[hit]...)
	}
}
