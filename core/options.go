package core

import (
	"cmp"
	"fmt"
	"log/slog"
	"time"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/tierlock/tierlock/core/internal/keylock"
)

const (
	maxNamespaceLen = 128
	minLease        = 10 * time.Millisecond
	maxLease        = 24 * time.Hour
)

// An Option changes a default of [New], which checks it.
type Option func(*config)

type config struct {
	namespace     string
	instance      string
	lease         time.Duration
	handoffs      int
	handoffTime   time.Duration
	poolSize      int
	poolIdle      time.Duration
	keyWaiters    int
	totalWaiters  int
	shedding      bool
	storeTimeout  time.Duration
	recordBackend Backend
	resultBytes   int64
	keyDisplay    KeyDisplay
	tracers       trace.TracerProvider
	meters        metric.MeterProvider
	logger        *slog.Logger
}

// WithLease sets how long the store keeps a key for a process that has gone
// silent: 10 s by default, and from 10 ms to 24 h. A holder renews its lease
// after each third, so a section may take any time. A shorter lease frees a dead
// process's keys sooner, and rides out only shorter outages and pauses.
func WithLease(d time.Duration) Option {
	return func(c *config) { c.lease = d }
}

// WithHandoff bounds a process's turn at a key. After n hand-offs, or once it has
// had the lease for d, the next unlock offers the key to other processes. The
// defaults are 1,023, which is the most, and 10 ms. Zero turns hand-off off.
func WithHandoff(n int, d time.Duration) Option {
	return func(c *config) { c.handoffs, c.handoffTime = n, d }
}

// WithPool bounds the pool that remembers the hold times and contention of keys
// between uses: by default 10,000 keys, each for 5 min. It limits neither how
// many keys can be held nor how long.
func WithPool(size int, idle time.Duration) Option {
	return func(c *config) { c.poolSize, c.poolIdle = size, idle }
}

// WithMaxWaiters bounds the callers that wait in this process, for one key and
// in all. The defaults are 10,000 and 100,000. The rest get [ErrOverloaded].
func WithMaxWaiters(perKey, total int) Option {
	return func(c *config) { c.keyWaiters, c.totalWaiters = perKey, total }
}

// WithLoadShedding says whether a key that is overloaded refuses, with [ErrOverloaded], the
// callers who would not be served in time. It does by default. A key is overloaded while its
// queue moves, newcomers arrive faster still, and waiters keep giving up near the front.
// That is never so of a burst, or of a queue behind one long holder.
//
// Without it, sustained overload serves only callers who are about to give up.
func WithLoadShedding(on bool) Option {
	return func(c *config) { c.shedding = on }
}

// WithStoreTimeout sets how long the store has to answer before it counts as
// unavailable: 2.5 s by default. That covers two tries, of which the first
// gets two fifths.
func WithStoreTimeout(d time.Duration) Option {
	return func(c *config) { c.storeTimeout = d }
}

// WithRecords keeps the records of [Locker.Once] in b, apart from the locks.
// It is for a lock store that keeps no records, such as etcd or ZooKeeper.
func WithRecords(b Backend) Option {
	return func(c *config) { c.recordBackend = b }
}

// WithResultCache bounds the memory that keeps finished [Locker.Once] results for
// replay with no round trip: 64 MiB by default. Zero turns the cache off.
func WithResultCache(bytes int64) Option {
	return func(c *config) { c.resultBytes = bytes }
}

// A KeyDisplay says how telemetry shows keys. See [WithTelemetryKeys].
type KeyDisplay int

const (
	// KeysPlain shows a key as it is, escaped as in Go source if it isn't UTF-8.
	KeysPlain KeyDisplay = iota
	// KeysHashed shows the first 16 hex digits of a key's SHA-256. Whoever can
	// guess a key can still recognise it.
	KeysHashed
	// KeysOmitted shows no keys.
	KeysOmitted
)

// WithTelemetryKeys sets how spans, logs and snapshots show lock keys. The
// default is [KeysPlain]. The keys of [Locker.Once] are never shown plain.
func WithTelemetryKeys(display KeyDisplay) Option {
	return func(c *config) { c.keyDisplay = display }
}

// WithTracerProvider replaces OpenTelemetry's global tracer provider.
func WithTracerProvider(p trace.TracerProvider) Option {
	return func(c *config) { c.tracers = p }
}

// WithMeterProvider replaces OpenTelemetry's global meter provider.
func WithMeterProvider(p metric.MeterProvider) Option {
	return func(c *config) { c.meters = p }
}

// WithLogger replaces [slog.Default].
func WithLogger(l *slog.Logger) Option {
	return func(c *config) { c.logger = l }
}

func newConfig(namespace string, opts []Option) (config, error) {
	c := config{
		namespace:    namespace,
		lease:        10 * time.Second,
		handoffs:     keylock.MaxHandoffs,
		handoffTime:  10 * time.Millisecond,
		poolSize:     10_000,
		poolIdle:     5 * time.Minute,
		keyWaiters:   10_000,
		totalWaiters: 100_000,
		shedding:     true,
		storeTimeout: 2500 * time.Millisecond,
		resultBytes:  64 << 20,
	}
	for _, opt := range opts {
		if opt != nil {
			opt(&c)
		}
	}
	c.logger = cmp.Or(c.logger, slog.Default())
	if c.instance == "" {
		c.instance = defaultInstance()
	}
	return c, c.check()
}

func (c *config) check() error {
	switch {
	case c.namespace == "" || len(c.namespace) > maxNamespaceLen:
		return fmt.Errorf("tierlock: the namespace %.32q has %d bytes, and must have 1 to %d", c.namespace, len(c.namespace), maxNamespaceLen)
	case len(c.instance) > MaxInstanceLen:
		return fmt.Errorf("tierlock: WithInstance(%.32q...): the name has %d bytes, and the limit is %d", c.instance, len(c.instance), MaxInstanceLen)
	case c.lease < minLease || c.lease > maxLease:
		return fmt.Errorf("tierlock: WithLease(%v): the lease must be from %v to %v", c.lease, minLease, maxLease)
	case c.handoffs < 0 || c.handoffs > keylock.MaxHandoffs || c.handoffTime < 0:
		return fmt.Errorf("tierlock: WithHandoff(%d, %v): the count must be from 0 to %d, and the time at least 0", c.handoffs, c.handoffTime, keylock.MaxHandoffs)
	case c.poolSize < 1 || c.poolIdle <= 0:
		return fmt.Errorf("tierlock: WithPool(%d, %v): the size must be at least 1, and the time above 0", c.poolSize, c.poolIdle)
	case c.keyWaiters < 1 || c.totalWaiters < 1:
		return fmt.Errorf("tierlock: WithMaxWaiters(%d, %d): both limits must be at least 1", c.keyWaiters, c.totalWaiters)
	case c.storeTimeout < time.Millisecond || c.storeTimeout > time.Hour:
		return fmt.Errorf("tierlock: WithStoreTimeout(%v): the time must be from 1ms to 1h", c.storeTimeout)
	case c.resultBytes < 0:
		return fmt.Errorf("tierlock: WithResultCache(%d): the size must be at least 0", c.resultBytes)
	case c.keyDisplay < KeysPlain || c.keyDisplay > KeysOmitted:
		return fmt.Errorf("tierlock: WithTelemetryKeys(%d): use KeysPlain, KeysHashed or KeysOmitted", c.keyDisplay)
	}
	return nil
}
