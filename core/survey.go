package core

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tierlock/tierlock/core/internal/telemetry"
)

// These bound the places that a survey lists for one key.
const (
	surveyPlaces      = 16
	surveyExactPlaces = 256
)

// A SurveyQuery says what to look up. Each field lists the ways in which one text that an
// operator typed may be meant, such as with and without the spaces around it.
type SurveyQuery struct {
	// Keys narrow the list to the keys that are shown with one of these in them, in any
	// case. Each is also looked up in the store as a whole key, of a lock or a semaphore.
	Keys []string
	// OnceKeys are keys of [Locker.Once]. The first that has a record is reported.
	OnceKeys []string
}

// A Survey is a [Snapshot] together with what the store said of it a moment ago. Its Keys
// begin with those that the query names exactly. Beyond the hottest 100, they include the
// keys for which this process waits in the store's queue, up to 500.
type Survey struct {
	Snapshot
	Search *Reading       `json:"search,omitzero"` // of [SurveyQuery.Keys]
	Record *RecordSummary `json:"record,omitzero"` // of [SurveyQuery.OnceKeys]
}

// A Reading says how a question to the store has fared. With neither an Error nor
// Pending, it was answered.
type Reading struct {
	Pending bool      `json:"pending,omitzero"` // there is no answer yet, so ask again
	Error   string    `json:"error,omitzero"`
	Asked   time.Time `json:"asked,omitzero"`
}

// A QueueState is the front of a key's queue of processes.
type QueueState struct {
	Reading
	Places   []Place `json:"places"` // up to 16, or 256 if the query named the key; their names are valid UTF-8
	Unlisted int     `json:"unlisted"`
}

// A RecordSummary is a [Record] without its result.
type RecordSummary struct {
	Reading
	Key       string        `json:"key"`   // hashed, as in spans and logs
	State     string        `json:"state"` // see [RecordState.String]; empty unless the store has answered
	TraceID   string        `json:"trace_id"`
	SpanID    string        `json:"span_id"`
	Started   time.Time     `json:"started,omitzero"`
	ExpiresIn time.Duration `json:"expires_in_ns"`
}

// Survey is [Locker.Snapshot] for a dashboard that any number of people may have open. It
// adds the results of [Locker.Ping], of [Locker.Queue] for each key that this process waits
// for in the store, and of the query. It changes no lock or record.
//
// All callers share the store's answers, and no question is asked more than once a second.
// In one second there are at most 500 about awaited keys and 20 for queries. The pings go
// on until 10 s after the last call. Survey waits for the store for at most 0.75 s, or until
// ctx ends, and then returns what it has.
//
// The back end is reported as not available also while pings fail, while one is late and calls
// fail, and once one is 3 s old.
func (l *Locker) Survey(ctx context.Context, q SurveyQuery) Survey {
	s := Survey{Snapshot: l.snapshot(l.newKeyFilter(q.Keys), awaitedPerSecond)}
	s.Keys = slices.Insert(s.Keys, 0, unlistedKeys(q.Keys, s.Keys)...)

	questions := []question{healthQuestion}
	for _, k := range s.Keys {
		if k.Exact || k.Remote {
			questions = append(questions, queueQuestion(&k))
		}
	}
	for _, key := range q.OnceKeys {
		questions = append(questions, question{questionID: questionID{aboutRecord, key}, typed: true})
	}
	answers := l.surveyor.ask(ctx, questions)

	s.Backend = l.health().withPing(answers[healthQuestion.questionID], time.Now())
	s.addQueues(answers, len(q.Keys) > 0)
	l.showKeys(s.Keys)
	if len(q.OnceKeys) > 0 {
		s.Record = summarize(q.OnceKeys, answers, l.telemetry.ShowOnceKey)
	}
	return s
}

// unlistedKeys returns the locks and semaphores with these keys that are not listed
// already. They have no Holders, not even an empty list, and may not exist.
func unlistedKeys(keys []string, listed []KeyState) (more []KeyState) {
	for _, key := range keys {
		for _, k := range []KeyState{{Key: key, Exact: true}, {Key: key, Exact: true, Semaphore: true}} {
			if same := func(other KeyState) bool { return other.id() == k.id() }; !slices.ContainsFunc(listed, same) && !slices.ContainsFunc(more, same) {
				more = append(more, k)
			}
		}
	}
	return more
}

