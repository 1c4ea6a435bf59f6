package adaptertest

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/middleware"
	"github.com/tierlock/tierlock/middleware/internal/rig"
)

func aKeyRunsOnce(t *testing.T, s stack) {
	l, runs := rig.NewLocker(t), new(rig.Counter)
	srv := s.serve(t, layers{idempotent(l.Locker)}, routes{
		buyRoute: runs.Serve, "DELETE /products/{id}/buy": runs.Serve, "GET /products/{id}/buy": runs.Serve,
	})
	srv.Do(buy, "", key).Want(200, "run 1").WantReplayed(false)
	srv.Do(buy, "", key).Want(200, "run 1").WantReplayed(true)
	srv.Do(buy, "", key+"2").Want(200, "run 2")
	srv.Do(buy, "").Want(200, "run 3")
	srv.Do(buy, "").Want(200, "run 4")
	srv.Do("GET /products/42/buy", "", key).Want(200, "run 5")
	srv.Do("DELETE /products/42/buy", "", key).WantRefusal(422, "idempotency_key_reused")
	srv.Do("POST /products/43/buy", "", key).WantRefusal(422, "idempotency_key_reused")
}

func keysAsClientsSendThem(t *testing.T, s stack) {
	l, runs := rig.NewLocker(t), new(rig.Counter)
	srv := s.serve(t, layers{idempotent(l.Locker, middleware.Required())}, routes{buyRoute: func(w http.ResponseWriter, r *http.Request) {
		own, _ := middleware.IdempotencyKey(r.Context())
		_, _ = fmt.Fprint(w, own, runs.Add(1))
	}})
	with := func(values ...string) rig.Response {
		for i := range values {
			values[i] = "idempotency-key: " + values[i]
		}
		return srv.Do(buy, "", values...)
	}
	for _, same := range [][]string{{`"a b"`}, {`a b`}, {"\t a b  "}, {`  "a b" `}, {`a b`, `"a b"`}, {`a b, a b`},
		{`"a b";v=1`}, {`"a b"; x; note="c, \"d\"";n=-1.5, a b`}} {
		with(same...).Want(200, "a b1")
	}
	with(`A b;v=1`).Want(200, "A b;v=12") // a bare key has no parameters
	with(strings.Repeat("k", 255)).Want(200, strings.Repeat("k", 255)+"3")
	for cause, bad := range map[string][]string{
		"empty": {""}, "is empty": {`""`}, "255": {strings.Repeat("k", 256)}, "quotes": {`"a`}, "whole key": {`"a";v="b`},
		"backslash": {`"a\b"`}, "ASCII": {"clé"}, "conflicting": {"a", "b"}, "conflicting values": {"a, b"},
	} {
		with(bad...).WantRefusal(400, "invalid_key", "Idempotency-Key", cause)
	}
	with().WantRefusal(400, "missing_idempotency_key", "Idempotency-Key")
	rig.Want(t, "runs", runs.Load(), 3)
}

func oneCallerNeverGetsAnothersResponse(t *testing.T, s stack) {
	type contextKey string
	auth := layer{outside: func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			user, _ := url.QueryUnescape(r.Header.Get("X-User"))
			next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), contextKey("user"), user)))
		})
	}}
	pieces := []string{"a", "a:", ":a", "a:a", "%3A", "a\x00", "\x01a", "\xff", "\xfe", "A", " a", strings.Repeat("a", 2000)}
	l, runs := rig.NewLocker(t), new(rig.Counter)
	srv := s.serve(t, layers{auth, idempotentFor(l.Locker, middleware.Value(contextKey("user")))}, routes{buyRoute: runs.Serve})
	s.serve(t, layers{idempotent(l.Locker)}, routes{buyRoute: http.NotFound}).Do(buy, "", "Idempotency-Key: a")
	for _, replay := range []bool{false, true} {
		n := 0
		for _, caller := range pieces {
			for _, k := range pieces[:5] {
				n++
				srv.Do(buy, "", "X-User: "+url.QueryEscape(caller), "Idempotency-Key: "+k).Want(200, fmt.Sprint("run ", n)).WantReplayed(replay)
			}
		}
	}
	srv.Do(buy, "", "Idempotency-Key: a").WantRefusal(400, "invalid_key", `"user"`)
}

