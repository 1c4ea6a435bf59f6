// Package admission decides who is turned away from one key's queue under overload.
//
// A first-come, first-served queue that is longer than its callers' patience serves only
// callers who are about to leave. As in CoDel, a long queue is not the sign of that, since
// a burst makes one too. The sign is a queue that stands: it keeps moving, newcomers
// arrive faster still, and callers keep giving up as they reach its front. How long they
// waited is then their patience, and whoever could not be served well within it is refused.
//
// A [Queue] has no mutex, clock or goroutine. Its driver tells it of every waiter, each
// time with a reading of one clock.
//
// # What is promised
//
// Nobody is refused because of a burst, one long hold, or callers who leave from the
// middle of the queue. Nobody is refused who is prepared to wait much longer than those
// who gave up. Enough waiters are left to keep the key busy. Shedding ends within
// [Linger] of the last refusal.
package admission

import "time"

const (
	// MinWait is the shortest wait whose end says anything about the queue.
	MinWait = 20 * time.Millisecond

	// Linger is the longest that shedding outlasts its cause.
	Linger = 600 * time.Millisecond

	// A queue must have had waiters for this long to be standing.
	standingAfter = 500 * time.Millisecond

	// Shedding starts when this many callers have given up, over this many moves of the
	// queue. So many grants make up for one of them.
	minLosses     = 5
	minMoves      = 3
	grantsPerLoss = 16

	// For this long after shedding, fewer losses start it again. Where callers are seconds
	// apart, it often lapses by chance.
	memory        = 5 * time.Second
	relapseLosses = 2

	// Each refusal prolongs shedding by the time of this many grants. So it goes on
	// while at least one caller in five is refused.
	grantsPerRefusal = 4

	// A sweep visits every waiter, so two are at least this far apart.
	sweepInterval = 100 * time.Millisecond
)

// A Caller is one who waits, or is about to.
type Caller struct {
	Arrived  time.Duration
	Limit    time.Duration // the longest that it has said it will wait
	MayLeave bool          // it can be cancelled before that
}

// A Queue is what the policy knows about the waiters for one key. The zero value knows
// nothing, and refuses nobody.
type Queue struct {
	since       time.Duration // when it was last empty, or stuck behind a long holder
	stuck       bool
	lastWait    time.Duration // of the latest caller to be served
	lastArrival time.Duration
	pace        pace
	losses      losses

	// It sheds until this time, and sweeps no sooner than the next.
	until, nextSweep time.Duration
	impatient        impatient
}

// impatient describes the callers who have given up.
type impatient struct {
	limit    time.Duration // how long they said they would wait
	patience time.Duration // how long they did
}

func (a impatient) and(b impatient) impatient {
	return impatient{min(a.limit, b.limit), min(a.patience, b.patience)}
}

// losses is the evidence of overload that has yet to be acted on.
type losses struct {
	impatient
	weight  int  // grantsPerLoss for each, less one for each move since
	moves   int  // of the queue, between which there were losses
	counted bool // the present move is among those
}

// Arrive notes a newcomer who has to wait, and finds so many waiting already.
func (q *Queue) Arrive(waiting int, now time.Duration) {
	if waiting == 0 {
		q.restart(now)
	}
	q.pace.arrive()
	q.lastArrival = now
}

// restart begins a new spell of waiting, of which the last one says nothing.
func (q *Queue) restart(now time.Duration) {
	if !q.Shedding(now) { // or else the queue is only being kept short
		q.pace, q.losses = pace{}, losses{}
	}
	q.since, q.stuck, q.pace.last = now, false, now
}

// Serve notes a move of the queue: n waiters have got the key, the first after this wait.
func (q *Queue) Serve(n int, waited, now time.Duration) {
	if q.lastWait = waited; q.stuck {
		q.restart(now)
		return
	}
	q.pace.move(n, now)
	if l := &q.losses; l.weight > 1 {
		l.weight, l.counted = l.weight-1, false
	} else if l.weight == 1 {
		*l = losses{}
	}
}

// Waste notes that a caller who was served has left before the end of its section. That
// does not count as draining the queue: sections that stop when their callers leave keep
// up with any load, and serve nobody. [Queue.GiveUp] must follow.
func (q *Queue) Waste(now time.Duration) {
	if now-q.lastArrival < standingAfter { // or else it is a burst, which ends by itself
		q.pace.undo()
	}
}

// GiveUp notes a caller who has timed out or left, while waiting or being served. It
// reports whether the waiters must now go through a [Sweep].
func (q *Queue) GiveUp(c Caller, now time.Duration) (sweep bool) {
	waited := now - c.Arrived
	if waited < MinWait || waited < q.lastWait-q.lastWait/10 { // others have outwaited it
		return false
	}
	if c.Arrived >= q.pace.last && now-q.pace.last >= standingAfter {
		q.stuck = true
	}
	if standing := now-q.since >= standingAfter || q.Shedding(now); !standing || q.stuck || !q.pace.outrun() {
		return false
	}

	l, lost := &q.losses, impatient{c.Limit, waited}
	if l.weight > 0 {
		lost = lost.and(l.impatient)
	}
	// The cap lets a crowd that left all at once be forgotten.
	l.impatient, l.weight = lost, min(l.weight+grantsPerLoss, 2*minLosses*grantsPerLoss)
	if !l.counted {
		l.moves, l.counted = l.moves+1, true
	}
	proven := l.weight > (minLosses-1)*grantsPerLoss && l.moves >= minMoves
	relapsed := q.Remembers(now) && !q.Shedding(now) && l.weight > (relapseLosses-1)*grantsPerLoss
	if !proven && !relapsed || now < q.nextSweep {
		return false
	}
	if q.Shedding(now) { // those who were being shed still are
		lost.patience = min(lost.patience, q.impatient.patience)
		lost.limit = max(lost.limit, q.impatient.limit)
	}
	q.impatient, q.losses = lost, losses{}
	q.until, q.nextSweep = now+Linger, now+sweepInterval
	return true
}

// Shedding reports whether the key is overloaded.
func (q *Queue) Shedding(now time.Duration) bool { return now < q.until }

// Remembers reports whether the key is overloaded, or was so lately that q is worth keeping.
func (q *Queue) Remembers(now time.Duration) bool { return q.until > 0 && now < q.until+memory }

// Refuses reports whether a newcomer, who finds so many waiting, must be turned away.
func (q *Queue) Refuses(c Caller, waiting int, s Service) bool {
	now := c.Arrived
	if !q.Shedding(now) {
		return false
	}
	r := q.rule(s)
	if waiting < r.spared || !r.tooLate(c, waiting, now) {
		return false
	}
	q.until = min(q.until+grantsPerRefusal*r.gap, now+Linger)
	return true
}

// Drain estimates how long so many waiters would take to be served.
// It reports false if the queue has not moved enough to tell.
func (q *Queue) Drain(waiting int) (time.Duration, bool) {
	return time.Duration(waiting) * q.pace.gap(), q.pace.moves >= minMoves
}

// Patience returns how long callers wait before they give up, or zero if they are not known to.
func (q *Queue) Patience(now time.Duration) time.Duration {
	if q.Shedding(now) {
		return q.impatient.patience
	}
	return 0
}

// Stay returns how long c is expected to wait before it gives up.
func (q *Queue) Stay(c Caller, now time.Duration) time.Duration {
	if q.Shedding(now) && q.impatient.includes(c) {
		return q.impatient.stay(c)
	}
	return c.Limit
}
