package batch

import (
	"fmt"
	"time"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/internal/hooks"
)

type state uint8

const (
	waiting  state = iota // in its key's queue
	leftOut               // its wait ended before a batch took it
	running               // in a batch, with no answer yet
	gone                  // it left while its batch was running
	decided               // it has an answer, and its batch still holds the key
	answered              // its answer is final
)

// A call is one caller's input, on its way to an answer.
type call[In, Out any] struct {
	hooks.Caller
	in   In
	done chan struct{} // closed when it is answered or its default wait runs out

	state     state
	expires   time.Time // the end of its default wait, unless its context has a deadline
	queue     *queue[In, Out]
	batch     *batch[In, Out] // that took it
	withdraws *batch[In, Out] // that waits for the key, if this was its last caller to leave
	out       Out
	err       error
}

// An unknownOutcome matches [core.ErrOutcomeUnknown] and nothing else. If it also
// matched the context's error, it could be taken for a wait that ran out.
type unknownOutcome struct{ why string }

func (e *unknownOutcome) Error() string { return "tierlock: outcome is unknown: " + e.why }
func (e *unknownOutcome) Unwrap() error { return core.ErrOutcomeUnknown }

// wait returns c's answer, or leaves when c's wait is over.
func (b *Batcher[In, Out]) wait(c *call[In, Out]) (out Out, err error) {
	var last state
	select {
	case <-c.done:
		last = c.state
	case <-c.Context.Done():
		// The batch may have won the race to the mutex, and have taken or answered c.
		if last, out, err = b.leave(c); last == decided {
			return out, err
		}
	}
	switch last {
	case leftOut:
		return out, b.hooks.WaitError(&c.Caller)
	case gone:
		return out, &unknownOutcome{fmt.Sprintf("the caller's context ended while its batch was running (%v)", c.Context.Err())}
	}
	return c.out, c.err
}

// leave takes out a caller whose context has ended, and returns its last state.
// If that is decided, it also returns the answer so far.
func (b *Batcher[In, Out]) leave(c *call[In, Out]) (last state, out Out, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch c.state {
	case waiting:
		b.leaveOutLocked(c)
		c.queue.compactLocked()
	case running:
		c.state = gone
		c.batch.leaveLocked()
	case decided:
		out, err = c.out, joinLost(c.err, c.batch.lost())
		c.batch.leaveLocked()
	}
	return c.state, out, err
}
