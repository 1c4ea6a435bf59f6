package redislease

import (
	"context"
	"time"
)

// Passing a call to a worker and back wakes two goroutines, which can take as
// long as the round trip. So a caller who is alone goes direct: it does the I/O
// itself. Nothing can interrupt that, so it lasts directFor at most, and a call
// that has no answer by then is sent again by a worker.
//
// Giving up closes the connection, and nobody would learn of a ticket that the
// request made later. So a direct acquire carries a cutoff on the server's clock,
// well before its caller gives up, after which the script ignores it.
const (
	directFor = 10 * time.Millisecond

	// Calls go direct only after this many round trips in a row were quick,
	quickTrips = 32
	quickTrip  = directFor / 4
	// and while the last reading of the server's clock cannot have drifted far.
	clockKeeps = time.Second
)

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

// cutoff returns a time that the server's clock will have passed within d of now,
// or 0 if calls are not to go direct.
func (p *pulse) cutoff(now time.Time, d time.Duration) (micros int64) {
	age := now.Sub(p.heard)
	if p.quick < quickTrips || age > clockKeeps {
		return 0
	}
	return p.micros + (age + d).Microseconds()
}

// goDirectLocked tries c in this goroutine, unlocking meanwhile, or reports false
// if it may not.
func (b *batcher) goDirectLocked(c *call) bool {
	l := b.routeLocked(c)
	if b.direct == nil || !c.plain() || len(l.queue)+len(l.flights)+l.waking > 0 || b.tasks.ctx.Err() != nil {
		return false
	}
	now := time.Now()
	cutoff := l.pulse.cutoff(now, b.directFor/2)
	if cutoff == 0 || !l.informed(now) {
		return false
	}
	// One context serves call after call, until the alarm finds one overdue.
	if l.directCtx == nil {
		l.directCtx, l.cancelDirect = context.WithCancel(b.tasks.ctx)
	}
	f := &flight{lane: l, calls: []*call{c}, started: now, deadline: now.Add(b.directFor)}
	ctx := &deadlineContext{l.directCtx, f.deadline}
	l.flights, l.lastStart, l.direct = append(l.flights, f), now, f
	b.setAlarmLocked(l, f.deadline)

	b.mu.Unlock()
	answered := b.direct(ctx, f, cutoff)
	b.mu.Lock()

	c.answered, l.direct = answered, nil
	l.forgetLocked(f)
	l.pulse.note(f, answered)
	b.staffLocked(l)
	return true
}

// watchDirectLocked ends a direct call that is overdue. The deadline on its socket
// does not help one that is waiting for a connection.
func (b *batcher) watchDirectLocked(l *lane) {
	switch f := l.direct; {
	case f == nil || l.directCtx == nil:
	case time.Until(f.deadline) > 0:
		b.setAlarmLocked(l, f.deadline)
	default:
		l.cancelDirect()
		l.directCtx = nil
	}
}
