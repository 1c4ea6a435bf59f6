package middleware_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/redislease"
	"github.com/tierlock/tierlock/middleware"
)

const (
	buyRoute = "POST /products/{id}/buy"
	buy      = "POST /products/42/buy"
	product  = "/products/42"
)

func TestWritesToOneResourceTakeTurns(t *testing.T) {
	eachStack(t, func(t *testing.T, s stack) {
		l := newLocker(t)
		var sold atomic.Int64
		sell := func(http.ResponseWriter, *http.Request) {
			n := sold.Load()
			runtime.Gosched()
			sold.Store(n + 1)
		}
		srv := s.serve(t, layers{lock(l.Locker, middleware.WithWait(patience))}, routes{buyRoute: sell, "PUT /products/{id}": sell})
		unlock := l.hold(t, middleware.ResourceKey(product))
		var answers []<-chan response
		for range 10 {
			answers = append(answers, srv.start(buy, ""), srv.start("PUT /products/042", "{}"))
		}
		l.awaitWaiters(t, len(answers))
		srv.do("POST /products/43/buy", "").want(200, "")
		want(t, "sold while product 42 is locked", sold.Load(), 1)
		unlock()
		for _, answer := range answers {
			(<-answer).want(200, "")
		}
		want(t, "sold", sold.Load(), 21)
	})
}

func TestContentionIsRefusedWithoutRunningTheHandler(t *testing.T) {
	eachStack(t, func(t *testing.T, s stack) {
		l, runs := newLocker(t, core.WithMaxWaiters(1, 1)), new(counter)
		waiting := func(d time.Duration) server {
			return s.serve(t, layers{lock(l.Locker, middleware.WithWait(d))}, routes{buyRoute: runs.serve})
		}
		unlock := l.hold(t, product)
		waiting(0).do(buy, "").wantRefusal(409, "lock_busy")
		waiting(time.Millisecond).do(buy, "").wantRefusal(409, "lock_timeout")
		srv := waiting(patience)
		queued := srv.start(buy, "")
		l.awaitWaiters(t, 1)
		srv.do(buy, "").wantRefusal(429, "too_many_waiters")
		unlock()
		(<-queued).want(200, "run 1")

		want(t, "Close", l.Close(t.Context()), nil)
		srv.do(buy, "").wantRefusal(503, "shutting_down")
		want(t, "runs", runs.Load(), 1)
	})
}

// downRedis is a real client of a server that hangs up on everyone.
func downRedis(t *testing.T) core.Backend {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_ = conn.Close()
		}
	}()
	client := redis.NewClient(&redis.Options{Addr: listener.Addr().String(), MaxRetries: -1})
	t.Cleanup(func() { _, _ = client.Close(), listener.Close() })
	return redislease.New(client)
}

func TestWithRedisDownTheHandlerRunsOnlyIfAskedTo(t *testing.T) {
	eachStack(t, func(t *testing.T, s stack) {
		l := newLockerOn(t, downRedis(t))
		rs := routes{buyRoute: func(w http.ResponseWriter, r *http.Request) {
			g, _ := core.GuardFrom(r.Context())
			_, _ = fmt.Fprint(w, "degraded ", g.Degraded())
		}}
		res := s.serve(t, layers{lock(l.Locker)}, rs).do(buy, "")
		res.wantRefusal(503, "backend_unavailable")
		want(t, "the refusal names the server", strings.Contains(res.body, "127.0.0.1"), false)

		local := lock(l.Locker, middleware.WithLocalOnOutage())
		s.serve(t, layers{local}, rs).do(buy, "").want(200, "degraded true")
		s.serve(t, layers{idempotent(l.Locker), local}, rs).do(buy, "", key).wantRefusal(503, "backend_unavailable")
	})
}

func TestARefusalHandlerMayAnswerOrOnlyLook(t *testing.T) {
	eachStack(t, func(t *testing.T, s stack) {
		l := newLocker(t)
		l.hold(t, product)
		srv := s.serve(t, layers{lock(l.Locker, middleware.WithWait(0), middleware.WithRefusalHandler(
			func(w http.ResponseWriter, r *http.Request, refusal *middleware.Refusal) {
				want(t, "the cause is ErrBusy", errors.Is(refusal, core.ErrBusy), true)
				if r.URL.Query().Has("own") {
					http.Error(w, refusal.Code, http.StatusLocked)
				}
			}))}, routes{buyRoute: l.tellHeld})
		want(t, "Retry-After", srv.do(buy+"?own", "").want(423, "lock_busy\n").header.Get("Retry-After") != "", true)
		srv.do(buy, "").wantRefusal(409, "lock_busy")
	})
}

