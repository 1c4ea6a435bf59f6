package core_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/tierlock/tierlock/core"
)

// A watchedStore counts the queues that are read, and can be made to fail. It has no
// abilities but that and locks.
type watchedStore struct {
	core.QueueSession
	store         core.Backend
	fault         atomic.Pointer[fault]
	queues, pings atomic.Int64
}

func (w *watchedStore) Open(s core.Settings) (core.Session, error) {
	session, err := w.store.Open(s)
	w.QueueSession, _ = session.(core.QueueSession)
	return w, err
}

func (w *watchedStore) set(f fault) { w.fault.Store(&f) }

func (w *watchedStore) fail(ctx context.Context) error {
	if f := w.fault.Load(); f != nil && *f != nil {
		return (*f)(ctx, "", func() {})
	}
	return nil
}

func (w *watchedStore) Queue(ctx context.Context, key string) ([]core.QueuedTicket, error) {
	w.queues.Add(1)
	if err := w.fail(ctx); err != nil {
		return nil, err
	}
	return w.QueueSession.Queue(ctx, key)
}

func (w *watchedStore) Acquire(ctx context.Context, req core.AcquireRequest) (core.AcquireResult, error) {
	if strings.HasPrefix(req.Ticket.Key, "tierlock.probe") {
		w.pings.Add(1)
	}
	if err := w.fail(ctx); err != nil {
		return core.AcquireResult{}, err
	}
	return w.QueueSession.Acquire(ctx, req)
}

func survey(t *testing.T, l *core.Locker, keys ...string) core.Survey {
	start := time.Now()
	s := l.Survey(t.Context(), core.SurveyQuery{Keys: keys})
	if took := time.Since(start); took > 750*time.Millisecond {
		t.Errorf("a survey took %v", took)
	}
	return s
}

func holderOf(k core.KeyState) string {
	if k.Queue == nil || len(k.Queue.Places) == 0 || !k.Queue.Places[0].Granted {
		return "nobody"
	}
	return k.Queue.Places[0].Instance
}

func TestSurveyNamesHolders(t *testing.T) {
	bubble(t, "of every awaited key, and follows a change within a second", func(t *testing.T) {
		tr, store := newTracer(), core.InProcess()
		a, b := newLocker(t, store, core.WithInstance("a"), tr.option()), newLocker(t, store, core.WithInstance("b"))
		here, ctx := newLocker(t, store), tr.request("ann")
		var guards []*core.Guard
		for i := range 131 {
			guards = append(guards, mustLock(t, ctx, a, fmt.Sprint("key", i)))
			queue(t.Context(), b, fmt.Sprint("key", i))
			queue(t.Context(), here, fmt.Sprint("key", i))
		}
		want(t, "a snapshot's keys, and those left out", fmt.Sprint(len(here.Snapshot().Keys), here.Snapshot().Unlisted), "100 31")
		for _, holder := range []string{"a", "b"} {
			s := survey(t, here)
			want(t, "keys, and those left out", fmt.Sprint(len(s.Keys), s.Unlisted), "131 0")
			for _, k := range s.Keys {
				want(t, "the holder of "+k.Key, holderOf(k), holder)
			}
			if holder == "a" {
				want(t, "the trace", s.Keys[0].Queue.Places[0].TraceID, trace.SpanContextFromContext(ctx).TraceID().String())
				mustUnlock(t, guards...)
				pass(time.Second)
			}
		}
	})
	bubble(t, "of a lock and a semaphore with one key, which this process does not use", func(t *testing.T) {
		store := core.InProcess()
		mustLock(t, t.Context(), newLocker(t, store, core.WithInstance("a")), "k")
		_, err := newLocker(t, store, core.WithInstance("b")).Acquire(t.Context(), "k", 5)
		wantErr(t, err, nil)
		pass(lease / 2) // the store hears with the first renewal that the permit was taken
		s := survey(t, newLocker(t, store), "k")
		want(t, "found", fmt.Sprint(len(s.Keys), holderOf(s.Keys[0]), s.Keys[0].Semaphore, holderOf(s.Keys[1]), s.Keys[1].Semaphore), "2afalsebtrue")
	})
	bubble(t, "of hidden keys, and gives none away", func(t *testing.T) {
		const key, hash = "secret", "2bb80d537b1da3e3"
		store := core.InProcess()
		mustLock(t, t.Context(), newLocker(t, store, core.WithInstance("a")), key)
		for display, found := range map[core.KeyDisplay][]string{core.KeysHashed: {key, hash, hash[:4]}, core.KeysOmitted: {key}} {
			l := newLocker(t, store, core.WithTelemetryKeys(display))
			queue(t.Context(), l, key)
			want(t, "with no query", holderOf(survey(t, l).Keys[0]), "a")
			for _, typed := range found {
				s := survey(t, l, typed)
				want(t, typed, fmt.Sprint(len(s.Keys), holderOf(s.Keys[0]), strings.Contains(s.Keys[0].Key, key)), "1afalse")
			}
			want(t, "keys found by a part", len(survey(t, l, "sec").Keys), 0)
		}
	})
}

