package recipes

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/httplock"
	"github.com/tierlock/tierlock/middleware"
)

// A service is three processes behind a balancer that takes them in turn.
type service struct {
	world
	handle http.HandlerFunc
	// firstReply, if set, stands in for the reply to the first request.
	firstReply     http.HandlerFunc
	requests, runs atomic.Int64
}

func created(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	w.WriteHeader(http.StatusCreated)
	_, _ = w.Write(body)
}

func (s *service) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	n := s.requests.Add(1)
	l := s.lockers[(n-1)%3]
	if n == 1 && s.firstReply != nil {
		defer s.firstReply(w, r)
		w = httptest.NewRecorder()
	}
	once := httplock.Idempotent(l, middleware.Anyone(), middleware.WithMaxResponse(1000))
	once(httplock.Lock(l, middleware.WithKey("stock"))(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.runs.Add(1)
		s.handle(w, r)
	}))).ServeHTTP(w, r)
}

func cutOff(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }

func reply(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

func TestClient(t *testing.T) {
	refuse := func(err error) http.HandlerFunc {
		refusal, _ := middleware.RefusalFor(err)
		return refusal.ServeHTTP
	}
	for _, c := range []struct {
		name           string
		trouble        func(*service)
		status         int
		err            error
		requests, runs int64 // no requests: as many as it takes
	}{
		{"a good day", func(*service) {}, 201, nil, 1, 1},
		{"a busy key", func(s *service) { time.AfterFunc(6*time.Second, s.Hold("stock")) }, 201, nil, 2, 1},
		{"an outage", func(s *service) { s.Down(); time.AfterFunc(20*time.Second, s.Up) }, 201, nil, 0, 1},
		{"a process that is closing", func(s *service) { _ = s.lockers[0].Close(s.Context()) }, 201, nil, 2, 1},
		{"a lost reply", func(s *service) { s.firstReply = cutOff }, 201, nil, 2, 1},
		{"a gateway's time-out", func(s *service) { s.firstReply = reply(504, "<html>") }, 201, nil, 2, 1},
		{"a reply that is cut short", func(s *service) {
			s.firstReply = func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Content-Length", "100") }
		}, 201, nil, 2, 1},
		{"a handler that outlasts the client's time-out", func(s *service) {
			s.handle = func(w http.ResponseWriter, r *http.Request) { time.Sleep(20 * time.Second); created(w, r) }
		}, 201, nil, 0, 1},
		{"sold out", func(s *service) { s.handle = reply(409, `{"code":"sold_out"}`) }, 409, nil, 1, 1},
		{"a stored 500", func(s *service) { s.handle = reply(500, "") }, 500, nil, 2, 1},
		{"a stored refusal", func(s *service) { s.handle = refuse(core.ErrBusy) }, 409, nil, 2, 1},
		{"a bad set-up", func(s *service) { s.firstReply = refuse(core.ErrUpgrade) }, 500, nil, 1, 1},
		{"a full queue", func(s *service) { s.firstReply = refuse(core.ErrOverloaded) }, 201, nil, 2, 1},
		{"a crash", func(s *service) {
			s.firstReply, s.handle = cutOff, func(http.ResponseWriter, *http.Request) { s.Kill(s.lockers[0]) }
		}, 500, errLookItUp, 2, 1},
		{"a lost reply that was too large to keep", func(s *service) {
			s.firstReply, s.handle = cutOff, reply(201, strings.Repeat("x", 2000))
		}, 410, errLookItUp, 2, 1},
		{"an outage past the deadline", func(s *service) { s.Down() }, 0, errLookItUp, 0, 0},
	} {
		inWorld(t, c.name, func(w world) {
			s := &service{world: w, handle: created}
			c.trouble(s)
			listener, client := listen()
			client.Timeout = 10 * time.Second
			server := &http.Server{Handler: s}
			w.start(func() { _ = server.Serve(listener) })
			defer server.Close()

			ctx, cancel := context.WithTimeout(w.Context(), time.Minute)
			defer cancel()
			status, answer, err := post(ctx, client, "http://shop.test/orders", "order-1", []byte(`{"sku":"hat"}`))
			w.wantErr("post", err, c.err)
			want(w, "status and runs", fmt.Sprint(status, s.runs.Load()), fmt.Sprint(c.status, c.runs))
			if status == http.StatusCreated {
				want(w, "answer", string(answer), `{"sku":"hat"}`)
			}
			if n := s.requests.Load(); c.requests > 0 && n != c.requests || n > 20 {
				w.Errorf("%d requests, want %d", n, c.requests)
			}
			pass(time.Second) // the server lingers over a connection that it has closed
		})
	}
}

func TestClientWaitsAsLongAsItIsTold(t *testing.T) {
	inWorld(t, "Retry-After", func(w world) {
		refusal := &middleware.Refusal{Status: 429, Code: middleware.CodeLimitReached, RetryAfter: 7 * time.Second}
		listener, client := listen()
		server := &http.Server{Handler: &service{world: w, handle: created, firstReply: refusal.ServeHTTP}}
		w.start(func() { _ = server.Serve(listener) })
		defer server.Close()
		began := time.Now()
		_, _, err := post(w.Context(), client, "http://shop.test/orders", "order-1", nil)
		w.wantErr("post", err, nil)
		want(w, "wait", time.Since(began), 7*time.Second)
	})
}