func aDuplicateOfARunningRequest(t *testing.T, s stack) {
	l, g, runs := rig.NewLocker(t), rig.NewGate(t), new(rig.Counter)
	rs := routes{buyRoute: func(w http.ResponseWriter, r *http.Request) {
		g.Pass()
		runs.Serve(w, r)
	}}
	awaiting := func(d time.Duration) rig.Server {
		return s.serve(t, layers{idempotent(l.Locker, middleware.WithAwaitResult(d))}, rs)
	}
	srv := awaiting(0)
	first := srv.Start(buy, "", key)
	<-g.Entered
	patient := awaiting(rig.Patience).Start(buy, "", key)
	srv.Do(buy, "", key).WantRefusal(409, "request_in_progress")
	srv.Do(buy, "other", key).WantRefusal(422, "idempotency_key_reused")
	awaiting(time.Millisecond).Do(buy, "", key).WantRefusal(409, "request_in_progress")
	g.Open()
	(<-first).Want(200, "run 1").WantReplayed(false)
	(<-patient).Want(200, "run 1").WantReplayed(true)
}

func whichAnswersAreStored(t *testing.T, s stack) {
	l := rig.NewLocker(t)
	for answer, stored := range map[string]bool{
		"201": true, "400": true, "403": true, "409": true, "500": true, "503": true, "307": false, "308": false, "401": false, "429": false, "402&nothing": false,
	} {
		runs := new(rig.Counter)
		status, _ := strconv.Atoi(answer[:3])
		srv := s.serve(t, layers{idempotent(l.Locker)}, routes{buyRoute: func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Query().Has("nothing") {
				middleware.NothingHappened(r.Context())
			}
			w.WriteHeader(status)
			runs.Serve(w, r)
		}})
		srv.Do(buy+"?"+answer, "", key+answer).Want(status, "run 1")
		srv.Do(buy+"?"+answer, "", key+answer).Want(status, map[bool]string{true: "run 1", false: "run 2"}[stored]).WantReplayed(stored)
	}
}

func aBusyLockIsNeverAKeysAnswer(t *testing.T, s stack) {
	for _, order := range [][]int{{0, 1}, {1, 0}, {0, 1, 0}} {
		l, runs := rig.NewLocker(t), new(rig.Counter)
		both := layers{idempotent(l.Locker), lock(l.Locker, middleware.WithWait(0))}
		var ls layers
		for _, i := range order {
			ls = append(ls, both[i])
		}
		srv := s.serve(t, ls, routes{buyRoute: runs.Serve})
		unlock := l.Hold(t, product)
		srv.Do(buy, "", key).WantRefusal(409, "lock_busy")
		unlock()
		srv.Do(buy, "", key).Want(200, "run 1").WantReplayed(false)
		srv.Do(buy, "", key).Want(200, "run 1").WantReplayed(true)
	}
}

func afterAPanicTheOutcomeIsUnknownUnlessRerunsAreOn(t *testing.T, s stack) {
	l, runs := rig.NewLocker(t), new(rig.Counter)
	rs := routes{buyRoute: func(w http.ResponseWriter, r *http.Request) {
		if runs.Add(1) == 1 {
			panic("boom")
		}
		_, _ = fmt.Fprint(w, "rerun ", core.IsRerun(r.Context()))
	}}
	srv := s.serve(t, layers{recovery(), idempotent(l.Locker)}, rs)
	srv.Do(buy, "", key).Want(500, "recovered: boom")
	srv.Do(buy, "", key).WantRefusal(500, "outcome_unknown")
	s.serve(t, layers{idempotent(l.Locker, middleware.WithRerun())}, rs).Do(buy, "", key).Want(200, "rerun true")
	srv.Do(buy, "", key).Want(200, "rerun true").WantReplayed(true)
	rig.Want(t, "runs", runs.Load(), 2)
}

