// Package retry is the policy for calling a store, which all back ends share: time
// limits, a second try and, for each of the store's shards, a circuit breaker and a
// queue of calls to repeat in the background.
package retry

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/tierlock/tierlock/core/internal/errs"
	"github.com/tierlock/tierlock/core/internal/tasks"
)

// retryPause separates the two tries of a call.
const retryPause = 10 * time.Millisecond

var errNoAnswer = errors.New("no answer")

// A Call is one try at something on the store. It returns when its context ends,
// and is safe to run twice. [errs.Answered] says which errors are final.
type Call func(context.Context) error

// reached reports whether a call's error, or nil, shows that the store is up.
func reached(err error) bool { return errs.Answered(err) || errors.Is(err, errs.ErrDeclined) }

// recovering turns a back end's panic into a failure. A caller's goroutine may be making
// the call for all who want the key, and a server would recover and leave them waiting.
func (call Call) recovering(ctx context.Context) (err error) {
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("it panicked: %v\n%s", r, debug.Stack())
		}
	}()
	return call(ctx)
}

// A Config describes a [Client].
type Config struct {
	Shutdown context.Context // its end stops every call and goroutine
	Tasks    *tasks.Group
	Timeout  time.Duration // for both tries of a call

	// Locate names the shard that has a key. It is nil if the store has only one.
	Locate func(key string) string
	// ProbeKey returns a key of the shard that nobody uses, or reports false if it has none.
	ProbeKey func(shard string) (string, bool)
	// Probe calls the store about that key, to tell whether a shard that was down is back.
	Probe func(ctx context.Context, key string) error

	// These are called with no mutex held.
	OnOutage   func(shard string, outage error)
	OnRecovery func(shard string, lasted time.Duration)
	OnProgress func() // Pending may have changed
}

// A Client calls one store. It is safe for concurrent use.
type Client struct {
	Config
	firstTry, pause, secondTry, whole, largeJob TimeLimit

	answers, failures atomic.Int64
	health            health
	shards            shards
	backlog           backlog
}

// New returns a Client that takes the store to be up.
func New(config Config) *Client {
	c := &Client{Config: config}
	first, pause := c.Timeout*2/5, min(retryPause, c.Timeout/10)
	c.firstTry.Init(c.Shutdown, first)
	c.secondTry.Init(c.Shutdown, c.Timeout-first-pause)
	c.pause.Init(c.Shutdown, pause)
	c.whole.Init(c.Shutdown, c.Timeout)
	c.largeJob.Init(c.Shutdown, min(c.Timeout, math.MaxInt64/largeJobTimeouts)*largeJobTimeouts)
	c.health.since = time.Now()
	return c
}

// Do makes a call about key in up to two tries, since a connection can die or stall while
// the store is well. Unless the store answered, the error is errs.ErrClosed after
// shutdown, and otherwise matches errs.ErrUnavailable. If it matches errs.ErrDeclined
// too, there was one try, and that was declined.
func (c *Client) Do(key string, call Call) error { return c.DoUntil(key, nil, call) }

// DoUntil is Do, but returns [ErrInterrupted] if i ends the call first. That says
// nothing about the store, so another call must follow for an outage to be noticed.
// A nil i never does.
func (c *Client) DoUntil(key string, i *Interrupt, call Call) error {
	answers := c.answers.Load()
	err := c.try(key, i, &c.firstTry, call)
	if !c.final(err) {
		_ = i.run(&c.pause, idle) // whatever cuts it short ends the second try too
		if errors.Is(err, errNoAnswer) {
			defer time.AfterFunc(c.secondTry.length/4, func() { c.check(c.shardOf(key), answers) }).Stop()
		}
		if err = c.try(key, i, &c.secondTry, call); errors.Is(err, errs.ErrDeclined) {
			return errs.Outage(errors.New(err.Error())) // the first try may have been carried out
		}
	}
	switch {
	case errors.Is(err, errs.ErrDeclined):
		return errs.Outage(err)
	case c.final(err):
		return err
	}
	outage := errs.Outage(err)
	if s := c.shardOf(key); s.lastAnswer.Load() <= answers {
		c.trip(s, outage)
	}
	return outage
}

func (c *Client) final(err error) bool {
	return reached(err) || errors.Is(err, ErrInterrupted) || errors.Is(err, errs.ErrClosed) && c.Shutdown.Err() != nil
}

func idle(ctx context.Context) error {
	<-ctx.Done()
	return nil
}

// Try makes one try at a call about key, or about several on its shard. A failure does not open the breaker.
func (c *Client) Try(key string, limit *TimeLimit, call Call) error {
	return c.try(key, nil, limit, call)
}

func (c *Client) try(key string, i *Interrupt, limit *TimeLimit, call Call) error {
	if c.Shutdown.Err() != nil {
		return errs.ErrClosed
	}
	err := i.run(limit, call)
	switch {
	case reached(err):
		c.shardOf(key).lastAnswer.Store(c.answers.Add(1))
		if !errs.Answered(err) {
			c.health.remember(err)
		}
		return err
	case errors.Is(err, ErrInterrupted):
		return err
	case c.Shutdown.Err() != nil:
		return errs.ErrClosed
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled):
		// Wrapping this would pass for the end of the caller's own context.
		err = fmt.Errorf("%w within %v: %s", errNoAnswer, limit.length, err.Error())
	}
	c.failures.Add(1)
	c.health.remember(err)
	return err
}

// Aside makes one try at a call that nothing depends on. It says nothing about the store's health.
func (c *Client) Aside(call Call) error {
	if c.Shutdown.Err() != nil {
		return errs.ErrClosed
	}
	return call.recovering(c.whole.Context())
}

// Expiry returns a channel that is closed when a Do that starts now has had all its
// time, or at shutdown.
func (c *Client) Expiry() <-chan struct{} { return c.whole.Context().Done() }

// Sleep waits for d, and reports false if shutdown came first.
func (c *Client) Sleep(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-c.Shutdown.Done():
		return false
	}
}

// A TimeLimit makes contexts that last for one length of time. Calls that start at
// about the same moment share one, because making one for each costs as much as the
// rest of a batched call.
type TimeLimit struct {
	parent context.Context
	length time.Duration
	latest atomic.Pointer[sharedContext]
}

type sharedContext struct {
	ctx    context.Context
	cancel context.CancelFunc // never called: no call knows that it is the last
	made   time.Time
}

// Init sets the length, and the context whose end cuts it short.
func (t *TimeLimit) Init(parent context.Context, length time.Duration) {
	t.parent, t.length = parent, length
}

// Context returns a context that ends after very nearly the length.
func (t *TimeLimit) Context() context.Context {
	s := t.latest.Load()
	if s == nil || time.Since(s.made) > t.length/256 {
		s = &sharedContext{made: time.Now()}
		s.ctx, s.cancel = context.WithTimeout(t.parent, t.length)
		t.latest.Store(s)
	}
	return s.ctx
}
