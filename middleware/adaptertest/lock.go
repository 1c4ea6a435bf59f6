package adaptertest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/middleware"
	"github.com/tierlock/tierlock/middleware/internal/rig"
)

func writesToOneResourceTakeTurns(t *testing.T, s stack) {
	l := rig.NewLocker(t)
	var sold atomic.Int64
	sell := func(http.ResponseWriter, *http.Request) {
		n := sold.Load()
		runtime.Gosched()
		sold.Store(n + 1)
	}
	srv := s.serve(t, layers{lock(l.Locker, middleware.WithWait(rig.Patience))}, routes{buyRoute: sell, "PUT /products/{id}": sell})
	unlock := l.Hold(t, middleware.ResourceKey(product))
	var answers []<-chan rig.Response
	for range 10 {
		answers = append(answers, srv.Start(buy, ""), srv.Start("PUT /products/042", "{}"))
	}
	l.AwaitWaiters(t, len(answers))
	srv.Do("POST /products/43/buy", "").Want(200, "")
	rig.Want(t, "sold while product 42 is locked", sold.Load(), 1)
	unlock()
	for _, answer := range answers {
		(<-answer).Want(200, "")
	}
	rig.Want(t, "sold", sold.Load(), 21)
}

func contentionIsRefusedWithoutRunningTheHandler(t *testing.T, s stack) {
	l, runs := rig.NewLocker(t, core.WithMaxWaiters(1, 1)), new(rig.Counter)
	waiting := func(d time.Duration) rig.Server {
		return s.serve(t, layers{lock(l.Locker, middleware.WithWait(d))}, routes{buyRoute: runs.Serve})
	}
	unlock := l.Hold(t, product)
	waiting(0).Do(buy, "").WantRefusal(409, "lock_busy")
	waiting(time.Millisecond).Do(buy, "").WantRefusal(409, "lock_timeout")
	srv := waiting(rig.Patience)
	queued := srv.Start(buy, "")
	l.AwaitWaiters(t, 1)
	srv.Do(buy, "").WantRefusal(429, "too_many_waiters")
	unlock()
	(<-queued).Want(200, "run 1")

	rig.Want(t, "Close", l.Close(t.Context()), nil)
	srv.Do(buy, "").WantRefusal(503, "shutting_down")
	rig.Want(t, "runs", runs.Load(), 1)
}

func aRefusalHandlerMayAnswerOrOnlyLook(t *testing.T, s stack) {
	l := rig.NewLocker(t)
	l.Hold(t, product)
	srv := s.serve(t, layers{lock(l.Locker, middleware.WithWait(0), middleware.WithRefusalHandler(
		func(w http.ResponseWriter, r *http.Request, refusal *middleware.Refusal) {
			rig.Want(t, "the cause is ErrBusy", errors.Is(refusal, core.ErrBusy), true)
			if r.URL.Query().Has("own") {
				http.Error(w, refusal.Code, http.StatusLocked)
			}
		}))}, routes{buyRoute: l.TellHeld})
	rig.Want(t, "Retry-After", srv.Do(buy+"?own", "").Want(423, "lock_busy\n").Header.Get("Retry-After") != "", true)
	srv.Do(buy, "").WantRefusal(409, "lock_busy")
}

func methodsAndSkip(t *testing.T, s stack) {
	l := rig.NewLocker(t)
	srv := s.serve(t, layers{lock(l.Locker, middleware.WithMethods("get", "POST"),
		middleware.WithSkip(func(r *middleware.Request) bool { return r.Param("id") == "free" }),
	)}, routes{"GET /p/{id}": l.TellHeld, "POST /p/{id}": l.TellHeld, "PUT /p/{id}": l.TellHeld})
	srv.Do("GET /p/1", "").Want(200, "/p/1")
	srv.Do("POST /p/1", "").Want(200, "/p/1")
	srv.Do("PUT /p/1", "").Want(200, "")
	srv.Do("POST /p/free", "").Want(200, "")
}