func aResponseThatCannotBeKeptIsRememberedAsDone(t *testing.T, s stack) {
	l := rig.NewLocker(t)
	for _, flush := range []bool{false, true} {
		runs, ownKey := new(rig.Counter), fmt.Sprint(key, flush)
		srv := s.serve(t, layers{idempotent(l.Locker, middleware.WithMaxResponse(10))}, routes{buyRoute: func(w http.ResponseWriter, _ *http.Request) {
			runs.Add(1)
			w.WriteHeader(http.StatusCreated)
			if _, _ = io.WriteString(w, "over "); flush {
				w.(http.Flusher).Flush()
			}
			_, _ = io.WriteString(w, "the limit")
		}})
		srv.Do(buy, "", ownKey).Want(201, "over the limit")
		rig.Want(t, "original status", srv.Do(buy, "", ownKey).WantRefusal(410, "response_not_stored", "201").OriginalStatus, 201)
		rig.Want(t, "runs", runs.Load(), 1)
	}
}

func theHandlerRunsOnAfterItsClientHasLeft(t *testing.T, s stack) {
	for _, lockInside := range []bool{true, false} {
		l, g := rig.NewLocker(t), rig.NewGate(t)
		client := make(chan context.Context, 1)
		ls := layers{lock(l.Locker), idempotent(l.Locker)}
		if lockInside {
			ls[0], ls[1] = ls[1], ls[0]
		}
		h := s.build(ls, routes{buyRoute: func(w http.ResponseWriter, r *http.Request) {
			g.Pass()
			_, _ = fmt.Fprint(w, "context: ", r.Context().Err(), ", holding ", l.Held())
		}})
		srv := rig.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("X-First") != "" {
				client <- r.Context()
			}
			h.ServeHTTP(w, r)
		}))
		conn := srv.Dial(buy+" HTTP/1.1", "Host: shop", "X-First: yes", key, "", "")
		<-g.Entered
		_ = conn.Close()
		<-(<-client).Done()
		g.Open()
		srv.Settled(buy, "", key).Want(200, "context: <nil>, holding "+product).WantReplayed(true)
	}
}

func aDeadlineOrALostLockStillCancelsTheHandler(t *testing.T, s stack) {
	l := rig.NewLocker(t)
	rs := routes{buyRoute: func(w http.ResponseWriter, r *http.Request) {
		<-r.Context().Done()
		_, _ = fmt.Fprint(w, context.Cause(r.Context()))
	}}
	for cause, around := range map[error]func(time.Duration) layer{
		core.ErrLost:             func(d time.Duration) layer { return lock(l.Locker, middleware.WithLockOptions(core.HoldFor(d))) },
		context.DeadlineExceeded: func(d time.Duration) layer { return layer{outside: rig.Deadline(d)} },
	} {
		rig.UntilItRuns(t, func(limit time.Duration) bool {
			ownKey := fmt.Sprint(key, cause, limit)
			res := s.serve(t, layers{around(limit), idempotent(l.Locker)}, rs).Do(buy, "", ownKey)
			if res.Status != 200 {
				return false
			}
			res.Want(200, cause.Error())
			s.serve(t, layers{idempotent(l.Locker)}, rs).Do(buy, "", ownKey).WantLike(res).WantReplayed(true)
			return true
		})
	}
}

func aKeyFromElsewhere(t *testing.T, s stack) {
	l, runs := rig.NewLocker(t), new(rig.Counter)
	webhook := s.serve(t, layers{idempotent(l.Locker, middleware.WithKeyFrom(sku))}, routes{buyRoute: runs.Serve})
	webhook.Do(buy, `{"sku":"evt_1"}`, key).Want(200, "run 1")
	webhook.Do(buy, `{"sku":"evt_1"}`).Want(200, "run 1")
	webhook.Do(buy, `{"sku":"evt_2"}`, key).Want(200, "run 2")
	webhook.Do(buy, `{}`, key).WantRefusal(400, "missing_idempotency_key")

	renamed := s.serve(t, layers{idempotent(l.Locker, middleware.WithHeader("x-request-key"))}, routes{buyRoute: runs.Serve})
	renamed.Do(buy, "", "X-Request-Key: 1", key).Want(200, "run 3")
	renamed.Do(buy, "", "X-Request-Key: 1").Want(200, "run 3")
	renamed.Do(buy, "", key).Want(200, "run 4")
}
