package core

import (
	"iter"
	"time"
)

type holdState uint8

const (
	absent   holdState = iota // not yet arrived, refused, or wholly unlocked
	waiting                   // in its gate's queue
	holding                   // among its gate's holders
	draining                  // unlocked, and among them until its nested holds end
)

// A hold is one guard's claim on one key, from arrival to unlock. The mutex of
// the key's shard guards it, except for what is fixed once it is granted.
type hold struct {
	guard      *Guard
	key        string
	entry      *entry
	outer      *hold // that it re-entered, or nil
	inner      *gate // for those that re-enter it; made on demand
	prev, next *hold

	token    int64
	arrived  time.Duration
	onLease  time.Duration // when the wait for the store began, if leased
	decided  time.Duration // when it was granted or refused
	wake     chan bool     // true when decided, false when its time is up
	timer    *time.Timer   // armed only when the deadline is near
	err      error         // why it was refused
	depth    int32         // waiters that were ahead of it
	state    holdState
	parked   bool // counted against the limits on waiters
	leased   bool // it waited for the store, and not only in this process
	degraded bool
}

// gate returns where h waits or holds.
func (h *hold) gate() *gate {
	if h.outer != nil {
		return h.outer.inner
	}
	return &h.entry.root
}

func (h *hold) deadline() time.Duration { return after(h.guard.holds[0].arrived, h.guard.wait) }

// live reports whether anyone still counts on a lease through h.
func (h *hold) live() bool {
	return !h.degraded && (h.state == holding && !h.guard.is(lost) || h.inner != nil && h.inner.live())
}

// A gate is a first-come, first-served read/write lock without the waiting. Each
// key has one at its root, and each re-entered hold has one inside it.
type gate struct {
	queue, holders  holdList
	writers, triers int // of those in the queue
	strict          int // of those in the queue, who need a lease even in an outage
}

// admits reports whether h can hold the key beside the present holders.
func (g *gate) admits(h *hold) bool {
	first := g.holders.front
	return first == nil || first.guard.shared && h.guard.shared
}

// blocks reports whether h, arriving now, would have to wait for an unlock.
func (g *gate) blocks(h *hold) bool {
	return !g.admits(h) || g.holders.len > 0 && g.writers > 0
}

func (g *gate) live() bool {
	for h := range g.holders.all() {
		if h.live() {
			return true
		}
	}
	return false
}

func (g *gate) enqueue(h *hold) {
	g.queue.push(h)
	g.tally(h, +1)
}

func (g *gate) dequeue(h *hold) {
	g.queue.remove(h)
	g.tally(h, -1)
}

func (g *gate) tally(h *hold, n int) {
	if !h.guard.shared {
		g.writers += n
	}
	if h.guard.try {
		g.triers += n
	}
	if !h.guard.local {
		g.strict += n
	}
}

// A holdList links holds through their own fields, so it allocates nothing.
type holdList struct {
	front, back *hold
	len         int
}

func (l *holdList) push(h *hold) {
	if h.prev = l.back; h.prev == nil {
		l.front = h
	} else {
		h.prev.next = h
	}
	l.back = h
	l.len++
}

func (l *holdList) remove(h *hold) {
	if h.prev == nil {
		l.front = h.next
	} else {
		h.prev.next = h.next
	}
	if h.next == nil {
		l.back = h.prev
	} else {
		h.next.prev = h.prev
	}
	h.prev, h.next = nil, nil
	l.len--
}

// all yields the holds in order. The loop may remove the one that it is at.
func (l *holdList) all() iter.Seq[*hold] {
	return func(yield func(*hold) bool) {
		for h := l.front; h != nil; {
			next := h.next
			if !yield(h) {
				return
			}
			h = next
		}
	}
}
