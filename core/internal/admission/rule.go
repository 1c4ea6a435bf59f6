package admission

import "time"

// A Service describes how a key serves its callers.
type Service struct {
	Section time.Duration // the mean hold
	AtOnce  int           // a semaphore's limit; a batch's size is measured
}

// A rule tells the callers who have a chance from those who have none.
type rule struct {
	Service
	impatient
	gap time.Duration
}

func (q *Queue) rule(s Service) rule {
	s.AtOnce = max(1, s.AtOnce, q.pace.atOnce)
	return rule{s, q.impatient, q.pace.gap()}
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
	return Sweep{rule: q.rule(s), now: now, left: waiting}
}

// Refuses takes each waiter in order of arrival, and reports whether it must be turned away.
func (s *Sweep) Refuses(c Caller) bool {
	if s.left--; s.kept+s.left >= s.rule.AtOnce && s.rule.tooLate(c, s.kept, s.now) {
		return true
	}
	s.kept++
	return false
}
