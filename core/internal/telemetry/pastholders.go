package telemetry

import (
	"time"

	"go.opentelemetry.io/otel/trace"
)

// PastHolders is what one key remembers of the holds that have ended, for waiters to
// link to. Its user guards it. The zero value remembers none.
type PastHolders struct {
	holds *pastHolds // nil until a traced hold ends
}

type pastHolds struct{ last, longest pastHold }

type pastHold struct {
	span         trace.SpanContext
	start, ended time.Duration
}

func (h pastHold) lasted() time.Duration { return h.ended - h.start }

// Add remembers a hold in this process. oldestWaiter is when the first of the present
// waiters arrived, or any later time than now if there are none.
func (p *PastHolders) Add(t *LockTrace, start, now, oldestWaiter time.Duration) {
	if t.spans != nil {
		hold := pastHold{t.holdSpanContext(), start, now}
		p.keepLongest(hold, oldestWaiter)
		p.holds.last = hold
	}
}

// keepLongest keeps the longest hold that any present waiter sat through.
func (p *PastHolders) keepLongest(hold pastHold, oldestWaiter time.Duration) {
	if p.holds == nil {
		p.holds = new(pastHolds)
	}
	if longest := &p.holds.longest; longest.ended < oldestWaiter || hold.lasted() >= longest.lasted() {
		*longest = hold
	}
}

// ForStore names the last holder to other processes, or is empty.
func (p *PastHolders) ForStore() string {
	if p.holds == nil {
		return ""
	}
	return formatTrace(p.holds.last.span)
}

// A Decision is the grant or refusal of a key to a guard that has spans.
type Decision struct {
	Granted, Blocked        bool
	Arrived, LeaseWait, Now time.Duration // when it arrived, began to wait for the store, and was decided
	LocalHolder             *LockTrace    // that still stands in its way, or nil
	RemoteHolder            string        // as the store names it, or ""
}

// waitLinks are the holds that one wait is linked to. Any may be invalid.
type waitLinks struct {
	previous trace.SpanContext // that it waited for last, in this process
	longest  trace.SpanContext // of those that it sat through
	remote   trace.SpanContext // that the process waited for
}

// Link notes whom t waited for, for the spans that [Observer.Waited] makes.
func (p *PastHolders) Link(t *LockTrace, d Decision) {
	links, remote := &t.spans.links, parseTrace(d.RemoteHolder)
	// The store names this process's own last holder if no other came after it.
	if remote.IsValid() && (p.holds == nil || remote.SpanID() != p.holds.last.span.SpanID()) {
		if links.remote = remote; d.Granted {
			// Those who get the key by hand-off sat through the wait for the lease too.
			p.keepLongest(pastHold{remote, d.LeaseWait, d.Now}, d.Arrived)
		}
	}
	if p.holds != nil && d.Blocked {
		if p.holds.last.ended >= d.Arrived {
			links.previous = p.holds.last.span
		}
		if p.holds.longest.ended >= d.Arrived {
			links.longest = p.holds.longest.span
		}
	}
	if d.LocalHolder != nil {
		links.previous = d.LocalHolder.holdSpanContext()
	}
}

func (l *waitLinks) local() []trace.Link {
	links := appendLink(nil, l.previous, "previous_holder")
	if !l.longest.Equal(l.previous) && !l.longest.Equal(l.remote) {
		links = appendLink(links, l.longest, "longest_holder")
	}
	return links
}

func (l *waitLinks) lease() []trace.Link { return appendLink(nil, l.remote, "remote_holder") }
