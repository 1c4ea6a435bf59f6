package admission

import "time"

// A Service describes how a key serves its callers.
type Service struct {
	Section time.Duration // the mean hold
	Limit   int           // of a semaphore, over all processes
	Free    int           // its permits that may be free
	Held    bool          // by this process
}

// A rule tells the callers who have a chance from those who have none.
type rule struct {
	Service
	impatient
	gap    time.Duration
	spared int // waiters, who keep the key busy
}

func (q *Queue) rule(s Service) rule {
	gap := q.pace.gap()
	if s.Held && gap > s.Section+s.Section/2 { // other processes have their turns next, and keep the key busy
		return rule{s, q.impatient, gap, s.Free}
	}
	// A process needs as many waiters as it holds permits on average, and not the whole
	// limit: with that many in every process, each would wait a section for each process.
	share := min(s.Limit, int(s.Section/max(1, gap)))
	return rule{s, q.impatient, gap, max(1, share, s.Free, q.pace.atOnce)}
}

// includes reports whether c is like these callers. The slack is for deadlines that were
// set alike, and have been on their way for different times.
func (a impatient) includes(c Caller) bool { return c.Limit-c.Limit/5 <= a.limit }

func (a impatient) stay(c Caller) time.Duration {
	if c.MayLeave {
		return min(c.Limit, a.patience)
	}
	return c.Limit
}

// tooLate reports whether c's section would end in the last quarter of its stay, or after
// it. That quarter is left for uneven turns and sections, and for sending the answer.
func (r *rule) tooLate(c Caller, ahead int, now time.Duration) bool {
	stay := r.stay(c)
	return r.includes(c) && now-c.Arrived+time.Duration(ahead+1)*r.gap+r.Section > stay-stay/4
}

// A Sweep thins out a queue that grew before it was known to be overloaded. Left alone,
// each of its waiters would reach the front just in time to give up.
type Sweep struct {
	rule       rule
	now        time.Duration
	kept, left int
}

// Sweep starts a sweep of so many waiters. The result does not refer to q.
func (q *Queue) Sweep(waiting int, s Service, now time.Duration) Sweep {
	s.Held = false // a batch sweeps once it has the key, and must not waste that turn
	return Sweep{rule: q.rule(s), now: now, left: waiting}
}

// Refuses takes each waiter in order of arrival, and reports whether it must be turned away.
func (s *Sweep) Refuses(c Caller) bool {
	if s.left--; s.kept+s.left >= s.rule.spared && s.rule.tooLate(c, s.kept, s.now) {
		return true
	}
	s.kept++
	return false
}
