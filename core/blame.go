package core

import (
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"
)

// blame is what an entry remembers of past holds, for waiters to link to.
type blame struct {
	last, longest pastHold
}

type pastHold struct {
	span          trace.SpanContext
	lasted, ended time.Duration
}

// culprits are the holds that one wait is linked to. Any may be invalid.
type culprits struct {
	previous trace.SpanContext // that it waited for last, in this process
	longest  trace.SpanContext // of those that it sat through
	remote   trace.SpanContext // that the process waited for
}

var noCulprits culprits

func (b *blame) lastTrace() string {
	if b == nil {
		return ""
	}
	return formatTrace(b.last.span)
}

func (e *entry) recordHoldLocked(h *hold, now time.Duration) {
	past := pastHold{h.guard.holdContext(), now - h.decided, now}
	e.compareHoldLocked(past)
	e.blame.last = past
}

// recordRemoteLocked counts the process's wait for the lease as one hold. Those
// who get the key by hand-off sat through it too.
func (e *entry) recordRemoteLocked(now time.Duration) {
	e.compareHoldLocked(pastHold{parseTrace(e.remoteTrace), now - e.askedSince, now})
}

// compareHoldLocked keeps the longest hold that any present waiter sat through.
func (e *entry) compareHoldLocked(past pastHold) {
	if e.blame == nil {
		e.blame = new(blame)
	}
	longest, oldest := &e.blame.longest, e.root.queue.front
	if oldest == nil || longest.ended < oldest.arrived || past.lasted >= longest.lasted {
		*longest = past
	}
}

// blameLocked notes whom h waited for, as it is granted or refused.
func (e *entry) blameLocked(h *hold) {
	c, g := &h.guard.spans.culprits, h.gate()
	if h.leased || e.asked.queued {
		c.remote = parseTrace(e.remoteTrace)
	}
	if b := e.blame; b != nil && h.parked {
		if b.last.ended >= h.arrived {
			c.previous = b.last.span
		}
		if b.longest.ended >= h.arrived {
			c.longest = b.longest.span
		}
	}
	if g.holders.len > 0 && (!g.admits(h) || g.queue.front != h) {
		c.previous = g.holders.front.guard.holdContext()
	}
}

func (c *culprits) localLinks() []trace.Link {
	links := appendLink(nil, c.previous, "previous_holder")
	if !c.longest.Equal(c.previous) && !c.longest.Equal(c.remote) {
		links = appendLink(links, c.longest, "longest_holder")
	}
	return links
}

func (c *culprits) leaseLinks() []trace.Link { return appendLink(nil, c.remote, "remote_holder") }

func appendLink(links []trace.Link, to trace.SpanContext, kind string) []trace.Link {
	if !to.IsValid() {
		return links
	}
	return append(links, trace.Link{SpanContext: to, Attributes: []attribute.KeyValue{attrLink.String(kind)}})
}
