package adaptertest

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/middleware"
	"github.com/tierlock/tierlock/middleware/internal/rig"
)

// limitCases are run for an adapter that has Limit.
var limitCases = []struct {
	name string
	run  func(*testing.T, stack)
}{
	{"LimitIsForEachRouteAndEveryMethod", limitIsForEachRouteAndEveryMethod},
	{"LimitTakesKeysAndMethods", limitTakesKeysAndMethods},
	{"LimitsRefusalsAre429AndFreeTheIdempotencyKey", limitsRefusalsAre429AndFreeTheIdempotencyKey},
	{"AClientThatLeavesALimitsQueueFreesEverything", aClientThatLeavesALimitsQueueFreesEverything},
	{"LimitLeavesTheHandlerItsLock", limitLeavesTheHandlerItsLock},
	{"LimitsOnOneRouteEachKeepTheirOwn", limitsOnOneRouteEachKeepTheirOwn},
	{"LimitCoversAFallback", limitCoversAFallback},
	{"APanicFreesThePermit", aPanicFreesThePermit},
}

// A room is a handler that keeps the requests with the query "stay" until it is opened.
type room struct{ entered, opened chan struct{} }

func newRoom() room { return room{make(chan struct{}), make(chan struct{})} }

func (rm room) serve(w http.ResponseWriter, r *http.Request) {
	if r.URL.Query().Has("stay") {
		rm.entered <- struct{}{}
		<-rm.opened
	}
	w.WriteHeader(http.StatusOK)
}

// fill returns when each request is in the room. Its result lets them all finish.
func (rm room) fill(t *testing.T, srv rig.Server, requests ...string) (empty func()) {
	t.Helper()
	var answers []<-chan rig.Response
	empty = func() {
		for range answers {
			rm.opened <- struct{}{}
		}
		for _, answer := range answers {
			(<-answer).Want(200, "")
		}
	}
	for _, request := range requests {
		answer := srv.Start(request+"?stay", "")
		select {
		case <-rm.entered:
			answers = append(answers, answer)
		case <-answer:
			empty()
			t.Fatalf("%s was answered without reaching the handler", request)
		}
	}
	return empty
}

func limitIsForEachRouteAndEveryMethod(t *testing.T, s stack) {
	l, rm := rig.NewLocker(t), newRoom()
	rs := routes{"GET /reports/{id}": rm.serve, "POST /reports/{id}": rm.serve, "GET /export": rm.serve}
	srv := s.serve(t, layers{limit(l.Locker, 2, middleware.WithWait(0))}, rs)
	empty := rm.fill(t, srv, "GET /reports/1", "POST /reports/2")
	srv.Do("GET /reports/3", "").WantRefusal(429, "limit_reached")
	srv.Do("POST /reports/1", "").WantRefusal(429, "limit_reached")
	srv.Do("GET /export", "").Want(200, "")
	rig.Want(t, "the status for an unknown path", srv.Do("GET /nowhere", "").Status, 404)

	waiting := s.serve(t, layers{limit(l.Locker, 2, middleware.WithWait(rig.Patience))}, rs).Start("GET /reports/4", "")
	l.AwaitWaiters(t, 1)
	empty()
	(<-waiting).Want(200, "")
	rig.Want(t, "what is held afterwards", l.Held(), "")
}

func limitTakesKeysAndMethods(t *testing.T, s stack) {
	l, rm := rig.NewLocker(t), newRoom()
	rs := routes{"POST /a/{tenant}": rm.serve, "POST /b/{tenant}": rm.serve, "GET /a/{tenant}": rm.serve}
	atOnce, ofTenant := middleware.WithWait(0), middleware.WithKey("export", middleware.Param("tenant"))
	srv := s.serve(t, layers{limit(l.Locker, 1, atOnce, ofTenant, middleware.WithMethods("POST"))}, rs)
	defer rm.fill(t, srv, "POST /a/ann")()
	srv.Do("POST /b/ann", "").WantRefusal(429, "limit_reached")
	srv.Do("POST /a/bob", "").Want(200, "")
	srv.Do("GET /a/ann", "").Want(200, "")

	// Of several keys it takes a permit of each, or of none.
	for _, other := range []string{"all", "zone"} {
		both := s.serve(t, layers{limit(l.Locker, 1, atOnce, ofTenant, middleware.WithKey(other))}, rs)
		both.Do("POST /a/ann", "").WantRefusal(429, "limit_reached")
		rig.Want(t, "what is held after a refusal", l.Held(), "export:ann")
		both.Do("POST /a/bob", "").Want(200, "")
	}
	none := middleware.WithKeys(func(*middleware.Request) ([]string, error) { return nil, nil })
	s.serve(t, layers{limit(l.Locker, 1, none)}, rs).Do("POST /a/bob", "").WantRefusal(400, "invalid_key")
}

