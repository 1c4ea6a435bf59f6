// Package hooks is what package batch needs from a Locker beyond its exported
// API. Package core implements it.
package hooks

import (
	"context"
	"log/slog"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/tierlock/tierlock/core/internal/lease"
)

const (
	// DefaultWait bounds a wait that neither an option nor a deadline does.
	DefaultWait = 30 * time.Second

	// WithdrawalWait is how long the last caller to leave waits for its batch to
	// give up its place in the store's queue.
	WithdrawalWait = lease.WithdrawalWait
)

// Batches counts the callers of batches as waiters, and locks on their behalf.
type Batches interface {
	// Admit counts c as a waiter, or returns the error that Lock would give at
	// once. Either way Finish must follow. A caller that is admitted and not
	// counted must have a batch of its own.
	Admit(c *Caller) error

	// WaitError returns the error that Lock would give now that c's context has
	// ended, or its DefaultWait has run out.
	WaitError(c *Caller) error

	// Finish ends c's call, whose result was err.
	Finish(c *Caller, err error)

	// Do is Locker.Do for a batch, which waits until ctx ends and is not itself
	// counted as a waiter. Once it has the key it calls take, and then run unless
	// take returned nobody. take must copy the Start to each caller that it returns.
	Do(ctx context.Context, key, name string, take func(Start, Sweep) []*Caller, run func(context.Context) error) error

	// LogFault logs a fault of a batch's function, at a limited rate.
	LogFault(message, key, name string, attrs ...slog.Attr)
}

// A Sweep is nil unless the key is overloaded. Then take must first show it every waiting
// caller in order, and refuse those for whom it returns an error. It takes no mutex of core's
// table, and so may be called under the Batcher's.
type Sweep func(*Caller) error

// A Caller is one call of Batcher.Do.
type Caller struct {
	Context   context.Context
	Key, Name string
	Reenters  bool // it holds the key already, so no limit or outage keeps it out
	Start     Start

	// Admit sets these.
	Arrived time.Duration // on the Locker's clock
	Span    trace.Span    // nil while tracing is off
	Counted bool          // unless it re-enters, or the limit on waiters is reached and its key may be free
}

// A Start describes the moment at which a batch got its key.
type Start struct {
	Started bool
	Blocked bool          // somebody was in the batch's way
	At      time.Duration // on the Locker's clock
	Span    trace.Span    // the batch's, or nil while tracing is off
}

// An Export is embedded in a Locker, so that [Of] finds the hooks without their
// becoming part of the Locker's exported API.
type Export struct{ batches Batches }

// NewExport returns an Export of b.
func NewExport(b Batches) Export { return Export{b} }

func (e *Export) hooks() Batches { return e.batches }

// Of returns the hooks of a *core.Locker.
func Of(locker interface{ hooks() Batches }) Batches { return locker.hooks() }
