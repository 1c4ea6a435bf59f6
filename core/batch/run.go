package batch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/internal/hooks"
)

// A batch is one holding of a key. It has a goroutine of its own, so that any of
// its callers can leave.
type batch[In, Out any] struct {
	cancel context.CancelFunc
	ended  chan struct{}

	// These are set when it has the key.
	calls   []*call[In, Out]
	present int // callers who have not left
	guard   *core.Guard
}

// startBatch has a new batch wait for the key on behalf of q.
func (b *Batcher[In, Out]) startBatch(ctx context.Context, q *queue[In, Out]) *batch[In, Out] {
	t := &batch[In, Out]{ended: make(chan struct{})}
	ctx, t.cancel = context.WithCancel(ctx)
	go func() {
		growStack()
		defer close(t.ended)
		defer t.cancel()
		var err error
		defer func() { b.answer(q, t, err) }() // even after runtime.Goexit in run
		err = b.hooks.Do(ctx, q.key, b.name,
			func(start hooks.Start, sweep hooks.Sweep) []*hooks.Caller { return b.fill(q, t, start, sweep) },
			func(ctx context.Context) error { return b.runAll(ctx, q.key, t) })
	}()
	return t
}

// growStack gives a new goroutine at once the stack that calls to a store and to a
// database need. Otherwise the stack doubles several times, deep in those calls, and
// copying it adds a twentieth to a lone caller's time.
//
//go:noinline
func growStack() {
	var frame [12 << 10]byte
	runtime.KeepAlive(&frame)
}

// fill moves callers from q to t, which now has the key. If some are left over,
// the next batch queues for the key at once, and can have it by hand-off.
func (b *Batcher[In, Out]) fill(q *queue[In, Out], t *batch[In, Out], start hooks.Start, sweep hooks.Sweep) []*hooks.Caller {
	b.mu.Lock()
	defer b.mu.Unlock()
	if sweep != nil {
		b.sweepLocked(q, sweep)
	}
	t.calls = b.takeLocked(q, b.maxSize)
	t.present = len(t.calls)
	if q.next = nil; q.waiting > 0 {
		q.next = b.startBatch(context.Background(), q)
	}
	callers := make([]*hooks.Caller, len(t.calls))
	for i, c := range t.calls {
		c.state, c.batch, c.Start = running, t, start
		callers[i] = &c.Caller
	}
	return callers
}

// runAll gives each of t's calls an answer. It returns an error that any of them got.
func (b *Batcher[In, Out]) runAll(ctx context.Context, key string, t *batch[In, Out]) error {
	t.guard, _ = core.GuardFrom(ctx) // callers read it only once they are decided
	return b.runPart(ctx, key, t.calls, nil)
}

// runPart runs these calls together. If they are half of a part that was split,
// split is that part's error.
func (b *Batcher[In, Out]) runPart(ctx context.Context, key string, calls []*call[In, Out], split error) error {
	if split != nil && ctx.Err() != nil { // the key may be somebody else's by now
		return b.decide(calls, nil, split)
	}
	calls, in := b.inputs(calls)
	if len(calls) == 0 {
		return nil
	}
	out, splits, err := b.runOnce(ctx, key, in)
	if !splits {
		return b.decide(calls, out, err)
	}
	if err = (&splitMark{error: err, spent: true}); len(calls) == 1 {
		return b.decide(calls, nil, err)
	}
	half := len(calls) / 2
	return cmp.Or(b.runPart(ctx, key, calls[:half], err), b.runPart(ctx, key, calls[half:], err))
}

// inputs returns the calls whose callers are still there, and their inputs. The
// slice of inputs is new, so run may keep or change it.
func (b *Batcher[In, Out]) inputs(calls []*call[In, Out]) ([]*call[In, Out], []In) {
	present, in := make([]*call[In, Out], 0, len(calls)), make([]In, 0, len(calls))
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, c := range calls {
		if c.state == running {
			present, in = append(present, c), append(in, c.in)
		}
	}
	return present, in
}

var errAborted = &unknownOutcome{"the batch's function panicked"}

// runOnce calls the user's function, and turns its faults into an unknown outcome.
// It reports whether the error is marked with [Split].
func (b *Batcher[In, Out]) runOnce(ctx context.Context, key string, in []In) (out []Out, splits bool, err error) {
	returned := false
	defer func() {
		if !returned {
			out, err = nil, errAborted
			b.hooks.LogFault("tierlock: a batch's function panicked, so its callers get ErrOutcomeUnknown", key, b.name,
				slog.String("panic", fmt.Sprint(recover())), slog.String("stack", string(debug.Stack())))
		}
	}()
	out, err = b.run(ctx, key, in)
	splits = isSplit(err) // this runs the error's methods, which panic if it is a nil pointer
	if returned = true; err == nil && len(out) != len(in) {
		b.hooks.LogFault("tierlock: a batch's function must return one answer for each input, so its callers get ErrOutcomeUnknown", key, b.name,
			slog.Int("inputs", len(in)), slog.Int("answers", len(out)))
		err = &unknownOutcome{fmt.Sprintf("the batch's function returned %d answers for %d inputs", len(out), len(in))}
	}
	return out, splits, err
}

// decide gives each call its answer, or else err, which it returns.
func (b *Batcher[In, Out]) decide(calls []*call[In, Out], out []Out, err error) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	for i, c := range calls {
		if c.state != running {
			continue
		}
		if c.state, c.err = decided, err; err == nil {
			c.out = out[i]
		}
	}
	return err
}

// answer wakes t's callers. It comes after the unlock, which can be what shows that
// the lease was lost. That also frees the key before the first callers are back, so
// they don't spend the process's turn on a small batch while others have full ones.
func (b *Batcher[In, Out]) answer(q *queue[In, Out], t *batch[In, Out], refusal error) {
	b.mu.Lock()
	if q.next == t { // it never got the key
		t.calls = b.takeLocked(q, math.MaxInt)
		for _, c := range t.calls {
			c.state, c.err = decided, refusal
		}
	}
	lost := t.lost()
	for _, c := range t.calls {
		if c.state == running {
			c.state, c.err = decided, errAborted
		}
		if c.state == decided {
			c.state, c.err = answered, joinLost(c.err, lost)
		}
	}
	b.mu.Unlock()
	for _, c := range t.calls {
		close(c.done)
	}
}

// lost reports whether t had the key, and its lease lapsed.
func (t *batch[In, Out]) lost() bool {
	if t.guard == nil {
		return false
	}
	select {
	case <-t.guard.Lost():
		return true
	default:
		return false
	}
}

func joinLost(err error, lost bool) error {
	if lost && !errors.Is(err, core.ErrLost) {
		return errors.Join(err, core.ErrLost)
	}
	return err
}

// leaveLocked ends t's context when its last caller has gone.
func (t *batch[In, Out]) leaveLocked() {
	if t.present--; t.present == 0 {
		t.cancel()
	}
}

// withdraw ends the wait of a batch that has no callers left.
func (t *batch[In, Out]) withdraw() {
	t.cancel()
	timer := time.NewTimer(hooks.WithdrawalWait)
	defer timer.Stop()
	select {
	case <-t.ended:
	case <-timer.C:
	}
}
