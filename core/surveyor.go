package core

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"
)

// This file makes the store calls of [Locker.Survey], and limits them.

const (
	surveyPeriod   = time.Second            // between two calls with the same question
	surveyPatience = 750 * time.Millisecond // from the start of a call, for which surveys wait for it
	surveyMemory   = 3 * time.Second        // for which an answer stands in while the next is late
	surveyWatch    = 10 * time.Second       // for which pings go on after a survey

	// A waiting ticket may be polled once a second anyway, so looking at its queue as often costs about as much again.
	awaitedPerSecond = 500
	typedPerSecond   = 20
	callsAtOnce      = 8 // for each budget, since calls may share a pool of connections with the service

	pingSilence = 3 * time.Second
)

var errPingSilent = fmt.Errorf("no answer to a ping within %v", pingSilence)

type subject uint8

const (
	aboutHealth subject = iota
	aboutLock
	aboutPermits
	aboutRecord
)

type question struct {
	questionID
	typed bool // by an operator
	limit int  // of a semaphore, if this process knows it
}

type questionID struct {
	subject subject
	key     string
}

var healthQuestion = question{questionID: questionID{subject: aboutHealth}}

// An answer is the latest outcome of a question. The zero value says that there is none yet.
type answer struct {
	asked, answered time.Time
	since           time.Time // when calls began to fail, or to succeed again
	places          []Place
	record          Record // without its result
	err             error

	// While a newer call is under way:
	calling time.Time
	done    chan struct{}
}

// A surveyor keeps the answers that surveys share. It does nothing until the first.
type surveyor struct {
	locker *Locker

	mu                    sync.Mutex
	answers               map[questionID]answer // nil unless a goroutine is watching
	surveyed              time.Time
	pings, awaited, typed budget // apart, so that none can starve another
}

// A budget limits one kind of call.
type budget struct {
	second      time.Time // when the present one began
	spent, open int       // calls begun in it, and calls that have not ended
	slots       chan struct{}
}

func (b *budget) take(perSecond int, now time.Time) bool {
	if now.Sub(b.second) >= time.Second {
		b.second, b.spent = now, 0
	}
	if max(b.spent, b.open) >= perSecond {
		return false
	}
	if b.slots == nil {
		b.slots = make(chan struct{}, callsAtOnce)
	}
	b.spent++
	b.open++
	return true
}

// ask returns the latest answer to each question, after a short wait for those that are due.
func (s *surveyor) ask(ctx context.Context, questions []question) map[questionID]answer {
	var calls []answer
	s.mu.Lock()
	if s.surveyed = time.Now(); s.answers == nil {
		s.answers = make(map[questionID]answer)
		s.locker.tasks.Go(s.watch)
	}
	for _, q := range questions {
		// A store that failed the last time is not worth waiting for.
		if a := s.refreshLocked(q, s.surveyed); a.done != nil && a.err == nil {
			calls = append(calls, a)
		}
	}
	s.mu.Unlock()

	for _, call := range calls {
		select {
		case <-call.done:
		case <-time.After(time.Until(call.calling.Add(surveyPatience))):
		case <-ctx.Done():
		}
	}

	answers := make(map[questionID]answer, len(questions))
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, q := range questions {
		answers[q.questionID] = s.answers[q.questionID]
	}
	return answers
}

// refreshLocked starts a call if q's answer is old and the budget allows, and returns that answer.
func (s *surveyor) refreshLocked(q question, now time.Time) answer {
	b, perSecond := &s.awaited, awaitedPerSecond
	switch {
	case q.subject == aboutHealth:
		b, perSecond = &s.pings, 1
	case q.typed:
		b, perSecond = &s.typed, typedPerSecond
	}
	a := s.answers[q.questionID]
	if a.done != nil || now.Sub(a.asked) < surveyPeriod || !b.take(perSecond, now) {
		return a
	}
	a.calling, a.done = now, make(chan struct{})
	s.answers[q.questionID] = a
	s.locker.tasks.Go(func() {
		defer close(a.done)
		b.slots <- struct{}{}
		next := s.call(q)
		<-b.slots
		next.asked, next.answered, next.since = now, time.Now(), a.since
		if (next.err == nil) != (a.err == nil) {
			next.since = now
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		if b.open--; s.answers != nil {
			s.answers[q.questionID] = next
		}
	})
	return a
}

func (s *surveyor) call(q question) (a answer) {
	switch l := s.locker; q.subject {
	case aboutHealth:
		a.err = l.Ping(l.ctx)
	case aboutLock:
		a.places, a.err = l.Queue(l.ctx, q.key)
	case aboutPermits:
		a.places, a.err = l.PermitQueue(l.ctx, q.key, q.limit)
	case aboutRecord:
		a.record, a.err = l.Inspect(l.ctx, q.key)
		a.record.Result = nil
	}
	return a
}

// watch keeps pinging between surveys, so that one who looks every few seconds finds
// the verdict on a frozen store ready. It also drops old answers.
func (s *surveyor) watch() {
	for again := true; again; {
		alive := s.locker.locks.Sleep(surveyPeriod / 4)
		now := time.Now()
		s.mu.Lock()
		if again = alive && now.Sub(s.surveyed) < surveyWatch; again {
			maps.DeleteFunc(s.answers, func(_ questionID, a answer) bool { return a.done == nil && now.Sub(a.answered) > surveyMemory })
			s.refreshLocked(healthQuestion, now)
		} else {
			s.answers = nil
		}
		s.mu.Unlock()
	}
}