func TestSurveyLimitsItsCalls(t *testing.T) {
	bubble(t, "however many look, and whatever they type", func(t *testing.T) {
		w := &watchedStore{store: core.InProcess()}
		mustLock(t, t.Context(), newLocker(t, w.store), "k")
		l := newLocker(t, w)
		queue(t.Context(), l, "k", core.Wait(time.Hour))
		pass(time.Minute)
		l.Snapshot()
		want(t, "calls while nobody looks", w.queues.Load()+w.pings.Load(), 0)

		crowd := func(look func(viewer, round int)) {
			var wg sync.WaitGroup
			for viewer := range 20 {
				wg.Go(func() {
					for round := range 50 {
						look(viewer, round)
						time.Sleep(100 * time.Millisecond)
					}
				})
			}
			wg.Wait()
		}
		crowd(func(int, int) { survey(t, l) })
		want(t, "queues read in 5 s", w.queues.Swap(0), 5)
		want(t, "pings in 5 s", w.pings.Load() <= 6, true)

		// Those who type can't keep the holder of an awaited key from the rest.
		crowd(func(viewer, round int) {
			if viewer > 0 {
				survey(t, l, fmt.Sprint(viewer, "/", round))
			} else if q := survey(t, l).Keys[0].Queue; time.Since(q.Asked) > time.Second {
				t.Errorf("the queue is %v old", time.Since(q.Asked))
			}
		})
		want(t, "queues read for 950 searches in 5 s", w.queues.Load() <= 5+5*20, true)

		pass(11 * time.Second)
		w.pings.Store(0)
		pass(time.Minute)
		want(t, "pings after everybody has left", w.pings.Load(), 0)
	})
}

func TestSurveyShowsAnOutageWithNoTraffic(t *testing.T) {
	bubble(t, "to the first who looks, though the client takes its time to fail", func(t *testing.T) {
		w := &watchedStore{store: core.InProcess()}
		w.set(func(context.Context, string, func()) error {
			time.Sleep(400 * time.Millisecond)
			return errRefused
		})
		h := survey(t, newLocker(t, w)).Backend
		want(t, "health", fmt.Sprint(h.Available, " ", h.LastError), "false connection refused")
	})
	denied := func(context.Context, string, func()) error {
		return fmt.Errorf("no permission: %w", errors.ErrUnsupported)
	}
	for name, c := range map[string]struct {
		fault   fault
		timeout time.Duration
	}{
		"stopped":                      {refuse, 2500 * time.Millisecond},
		"frozen":                       {blackHole, 2500 * time.Millisecond},
		"frozen, with a long time-out": {blackHole, time.Minute},
		"answering only to refuse":     {denied, 2500 * time.Millisecond},
	} {
		bubble(t, name, func(t *testing.T) {
			w := &watchedStore{store: core.InProcess()}
			l := newLocker(t, w, core.WithStoreTimeout(c.timeout))
			want(t, "available at first", survey(t, l).Backend.Available, true)
			w.set(c.fault)
			began := time.Now()
			pass(4250 * time.Millisecond)

			first := survey(t, l, "k")
			want(t, "available", first.Backend.Available, false)
			want(t, "since when", first.Backend.Since.Sub(began), time.Second)
			want(t, "the error has a time", first.Backend.LastErrorAt.After(began), true)
			want(t, "a search is taken for answered", !first.Search.Pending && first.Search.Error == "", false)
			for range 20 {
				pass(time.Second)
				h := survey(t, l).Backend
				want(t, "later", fmt.Sprint(h.Available, h.Since), fmt.Sprint(false, first.Backend.Since))
			}

			w.set(nil)
			for healed := time.Now(); !survey(t, l).Backend.Available; pass(time.Second) {
				want(t, "down for longer than a stuck ping lasts", time.Since(healed) > c.timeout, false)
			}
		})
	}
}
