// Package telemetry turns plain event values into spans, metrics, log lines and a
// list of recent waits. It decides nothing, and calls nothing of tierlock's.
//
// A time here is a Duration since [Config.Origin].
package telemetry

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"log/slog"
	"reflect"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/tierlock/tierlock/core/internal/errs"
	"github.com/tierlock/tierlock/core/internal/quietlog"
)

const (
	attrNamespace  = attribute.Key("tierlock.namespace")
	attrInstance   = attribute.Key("tierlock.instance")
	attrKey        = attribute.Key("tierlock.key")
	attrKeyCount   = attribute.Key("tierlock.key_count")
	attrName       = attribute.Key("tierlock.name")
	attrMode       = attribute.Key("tierlock.mode")
	attrLimit      = attribute.Key("tierlock.limit")
	attrQueueDepth = attribute.Key("tierlock.queue_depth")
	attrToken      = attribute.Key("tierlock.token")
	attrDegraded   = attribute.Key("tierlock.degraded")
	attrTier       = attribute.Key("tierlock.tier")
	attrOperation  = attribute.Key("tierlock.operation")
	attrOutcome    = attribute.Key("tierlock.outcome")
	attrReason     = attribute.Key("tierlock.reason")
	attrLink       = attribute.Key("tierlock.link")
	attrBatchSize  = attribute.Key("tierlock.batch_size")
	attrHit        = attribute.Key("tierlock.hit")
	attrErrorType  = attribute.Key("error.type")
)

// A Config describes an [Observer].
type Config struct {
	Namespace string
	Instance  string
	Origin    time.Time
	Keys      KeyDisplay
	Logger    *slog.Logger
	Tracers   trace.TracerProvider // nil for the global one
	Meters    metric.MeterProvider // nil for the global one

	// Hidden returns the context that a framework keeps behind ctx, or nil.
	Hidden func(ctx context.Context) context.Context
	// Levels counts the callers who hold and who wait, when metrics are collected.
	Levels func() (held, waiters int64)
}

// An Observer is the telemetry of one Locker. It is safe for concurrent use.
type Observer struct {
	config   Config
	instance attribute.KeyValue
	tracing  tracing
	metrics  metrics
	recent   recentWaits
	limiter  quietlog.Limiter
}

// New returns an Observer, which must be closed.
func New(config Config) (*Observer, error) {
	o := &Observer{config: config, instance: attrInstance.String(Escape(config.Instance))}
	o.tracing.init(config.Tracers)
	return o, o.metrics.init(&o.config)
}

// Close stops the collection of levels.
func (o *Observer) Close() error { return o.metrics.stop() }

// Log writes a line unless that would flood the log.
func (o *Observer) Log(level slog.Level, message string, attrs ...slog.Attr) {
	o.limiter.Log(o.config.Logger, level, message, append(attrs, slog.String("namespace", o.config.Namespace))...)
}

// ShowKey returns a lock's key as telemetry may have it, which is empty if it may not.
func (o *Observer) ShowKey(key string) string { return o.config.Keys.show(key) }

// KeyAttr is ShowKey for a log line.
func (o *Observer) KeyAttr(key string) slog.Attr { return slog.String("key", o.ShowKey(key)) }

// wallTime converts a time to the wall clock as that reads now.
func (o *Observer) wallTime(t time.Duration) time.Time {
	now := time.Now()
	return now.Add(t - now.Sub(o.config.Origin))
}

// A KeyDisplay has the values of core.KeyDisplay.
type KeyDisplay int

// From showing most to showing least.
const (
	KeysPlain KeyDisplay = iota
	KeysHashed
	KeysOmitted
)

func (d KeyDisplay) show(key string) string {
	switch d {
	case KeysHashed:
		sum := sha256.Sum256([]byte(key))
		return hex.EncodeToString(sum[:8])
	case KeysOmitted:
		return ""
	}
	return Escape(key)
}

// Escape returns text as it is if it is UTF-8, and otherwise escaped as in Go source.
func Escape(text string) string {
	if utf8.ValidString(text) {
		return text
	}
	quoted := strconv.Quote(text)
	return quoted[1 : len(quoted)-1]
}

// Label makes any text short and valid UTF-8, without which an exporter may drop a
// whole batch.
func Label(text string) string {
	const maxLen = 256
	return strings.ToValidUTF8(text[:min(len(text), maxLen)], "\uFFFD")
}

// errorTypes are in order of precedence.
var errorTypes = []struct {
	err  error
	name string
}{
	{errs.ErrUnavailable, "unavailable"},
	{errs.ErrBusy, "busy"},
	{context.DeadlineExceeded, "timeout"},
	{context.Canceled, "canceled"},
	{errs.ErrOverloaded, "overloaded"},
	{errs.ErrLost, "lost"},
	{errs.ErrClosed, "closed"},
	{errs.ErrInvalidKey, "invalid_key"},
	{errs.ErrUpgrade, "upgrade"},
	{errs.ErrMismatch, "mismatch"},
	{errs.ErrOutcomeUnknown, "outcome_unknown"},
	{errors.ErrUnsupported, "unsupported"},
}

// errorType names err in spans, metrics and snapshots.
func errorType(err error) string {
	if err == nil {
		return ""
	}
	for _, t := range errorTypes {
		if errors.Is(err, t.err) {
			return t.name
		}
	}
	return "_OTHER"
}

// isGlobalDefault reports whether a provider is the one that OpenTelemetry hands out
// until the program sets its own, and which then passes everything on to that.
func isGlobalDefault(provider reflect.Type) bool {
	return provider.Kind() == reflect.Pointer && provider.Elem().PkgPath() == "go.opentelemetry.io/otel/internal/global"
}
