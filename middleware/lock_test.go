package middleware_test

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/redislease"
	"github.com/tierlock/tierlock/middleware"
	"github.com/tierlock/tierlock/middleware/internal/rig"
)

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
		l := rig.NewLockerOn(t, downRedis(t))
		rs := routes{buyRoute: func(w http.ResponseWriter, r *http.Request) {
			g, _ := core.GuardFrom(r.Context())
			_, _ = fmt.Fprint(w, "degraded ", g.Degraded())
		}}
		res := s.serve(t, layers{lock(l.Locker)}, rs).Do(buy, "")
		res.WantRefusal(503, "backend_unavailable")
		rig.Want(t, "the refusal names the server", strings.Contains(res.Body, "127.0.0.1"), false)

		local := lock(l.Locker, middleware.WithLocalOnOutage())
		s.serve(t, layers{local}, rs).Do(buy, "").Want(200, "degraded true")
		s.serve(t, layers{idempotent(l.Locker), local}, rs).Do(buy, "", key).WantRefusal(503, "backend_unavailable")
	})
}

func TestAPanicFreesTheLockAndReachesTheFrameworksRecovery(t *testing.T) {
	eachStack(t, func(t *testing.T, s stack) {
		l := rig.NewLocker(t)
		srv := s.serve(t, layers{recovery(), lock(l.Locker, middleware.WithWait(0))}, routes{buyRoute: func(w http.ResponseWriter, _ *http.Request) {
			_, _ = fmt.Fprint(w, "half an answer")
			panic("boom")
		}})
		for range 2 {
			srv.Do(buy, "").Want(500, "recovered: boom")
		}
	})
}

func TestWaitingDoesNotUseUpTheWriteTimeout(t *testing.T) {
	const timeout = 2 * time.Second
	l, runs := rig.NewLocker(t), new(rig.Counter)
	unlock := l.Hold(t, product)
	var answers []<-chan rig.Response
	for _, s := range stacks {
		for _, protocol := range rig.Protocols {
			answers = append(answers, s.serve(t, layers{lock(l.Locker, middleware.WithWait(rig.Patience))}, routes{buyRoute: runs.Serve},
				protocol, func(s *httptest.Server) { s.Config.WriteTimeout = timeout }).Start(buy, ""))
		}
	}
	l.AwaitWaiters(t, len(answers))
	time.Sleep(timeout)
	unlock()
	for _, answer := range answers {
		rig.Want(t, "status", (<-answer).Status, 200)
	}
}