func limitsRefusalsAre429AndFreeTheIdempotencyKey(t *testing.T, s stack) {
	l, runs := rig.NewLocker(t, core.WithMaxWaiters(1, 1)), new(rig.Counter)
	waiting := func(d time.Duration) rig.Server {
		return s.serve(t, layers{idempotent(l.Locker), limit(l.Locker, 1, middleware.WithKey("k"), middleware.WithWait(d))}, routes{buyRoute: runs.Serve})
	}
	permit, err := l.Acquire(t.Context(), "k", 1)
	rig.Want(t, "Acquire", err, nil)
	waiting(0).Do(buy, "", key).WantRefusal(429, "limit_reached")
	waiting(time.Millisecond).Do(buy, "", key).WantRefusal(429, "limit_reached")
	srv := waiting(rig.Patience)
	queued := srv.Start(buy, "")
	l.AwaitWaiters(t, 1)
	srv.Do(buy, "", key).WantRefusal(429, "limit_reached")
	rig.Want(t, "Unlock", permit.Unlock(), nil)
	(<-queued).Want(200, "run 1")
	srv.Do(buy, "", key).Want(200, "run 2")
	srv.Do(buy, "", key).Want(200, "run 2")

	rig.Want(t, "Close", l.Close(t.Context()), nil)
	srv.Do(buy, "").WantRefusal(503, "shutting_down")
}

func aClientThatLeavesALimitsQueueFreesEverything(t *testing.T, s stack) {
	l := rig.NewLocker(t)
	once, locked := idempotent(l.Locker), lock(l.Locker)
	limited := limit(l.Locker, 1, middleware.WithKey("k"), middleware.WithWait(time.Hour))
	for i, ls := range []layers{{limited}, {once, limited}, {once, locked, limited}, {once, limited, locked}} {
		runs, ownKey := new(rig.Counter), fmt.Sprint(key, i)
		srv := s.serve(t, ls, routes{buyRoute: runs.Serve})
		permit, err := l.Acquire(t.Context(), "k", 1)
		rig.Want(t, "Acquire", err, nil)
		hangUp := startLeaving(t, srv, ownKey)
		l.AwaitWaiters(t, 1)
		hangUp()
		l.AwaitWaiters(t, 0)
		rig.Want(t, "Unlock", permit.Unlock(), nil)
		srv.Settled(buy, "{}", ownKey).Want(200, "run 1").WantReplayed(false)
	}
}

func limitLeavesTheHandlerItsLock(t *testing.T, s stack) {
	l := rig.NewLocker(t)
	locked, limited := lock(l.Locker), limit(l.Locker, 1, middleware.WithKey("k"))
	for _, ls := range []layers{{locked, limited}, {limited, locked}} {
		s.serve(t, ls, routes{buyRoute: func(w http.ResponseWriter, r *http.Request) {
			guard, guarded := core.GuardFrom(r.Context())
			fenced := guarded && guard.Token() > 0 && l.Holds(r.Context(), product)
			rig.Want(t, "Unlock", middleware.Unlock(r.Context()), nil)
			rig.Want(t, "a second Unlock", middleware.Unlock(r.Context()), core.ErrNotHeld)
			_, _ = fmt.Fprint(w, fenced, " ", l.Held(), " ", r.Context().Err())
		}}).Do(buy, "").Want(200, "true k <nil>")
	}
}

func limitsOnOneRouteEachKeepTheirOwn(t *testing.T, s stack) {
	for _, limits := range [][2]int{{10, 2}, {2, 10}, {2, 2}} {
		l, rm, atOnce := rig.NewLocker(t), newRoom(), middleware.WithWait(0)
		srv := s.serve(t, layers{limit(l.Locker, limits[0], atOnce), limit(l.Locker, limits[1], atOnce)}, routes{buyRoute: rm.serve})
		empty := rm.fill(t, srv, buy, buy)
		srv.Do(buy, "").WantRefusal(429, "limit_reached")
		empty()
	}
}

func limitCoversAFallback(t *testing.T, s stack) {
	l, rm := rig.NewLocker(t), newRoom()
	srv := s.serve(t, layers{limit(l.Locker, 1, middleware.WithWait(0))}, routes{buyRoute: rm.serve, fallback: rm.serve})
	defer rm.fill(t, srv, "GET /proxied/1")()
	srv.Do("GET /elsewhere", "").WantRefusal(429, "limit_reached")
	srv.Do(buy, "").Want(200, "")
}

func aPanicFreesThePermit(t *testing.T, s stack) {
	l := rig.NewLocker(t)
	srv := s.serve(t, layers{recovery(), limit(l.Locker, 1, middleware.WithWait(0))},
		routes{buyRoute: func(http.ResponseWriter, *http.Request) { panic("in the handler") }})
	srv.Do(buy, "").Want(500, "recovered: in the handler")
	srv.Do(buy, "").Want(500, "recovered: in the handler")
}