func queryIsARead(t *testing.T, s stack) {
	l, runs := rig.NewLocker(t), new(rig.Counter)
	rs := routes{"QUERY /products/{id}": runs.Serve}
	srv := s.serve(t, layers{idempotent(l.Locker, middleware.Required()), lock(l.Locker, middleware.WithWait(0))}, rs)
	sharing := s.serve(t, layers{lock(l.Locker, middleware.WithWait(0), middleware.WithSharedReads())}, rs)
	unlock := l.Hold(t, product)
	srv.Do("QUERY "+product, "{}").Want(200, "run 1")
	sharing.Do("QUERY "+product, "{}").WantRefusal(409, "lock_busy")
	unlock()
	l.Hold(t, product, core.Shared())
	sharing.Do("QUERY "+product, "{}").Want(200, "run 2")
}

func sharedReadsRunTogetherAndApartFromWrites(t *testing.T, s stack) {
	l, g := rig.NewLocker(t), rig.NewGate(t)
	srv := s.serve(t, layers{lock(l.Locker, middleware.WithSharedReads(), middleware.WithWait(rig.Patience))}, routes{
		"GET /products/{id}": func(http.ResponseWriter, *http.Request) { g.Pass() },
		buyRoute: func(http.ResponseWriter, *http.Request) {
			rig.Want(t, "readers have left", g.Opened.Err() != nil, true)
		},
	})
	answers := []<-chan rig.Response{srv.Start("GET "+product, ""), srv.Start("GET "+product, "")}
	<-g.Entered
	<-g.Entered
	answers = append(answers, srv.Start(buy, ""))
	l.AwaitWaiters(t, 1)
	answers = append(answers, srv.Start("GET "+product, ""))
	l.AwaitWaiters(t, 2) // it does not overtake the writer
	g.Open()
	for _, answer := range answers {
		(<-answer).Want(200, "")
	}
}

func aPanicFreesTheLockAndReachesRecovery(t *testing.T, s stack) {
	l := rig.NewLocker(t)
	srv := s.serve(t, layers{recovery(), lock(l.Locker, middleware.WithWait(0))}, routes{buyRoute: func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprint(w, "half an answer")
		panic("boom")
	}})
	for range 2 {
		srv.Do(buy, "").Want(500, "recovered: boom")
	}
}

func theHandlerHasTheGuardsContext(t *testing.T, s stack) {
	l := rig.NewLocker(t)
	twice := lock(l.Locker, middleware.WithWait(0))
	s.serve(t, layers{twice, twice}, routes{buyRoute: func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprint(w, l.Do(r.Context(), product, func(context.Context) error { return nil }, core.Wait(0)))
	}}).Do(buy, "").Want(200, "<nil>")

	// The response is sent even after a loss.
	s.serve(t, layers{lock(l.Locker, middleware.WithLockOptions(core.HoldFor(time.Millisecond)))}, routes{buyRoute: func(w http.ResponseWriter, r *http.Request) {
		<-r.Context().Done()
		_, _ = fmt.Fprint(w, context.Cause(r.Context()))
	}}).Do(buy, "").Want(200, core.ErrLost.Error())
}

func aClientThatLeavesGivesUpItsPlace(t *testing.T, s stack) {
	l, runs := rig.NewLocker(t), new(rig.Counter)
	srv := s.serve(t, layers{lock(l.Locker, middleware.WithWait(time.Hour))}, routes{buyRoute: runs.Serve})
	unlock := l.Hold(t, product)
	conn := srv.Dial(buy+" HTTP/1.1", "Host: shop", "Content-Length: 2", "", "{}")
	l.AwaitWaiters(t, 1)
	_ = conn.Close()
	l.AwaitWaiters(t, 0)
	unlock()
	srv.Do(buy, "").Want(200, "run 1")
}

