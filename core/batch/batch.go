// Package batch runs everybody who is waiting for a key in one section.
//
// A lock runs sections one at a time, so a hot row sells at one purchase for each
// commit, however fast the lock is. A batch makes one read, one write and one
// commit for all the buyers who are waiting.
//
// # What is promised
//
// A batch holds the same lock as [core.Locker.Do], so it takes turns with plain
// locks and with other processes' batches. Its inputs are in order of arrival.
// There is no timer: a batch is whoever is waiting when the key is granted, so a
// lone caller waits for nobody. Nobody gets an answer before the function that
// made it has returned.
//
// # What is not
//
// A batch goes on when one of its callers leaves. So after
// [core.ErrOutcomeUnknown], as after [core.ErrLost], the caller's input may or may
// not have taken effect. A batch has the callers of one [Batcher] in one process.
package batch

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/internal/hooks"
)

// A Batcher gathers the inputs for each key, and hands them to one function. It is
// safe for concurrent use, and needs no closing: it has no goroutine while nobody
// is calling it.
type Batcher[In, Out any] struct {
	config
	locker  *core.Locker
	hooks   hooks.Batches
	run     func(ctx context.Context, key string, in []In) ([]Out, error)
	invalid error // what is wrong with the arguments of New

	// mu also guards every queue, batch and call. No hook is called under it.
	mu     sync.Mutex
	queues map[string]*queue[In, Out] // nil when empty, which frees it after a burst
}

// New returns a Batcher that calls run with the key held.
//
// run returns one answer for each input: out[i] answers in[i]. An answer such as
// "sold out" is an Out, not an error. An error goes to every caller in the batch,
// unless it is marked with [Split].
//
// The context of run has the guard, for [core.GuardFrom] and re-entry, and no
// caller's values or deadline. It ends when the lease is lost, or when every
// caller has gone.
//
// If l or run is nil or an option is out of range, every call of Do says so.
func New[In, Out any](l *core.Locker, run func(ctx context.Context, key string, in []In) ([]Out, error), opts ...Option) *Batcher[In, Out] {
	b := &Batcher[In, Out]{config: config{maxSize: 4096}, locker: l, run: run}
	for _, opt := range opts {
		if opt != nil {
			opt(&b.config)
		}
	}
	switch {
	case l == nil:
		b.invalid = errors.New("tierlock: batch.New got a nil Locker; make one with core.New")
	case run == nil:
		b.invalid = errors.New("tierlock: batch.New got a nil function; give it the one that runs a batch")
	case b.maxSize < 1:
		b.invalid = fmt.Errorf("tierlock: batch.MaxSize(%d): the size must be at least 1", b.maxSize)
	default:
		b.hooks = hooks.Of(l)
	}
	return b
}

// Do adds in to the key's next batch, and returns its answer.
//
// Until that batch starts, Do waits and fails as [core.Locker.Lock] does: it waits
// until ctx ends, or for 30 s if ctx has no deadline, and it counts against
// [core.WithMaxWaiters] and is subject to [core.WithLoadShedding]. After such an
// error, run has not seen the input.
//
// Do returns [core.ErrOutcomeUnknown] if ctx ends while the batch runs, or if run
// panics or returns the wrong number of answers. If the lease was lost, it returns
// what run did, with the error joined with [core.ErrLost].
//
// If ctx holds the key already, in runs at once as a batch of one.
func (b *Batcher[In, Out]) Do(ctx context.Context, key string, in In) (out Out, err error) {
	if b.invalid != nil {
		return out, b.invalid
	}
	c := &call[In, Out]{in: in, done: make(chan struct{})}
	c.Caller = hooks.Caller{Context: ctx, Key: key, Name: b.name, Reenters: b.locker.Holds(ctx, key)}
	if err = b.hooks.Admit(&c.Caller); err == nil {
		b.enqueue(c)
		out, err = b.wait(c)
	}
	b.hooks.Finish(&c.Caller, err)
	if c.withdraws != nil {
		c.withdraws.withdraw()
	}
	return out, err
}

// An Option changes a default of [New].
type Option func(*config)

type config struct {
	maxSize int
	name    string
}

// MaxSize bounds the inputs in one batch: 4,096 by default, and at least 1. The
// other callers keep their order, and wait for the next batch.
func MaxSize(n int) Option {
	return func(c *config) { c.maxSize = n }
}

// Named is [core.Named] for batches.
func Named(name string) Option {
	return func(c *config) { c.name = name }
}