func queueQuestion(k *KeyState) question {
	if k.Semaphore {
		return question{questionID{aboutPermits, k.Key}, k.Exact, k.Limit}
	}
	return question{questionID{aboutLock, k.Key}, k.Exact, 0}
}

// addQueues gives keys their queues, and drops those that neither this process nor the store knows.
func (s *Survey) addQueues(answers map[questionID]answer, searched bool) {
	var search Reading
	keys := s.Keys[:0]
	for _, k := range s.Keys {
		a, asked := answers[queueQuestion(&k).questionID]
		switch {
		case !asked || !k.Exact && !k.Remote:
		case k.Holders != nil:
			k.Queue = a.queue(k.Exact)
		case len(a.places) > 0:
			k.Queue, k.Holders = a.queue(true), []Holder{}
		case errors.Is(a.err, ErrInvalidKey), k.Semaphore && errors.Is(a.err, errors.ErrUnsupported):
			continue // there can be no such key
		default:
			r := a.reading()
			search = Reading{search.Pending || r.Pending, cmp.Or(search.Error, r.Error), cmp.Or(search.Asked, r.Asked)}
			continue
		}
		keys = append(keys, k)
	}
	if s.Keys = keys; searched {
		s.Search = &search
	}
}

func (a answer) reading() Reading {
	r := Reading{Pending: a.asked.IsZero(), Asked: a.asked}
	if a.err != nil {
		r.Error = telemetry.Label(a.err.Error())
	}
	return r
}

func (a answer) queue(exact bool) *QueueState {
	n := min(len(a.places), surveyPlaces)
	if exact {
		n = min(len(a.places), surveyExactPlaces)
	}
	q := &QueueState{Reading: a.reading(), Places: make([]Place, n), Unlisted: len(a.places) - n}
	for i, p := range a.places[:n] {
		p.Instance = telemetry.Escape(p.Instance)
		q.Places[i] = p
	}
	return q
}

// summarize reports the first key that has a record, or may have. Only if the store
// has said of every key that it has none is the state "absent".
func summarize(keys []string, answers map[questionID]answer, show func(string) string) *RecordSummary {
	key := keys[max(0, slices.IndexFunc(keys, func(key string) bool {
		a := answers[questionID{aboutRecord, key}]
		return a.asked.IsZero() || a.err != nil && !errors.Is(a.err, ErrInvalidKey) || a.record.State != RecordAbsent
	}))]
	a := answers[questionID{aboutRecord, key}]
	r := &RecordSummary{
		Reading: a.reading(), Key: show(key),
		TraceID: a.record.TraceID, SpanID: a.record.SpanID, Started: a.record.Started, ExpiresIn: a.record.ExpiresIn,
	}
	if !r.Pending && a.err == nil {
		r.State = a.record.State.String()
	}
	return r
}

// withPing adds what the breakers don't show: a store that answers only to refuse, and
// one that is silent while a long time-out runs.
func (h Health) withPing(ping answer, now time.Time) Health {
	if errors.Is(ping.err, ErrClosed) {
		return h
	}
	if late := now.Sub(ping.calling); !ping.calling.IsZero() && late >= surveyPatience {
		switch h.Silent = late; {
		case ping.err != nil:
		case h.LastErrorAt.After(ping.calling): // so the first to look need not wait for the second try
			ping.err, ping.since, ping.answered = errors.New(h.LastError), ping.calling, h.LastErrorAt
		case late >= pingSilence:
			ping.err, ping.since, ping.answered = errPingSilent, ping.calling, now
		}
	}
	switch {
	case ping.err != nil:
		if h.Available || ping.since.Before(h.Since) {
			h.Since = ping.since
		}
		h.Available, h.LastError, h.LastErrorAt = false, telemetry.Label(ping.err.Error()), ping.answered
	case h.Available && ping.since.After(h.Since):
		h.Since = ping.since
	}
	return h
}
