package redislease

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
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

var errLate = errors.New("redislease: the request came after its cutoff")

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

// directClient returns c if calls can go direct through it, or else nil.
func directClient(c redis.UniversalClient) *redis.Client {
	client, ok := c.(*redis.Client)
	// A negative timeout says that the connections take no deadlines.
	if !ok || client.Options().ReadTimeout < 0 || client.Options().WriteTimeout < 0 {
		return nil
	}
	if twin := heedingDeadlines(client); !twin.Options().ContextTimeoutEnabled {
		return nil
	}
	return client
}

// heedingDeadlines returns a client with c's pool and present hooks, which puts a
// context's deadline on the socket. Only WithTimeout makes one with options of its
// own. The timeouts stay as they are, since a connection keeps those it was set up with.
func heedingDeadlines(c *redis.Client) *redis.Client {
	theirs := c.Options()
	if theirs.ContextTimeoutEnabled {
		return c
	}
	twin := c.WithTimeout(theirs.ReadTimeout)
	if ours := twin.Options(); ours != theirs {
		ours.WriteTimeout, ours.ContextTimeoutEnabled = theirs.WriteTimeout, true
	}
	return twin
}

// sendDirect implements [batcher.direct]. It leaves every failure to a worker.
func (s *sender) sendDirect(ctx context.Context, f *flight, cutoff int64) bool {
	c := f.calls[0]
	args := c.nargs
	if c.verb != verbRelease {
		c.set(c.verb, c.args[0], c.args[1], strconv.FormatInt(cutoff, 10), strconv.FormatInt(cutoff/1000+s.leaseMillis, 10))
	}
	sc := &script{counter: s.counter, ops: []*op{&c.op}, once: true}
	sc.read(heedingDeadlines(s.direct).Process(ctx, sc.command(ctx, &s.lease, 0)))
	c.nargs, c.resent, f.micros = args, sc.verbs.sent.Load() > 0, sc.micros
	return sc.err == nil
}
