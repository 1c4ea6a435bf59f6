package core

import (
	"context"
	"errors"
	"time"

	"github.com/tierlock/tierlock/core/internal/patience"
)

// keyOutage is how long a key counts as unavailable after a call for it failed
// while the store answered others, as when one node of a cluster is down.
const keyOutage = 250 * time.Millisecond

// A line is the state of an entry's calls to the store. There is one call at a
// time, so the store hears of a key's tickets in the order that they were made.
type line struct {
	calling     bool
	asker       *hold             // whose own goroutine is making the call, if any
	patience    patience.Patience // the asker's
	silent      bool              // no call has been answered since silentSince
	silentSince time.Duration
	askedSince  time.Duration
	remoteTrace string // of the holder in another process, as last heard
	failure     error
	failedUntil time.Duration
}

// A call releases a ticket, asks for one, or does both in one round trip.
type call struct {
	YieldRequest
	sent   time.Duration // before the try that was answered, or the first, was sent
	answer YieldResult
}

func (c *call) releases() bool { return c.Release.Ticket.ID != 0 }
func (c *call) acquires() bool { return c.Acquire.Ticket.ID != 0 }

// dispatchLocked ends the handling of an event. It starts the call that is due, or
// sets a timer for the next, or retires an entry that has no more use.
func (e *entry) dispatchLocked(now time.Duration) {
	if e.dueLocked(now) {
		e.startLocked(now)
	} else {
		e.restLocked(now)
	}
}

func (e *entry) startLocked(now time.Duration) {
	c := new(call)
	e.planCallLocked(c, now)
	e.locker.tasks.Go(func() {
		e.shard.mu.Lock()
		defer e.shard.mu.Unlock()
		now, _ := e.callLocked(nil, c) // whoever waits has been told of an error
		for e.dueLocked(now) {
			now, _ = e.callNextLocked(nil, now)
		}
		e.restLocked(now)
	})
}

// dueLocked reports whether a call should start now. In an outage, releases that
// nobody waits for are put off until the store is back.
func (e *entry) dueLocked(now time.Duration) bool {
	if e.calling {
		return false
	}
	for len(e.drops) > 0 && e.drops[0].answer == nil && e.outageLocked(now) != nil {
		e.releasedLocked(ErrUnavailable, now)
	}
	return len(e.drops) > 0 || e.asked.id != 0 && e.asked.due <= now
}

func (e *entry) restLocked(now time.Duration) {
	switch {
	case e.calling:
	case e.asked.id != 0 && e.poll != nil:
		e.poll.Reset(e.asked.due - now)
	case e.asked.id != 0:
		e.poll = time.AfterFunc(e.asked.due-now, e.askAgain)
	case e.root.holders.len == 0 && e.root.queue.len == 0 && e.watchers == 0 && e.parked == 0:
		e.retireLocked()
	}
}

func (e *entry) askAgain() {
	e.shard.mu.Lock()
	defer e.shard.mu.Unlock()
	if e.asked.id != 0 {
		e.proceedLocked(e.locker.now())
	}
}

// planCallLocked takes the line for the call that is due, and puts that in c.
func (e *entry) planCallLocked(c *call, now time.Duration) {
	e.calling, c.sent = true, now
	if !e.silent {
		e.silent, e.silentSince = true, now
	}
	if len(e.drops) > 0 {
		c.Release = ReleaseRequest{Ticket{e.key, e.drops[0].id}, e.drops[0].trace}
		if len(e.drops) > 1 || e.locker.locks.yielder == nil {
			return
		}
	}
	if asked := &e.asked; asked.id != 0 && asked.due <= now {
		asked.sent = true
		asked.queue = asked.queue || e.root.queue.len > e.root.triers
		c.Shared = asked.shared
		c.Acquire = AcquireRequest{Ticket{e.key, asked.id}, asked.queue, e.root.queue.front.guard.callerTrace()}
	}
}

// askInlineLocked makes the first call for h's ticket in h's own goroutine. If h
// gives up meanwhile, the ticket stays with the key, and is asked for again or
// released as the remaining waiters need.
func (e *entry) askInlineLocked(ctx context.Context, h *hold, now time.Duration) time.Duration {
	if e.locker.locks.memory == nil {
		e.asker, e.patience = h, patience.Patience{Caller: ctx}
		e.armLocked(h, now)
	}
	now, _ = e.callNextLocked(&e.patience, now)
	return now
}

// callNextLocked is callLocked for the call that is due.
func (e *entry) callNextLocked(p *patience.Patience, now time.Duration) (time.Duration, error) {
	var c call
	e.planCallLocked(&c, now)
	return e.callLocked(p, &c)
}

// callLocked makes a call, letting go of the mutex meanwhile, and advances on its
// answer. It returns the time afterwards and the outcome of the call's release.
func (e *entry) callLocked(p *patience.Patience, c *call) (now time.Duration, released error) {
	l := e.locker
	e.shard.mu.Unlock()
	err := l.locks.exchange(p, c)
	e.shard.mu.Lock()
	now = l.now()
	e.calling, e.asker = false, nil
	e.silent = e.silent && err != nil

	if c.releases() {
		if released = err; c.answer.Lost {
			released = ErrLost
		}
		e.releasedLocked(released, now)
		e.asked.due = now // it may have been waiting for that very ticket
	}
	if c.acquires() && c.Acquire.Ticket.ID == e.asked.id {
		switch {
		case err == nil:
			e.answeredLocked(c.answer.Acquire, c.sent, now)
		case !errors.Is(err, errInterrupted):
			e.failLocked(err, now)
		}
	}
	e.heedLocked(now)
	e.advanceLocked(now)
	return now, released
}
