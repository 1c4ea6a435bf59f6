package retry

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

const (
	// Calls to one shard may together be sending windowUnits of windowUnit bytes, or
	// one call any amount. A call of less than a unit is not counted, and never waits.
	windowUnit  = 32 << 10
	windowUnits = 64

	// An answered call that carried minPayload bytes may have held up later ones.
	minPayload = 1 << 10
	// maxWait is the most that a try is prolonged, as a multiple of its time limit.
	maxWait = 64
)

// A Transfer is one try at a call that carries data. It returns how many bytes came back.
type Transfer func(context.Context) (received int, err error)

// traffic is the transfers to one shard.
//
// A burst of them can take far longer than the time limit, on a store that is working
// as fast as its link allows. So a transfer's time runs from the latest answer to one
// that was ahead of it. Later ones don't count, or a transfer that is stuck on a dead
// connection would never be tried again.
type traffic struct {
	// A transfer holds turn while it fills its units of window, so they enter in order.
	turn, window chan struct{}

	mu      sync.Mutex
	active  int
	answers []answered // of payloads; both times rise from each to the next
}

type answered struct{ began, at time.Time }

// Transfer makes a try that sends size bytes about key. ctx is the try's, from [Client.Do]
// or [Client.Enqueue]. The time that it spends behind other transfers is not held against it.
func (c *Client) Transfer(ctx context.Context, key string, size int, transfer Transfer) error {
	t, began := &c.shardOf(key).traffic, time.Now()
	behindOthers, payload := t.begin(), false
	defer func() { t.end(began, payload, c.Timeout) }()

	if deadline, _ := ctx.Deadline(); behindOthers && ctx.Err() == nil {
		var stop func()
		ctx, stop = t.prolong(c.Shutdown, began, deadline.Sub(began))
		defer stop()
	}
	units, err := t.enter(ctx, min(size/windowUnit, windowUnits))
	defer t.leave(units)
	if err != nil {
		return err
	}
	received, err := transfer(ctx)
	payload = reached(err) && size+received >= minPayload
	return err
}

func (t *traffic) begin() (behindOthers bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.turn == nil {
		t.turn, t.window = make(chan struct{}, 1), make(chan struct{}, windowUnits)
	}
	t.active++
	return t.active > 1
}

// end notes the answer to a payload, and remembers it for as long as keep.
func (t *traffic) end(began time.Time, payload bool, keep time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.active--; t.active == 0 {
		t.answers = nil
	} else if payload {
		now := time.Now()
		t.answers = append(t.answers[:t.countBeforeLocked(began)], answered{began, now})
		for now.Sub(t.answers[0].at) > keep {
			t.answers = t.answers[1:]
		}
	}
}

// countBeforeLocked counts the answers to transfers that began before the given time.
func (t *traffic) countBeforeLocked(began time.Time) int {
	n, _ := slices.BinarySearchFunc(t.answers, began, func(a answered, began time.Time) int { return a.began.Compare(began) })
	return n
}

// enter waits for so many units of the window, and returns how many it has taken.
func (t *traffic) enter(ctx context.Context, units int) (taken int, err error) {
	if units == 0 {
		return 0, nil
	}
	select {
	case t.turn <- struct{}{}:
		defer func() { <-t.turn }()
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	for ; taken < units; taken++ {
		select {
		case t.window <- struct{}{}:
		case <-ctx.Done():
			return taken, ctx.Err()
		}
	}
	return taken, nil
}

func (t *traffic) leave(units int) {
	for range units {
		<-t.window
	}
}

// prolong returns a context that ends when limit has passed with no answer to a payload
// that was ahead of one which began then. A store does not keep strictly to their order,
// so those that began a little later count as ahead too.
func (t *traffic) prolong(parent context.Context, began time.Time, limit time.Duration) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(parent)
	deadline := began.Add(maxWait * limit)

	t.mu.Lock() // keeps the timer's function waiting until timer is set
	defer t.mu.Unlock()
	var timer *time.Timer
	timer = time.AfterFunc(limit, func() {
		t.mu.Lock()
		var left time.Duration
		if n := t.countBeforeLocked(began.Add(limit / 4)); n > 0 && ctx.Err() == nil {
			left = min(limit-time.Since(t.answers[n-1].at), time.Until(deadline))
		}
		t.mu.Unlock()
		if left > 0 {
			timer.Reset(left)
		} else {
			cancel(context.DeadlineExceeded)
		}
	})
	return &prolongedContext{ctx, deadline}, func() {
		cancel(nil)
		timer.Stop()
	}
}

// A prolongedContext times out at its deadline at the latest.
type prolongedContext struct {
	context.Context
	deadline time.Time
}

func (c *prolongedContext) Deadline() (time.Time, bool) { return c.deadline, true }

func (c *prolongedContext) Err() error {
	err := c.Context.Err()
	if err != nil && errors.Is(context.Cause(c.Context), context.DeadlineExceeded) {
		return context.DeadlineExceeded
	}
	return err
}
