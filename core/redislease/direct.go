package redislease

import (
	"context"
	"time"

	"github.com/tierlock/tierlock/core/internal/patience"
)

// Passing a call to a worker and back wakes two goroutines, which can take as
// long as the round trip. So a caller who is alone goes direct: it does the I/O
// itself, which only a deadline can interrupt. If that fails, a worker takes over.
//
// An acquire's caller may leave at any time, so its deadline is directFor. Giving
// up closes the connection, and nobody would learn of a ticket that the request
// made later. So it carries a window on the server's clock, which closes well
// before its caller gives up, and outside which the script ignores it.
//
// A release that is sent twice cannot tell whether the lease was lost. So only
// that of Unlock goes direct, which can wait as long as it would for a worker.
const (
	directFor = 10 * time.Millisecond

	// Calls go direct only after this many round trips in a row were quick,
	quickTrips = 32
	quickTrip  = directFor / 4
	// and while the last reading of the server's clock cannot have drifted far.
	clockKeeps = time.Second
)

// A window is a span of microseconds on the server's clock.
type window struct{ opens, closes int64 }

// A pulse is what recent round trips say about a server.
type pulse struct {
	quick int // in a row, up to quickTrips
	// The server's clock had passed micros at heard.
	micros int64
	heard  time.Time
}

// note takes in a flight that has just ended.
func (p *pulse) note(f *flight, answered bool) {
	took := time.Since(f.started)
	if p.quick = min(p.quick+1, quickTrips); !answered || took > quickTrip {
		p.quick = 0
	}
	if f.micros != 0 {
		p.micros, p.heard = f.micros, f.started.Add(took)
	}
}

func (p *pulse) steady(now time.Time) bool {
	return p.quick == quickTrips && now.Sub(p.heard) <= clockKeeps
}

// around returns a window that reaches d to each side of a time which the
// server's clock has passed by now.
func (p *pulse) around(now time.Time, d time.Duration) window {
	micros := p.micros + now.Sub(p.heard).Microseconds()
	return window{micros - d.Microseconds(), micros + d.Microseconds()}
}

// goDirectLocked tries c in this goroutine, unlocking meanwhile, or reports false
// if it may not.
func (b *batcher) goDirectLocked(ctx context.Context, c *call) bool {
	l, acquires := b.routeLocked(c), c.verb == verbQueue || c.verb == verbTry
	suits := acquires || c.verb == verbRelease && patience.Unhurried(ctx)
	if b.direct == nil || !suits || len(l.queue)+len(l.flights)+l.waking > 0 || b.tasks.ctx.Err() != nil {
		return false
	}
	now := time.Now()
	if !l.pulse.steady(now) || !l.informed(now) {
		return false
	}
	f := &flight{lane: l, calls: []*call{c}, started: now}
	l.flights, l.lastStart = append(l.flights, f), now
	var within window
	if acquires {
		ctx, within = b.hurryLocked(f), l.pulse.around(now, b.directFor/2)
	}

	b.mu.Unlock()
	answered := b.direct(ctx, f, within)
	b.mu.Lock()

	c.answered, l.hurried = answered, nil
	l.forgetLocked(f)
	l.pulse.note(f, answered)
	b.staffLocked(l)
	return true
}

// hurryLocked returns a context that ends directFor after f started. One serves
// flight after flight, until the lane's alarm finds one of them overdue.
func (b *batcher) hurryLocked(f *flight) context.Context {
	l := f.lane
	if l.hurry == nil {
		l.hurry, l.endHurry = context.WithCancel(b.tasks.ctx)
	}
	l.hurried, f.deadline = f, f.started.Add(b.directFor)
	b.setAlarmLocked(l, f.deadline)
	return &deadlineContext{l.hurry, f.deadline}
}

// endOverdueLocked is for a flight that waits for a connection, which the
// deadline on a socket does not end.
func (b *batcher) endOverdueLocked(l *lane) {
	switch f := l.hurried; {
	case f == nil:
	case time.Until(f.deadline) > 0:
		b.setAlarmLocked(l, f.deadline)
	default:
		l.endHurry()
		l.hurried, l.hurry = nil, nil
	}
}
