package core_test

import (
	"context"
	"slices"
	"time"

	"github.com/tierlock/tierlock/core"
)

// A model is what one Locker should do, as plainly as it can be said: a list of
// holders and a list of waiters for each key, with no store and no goroutines.
type model struct {
	gates      map[string]*modelGate
	maxWaiters int
	writes     map[string]int // exclusive grants so far
}

type modelGate struct{ holders, waiters []*modelHold }

// A modelHold is one call's claim on one key.
type modelHold struct {
	call   *modelCall
	key    string
	outer  *modelHold // that it re-entered
	at     *modelGate
	inside modelGate
	ended  bool // it stays a holder until nobody is inside
}

// A modelCall waits until it has every key or an error.
type modelCall struct {
	keys        []string // sorted
	shared, try bool
	enclosing   *modelCall
	deadline    time.Time

	holds    []*modelHold
	waitsAt  *modelHold
	err      error
	unlocked bool
}

func (c *modelCall) holding() bool { return c.waitsAt == nil && c.err == nil && !c.unlocked }

func (g *modelGate) admits(h *modelHold) bool {
	return len(g.holders) == 0 || h.call.shared && g.holders[0].call.shared
}

func (m *model) root(key string) *modelGate {
	if m.gates[key] == nil {
		m.gates[key] = new(modelGate)
	}
	return m.gates[key]
}

// next takes c to the next key that it lacks.
func (m *model) next(c *modelCall) {
	if len(c.holds) == len(c.keys) {
		return
	}
	h := &modelHold{call: c, key: c.keys[len(c.holds)]}
	h.at = m.root(h.key)
	for e := c.enclosing; e != nil && h.outer == nil; e = e.enclosing {
		if i := slices.Index(e.keys, h.key); i >= 0 && !e.unlocked {
			h.outer, h.at = e.holds[i], &e.holds[i].inside
		}
	}
	switch {
	case h.outer != nil && h.outer.call.shared && !c.shared:
		m.fail(c, core.ErrUpgrade)
	case len(h.at.waiters) == 0 && h.at.admits(h):
		m.grant(h)
	case c.try:
		m.fail(c, core.ErrBusy)
	case len(h.at.waiters) == m.maxWaiters:
		m.fail(c, core.ErrOverloaded)
	default:
		c.waitsAt, h.at.waiters = h, append(h.at.waiters, h)
	}
}

func (m *model) grant(h *modelHold) {
	c := h.call
	h.at.holders, c.holds, c.waitsAt = append(h.at.holders, h), append(c.holds, h), nil
	if !c.shared {
		m.writes[h.key]++
	}
	m.next(c)
}

func (m *model) serve(g *modelGate) {
	for len(g.waiters) > 0 && g.admits(g.waiters[0]) {
		h := g.waiters[0]
		g.waiters = g.waiters[1:]
		m.grant(h)
	}
}

func (m *model) fail(c *modelCall, err error) {
	c.err = err
	if h := c.waitsAt; h != nil {
		c.waitsAt, h.at.waiters = nil, without(h.at.waiters, h)
		m.serve(h.at)
	}
	m.unlock(c)
}

func (m *model) cancel(c *modelCall) {
	if c.waitsAt != nil {
		m.fail(c, context.Canceled)
	}
}

func (m *model) unlock(c *modelCall) {
	c.unlocked = true
	for _, h := range c.holds {
		h.ended = true
		m.leave(h)
	}
}

func (m *model) leave(h *modelHold) {
	if h != nil && h.ended && len(h.inside.holders) == 0 {
		h.at.holders = without(h.at.holders, h)
		m.serve(h.at)
		m.leave(h.outer)
	}
}

// expire fails the waits that have run out, earliest first.
func (m *model) expire(calls []*modelCall, now time.Time) {
	for _, c := range slices.SortedFunc(slices.Values(calls), func(a, b *modelCall) int { return a.deadline.Compare(b.deadline) }) {
		if c.waitsAt != nil && !c.deadline.After(now) {
			m.fail(c, core.ErrTimeout)
		}
	}
}

func (m *model) written(key string) bool {
	holders := m.root(key).holders
	return len(holders) > 0 && !holders[0].call.shared
}

func without[T comparable](list []T, item T) []T {
	return slices.DeleteFunc(slices.Clone(list), func(other T) bool { return other == item })
}