func aHandlersRefusalIsStoredUnlessNothingHappened(t *testing.T, s stack) {
	l := rig.NewLocker(t)
	srv := s.serve(t, layers{idempotent(l.Locker)}, routes{buyRoute: func(w http.ResponseWriter, r *http.Request) {
		err := l.Do(r.Context(), product, func(context.Context) error { return nil }, core.Wait(0))
		if refusal, ok := middleware.RefusalFor(err); ok {
			if r.URL.Query().Has("nothing") {
				middleware.NothingHappened(r.Context())
			}
			refusal.ServeHTTP(w, r)
		}
	}})
	unlock := l.Hold(t, product)
	srv.Do(buy, "", key).WantRefusal(409, "lock_busy")
	srv.Do(buy+"?nothing", "", key+"2").WantRefusal(409, "lock_busy")
	unlock()
	srv.Do(buy, "", key).WantReplayed(true).WantRefusal(409, "lock_busy")
	srv.Do(buy+"?nothing", "", key+"2").Want(200, "")
}

func aHandlersRefusalForAFullQueueFreesNoKey(t *testing.T, s stack) {
	l, runs := rig.NewLocker(t), new(rig.Counter)
	srv := s.serve(t, layers{idempotent(l.Locker)}, routes{buyRoute: func(w http.ResponseWriter, r *http.Request) {
		if runs.Add(1); r.URL.Query().Has("nothing") {
			middleware.NothingHappened(r.Context())
		}
		refusal, _ := middleware.RefusalFor(core.ErrOverloaded)
		refusal.ServeHTTP(w, r)
	}})
	for _, replayed := range []bool{false, true} {
		srv.Do(buy, "", key).WantReplayed(replayed).WantRefusal(429, "too_many_waiters")
		srv.Do(buy+"?nothing", "", key+"2").WantReplayed(false).WantRefusal(429, "too_many_waiters")
	}
	rig.Want(t, "runs", runs.Load(), 3)
}

func anUpgradeEndsASharedLock(t *testing.T, s stack) {
	l := rig.NewLocker(t)
	live := func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Has("plain") {
			l.TellHeld(w, r)
			return
		}
		conn, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			t.Error(err)
			return
		}
		defer conn.Close()
		_, _ = fmt.Fprintf(conn, "holding %q, context %v", l.Held(), r.Context().Err())
	}
	srv := s.serve(t, layers{lock(l.Locker, middleware.WithSharedReads())}, routes{"GET /products/{id}/live": live, "POST /products/{id}/live": live})
	raw := func(method, header string) string {
		all, _ := io.ReadAll(srv.Dial(method+" /products/42/live HTTP/1.1", "Host: shop", "Connection: Upgrade", header, "", ""))
		return string(all)
	}
	const holding = `holding "/products/42", context <nil>`
	rig.Want(t, "an upgraded read", raw("GET", "Upgrade: websocket"), `holding "", context <nil>`)
	srv.Do("GET /products/42/live?plain", "", "Connection: Upgrade", "Upgrade: websocket").Want(200, product)
	rig.Want(t, "a hijack that is no upgrade", raw("GET", "Accept: */*"), holding)
	rig.Want(t, "an upgraded write", raw("POST", "Upgrade: websocket"), holding)
}

func aMisconfigurationIsNotLoggedForEveryRequest(t *testing.T, s stack) {
	synctest.Test(t, func(t *testing.T) {
		l := rig.NewLocker(t)
		h := s.build(layers{lock(l.Locker, middleware.WithKey("k", middleware.Param("other")))}, routes{buyRoute: l.TellHeld, "POST /orders": l.TellHeld})
		send := func(targets ...string) {
			for _, target := range targets {
				w := httptest.NewRecorder()
				h.ServeHTTP(w, httptest.NewRequest(http.MethodPost, target, nil))
				rig.Want(t, "status", w.Code, 500)
			}
		}
		send("/products/1/buy", "/products/2/buy", "/products/3/buy", "/orders")
		rig.Want(t, "lines, one for each route", l.Logged("\n"), 2)
		time.Sleep(time.Minute)
		send("/products/4/buy", "/products/5/buy")
		rig.Want(t, "lines a minute later", l.Logged("\n"), 3)
		rig.Want(t, "lines that count the skipped ones", l.Logged("skipped=2"), 1)
	})
}