func TestMethodsAndSkip(t *testing.T) {
	eachStack(t, func(t *testing.T, s stack) {
		l := newLocker(t)
		srv := s.serve(t, layers{lock(l.Locker, middleware.WithMethods("get", "POST"),
			middleware.WithSkip(func(r *middleware.Request) bool { return r.Param("id") == "free" }),
		)}, routes{"GET /p/{id}": l.tellHeld, "POST /p/{id}": l.tellHeld, "PUT /p/{id}": l.tellHeld})
		srv.do("GET /p/1", "").want(200, "/p/1")
		srv.do("POST /p/1", "").want(200, "/p/1")
		srv.do("PUT /p/1", "").want(200, "")
		srv.do("POST /p/free", "").want(200, "")
	})
}

func TestSharedReadsRunTogetherAndApartFromWrites(t *testing.T) {
	eachStack(t, func(t *testing.T, s stack) {
		l, g := newLocker(t), newGate(t)
		srv := s.serve(t, layers{lock(l.Locker, middleware.WithSharedReads(), middleware.WithWait(patience))}, routes{
			"GET /products/{id}": func(http.ResponseWriter, *http.Request) { g.pass() },
			buyRoute:             func(http.ResponseWriter, *http.Request) { want(t, "readers have left", g.opened.Err() != nil, true) },
		})
		answers := []<-chan response{srv.start("GET "+product, ""), srv.start("GET "+product, "")}
		<-g.entered
		<-g.entered
		answers = append(answers, srv.start(buy, ""))
		l.awaitWaiters(t, 1)
		answers = append(answers, srv.start("GET "+product, ""))
		l.awaitWaiters(t, 2) // it does not overtake the writer
		g.open()
		for _, answer := range answers {
			(<-answer).want(200, "")
		}
	})
}

func TestAPanicFreesTheLockAndReachesRecovery(t *testing.T) {
	eachStack(t, func(t *testing.T, s stack) {
		l := newLocker(t)
		srv := s.serve(t, layers{recovery(), lock(l.Locker, middleware.WithWait(0))}, routes{buyRoute: func(w http.ResponseWriter, _ *http.Request) {
			_, _ = fmt.Fprint(w, "half an answer")
			panic("boom")
		}})
		for range 2 {
			srv.do(buy, "").want(500, "recovered: boom")
		}
	})
}

func TestTheHandlerHasTheGuardsContext(t *testing.T) {
	eachStack(t, func(t *testing.T, s stack) {
		l := newLocker(t)
		twice := lock(l.Locker, middleware.WithWait(0))
		s.serve(t, layers{twice, twice}, routes{buyRoute: func(w http.ResponseWriter, r *http.Request) {
			_, _ = fmt.Fprint(w, l.Do(r.Context(), product, func(context.Context) error { return nil }, core.Wait(0)))
		}}).do(buy, "").want(200, "<nil>")

		// The response is sent even after a loss.
		s.serve(t, layers{lock(l.Locker, middleware.WithLockOptions(core.HoldFor(time.Millisecond)))}, routes{buyRoute: func(w http.ResponseWriter, r *http.Request) {
			<-r.Context().Done()
			_, _ = fmt.Fprint(w, context.Cause(r.Context()))
		}}).do(buy, "").want(200, core.ErrLost.Error())
	})
}

func TestAClientThatLeavesGivesUpItsPlace(t *testing.T) {
	eachStack(t, func(t *testing.T, s stack) {
		l, runs := newLocker(t), new(counter)
		srv := s.serve(t, layers{lock(l.Locker, middleware.WithWait(time.Hour))}, routes{buyRoute: runs.serve})
		unlock := l.hold(t, product)
		conn := srv.dial(buy+" HTTP/1.1", "Host: shop", "Content-Length: 2", "", "{}")
		l.awaitWaiters(t, 1)
		_ = conn.Close()
		l.awaitWaiters(t, 0)
		unlock()
		srv.do(buy, "").want(200, "run 1")
	})
}

func TestWaitingDoesNotUseUpTheWriteTimeout(t *testing.T) {
	const timeout = 2 * time.Second
	l, runs := newLocker(t), new(counter)
	unlock := l.hold(t, product)
	var answers []<-chan response
	for _, s := range stacks {
		for _, protocol := range protocols {
			answers = append(answers, s.serve(t, layers{lock(l.Locker, middleware.WithWait(patience))}, routes{buyRoute: runs.serve},
				protocol, func(s *httptest.Server) { s.Config.WriteTimeout = timeout }).start(buy, ""))
		}
	}
	l.awaitWaiters(t, len(answers))
	time.Sleep(timeout)
	unlock()
	for _, answer := range answers {
		want(t, "status", (<-answer).status, 200)
	}
}
