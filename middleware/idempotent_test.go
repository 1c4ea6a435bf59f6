package middleware_test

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
)

const key = "Idempotency-Key: 8e03978e-40d5-43e8-bc93-6894a57f9324"

// settled repeats a request until its first attempt is no longer running.
func settled(srv server, line, body string, headers ...string) (res response) {
	srv.t.Helper()
	eventually(srv.t, "the first attempt to end", func() bool {
		res = srv.do(line, body, headers...)
		return res.status != http.StatusConflict
	})
	return res
}

func TestAKeyRunsOnce(t *testing.T) {
	eachStack(t, func(t *testing.T, s stack) {
		l, runs := newLocker(t), new(counter)
		srv := s.serve(t, layers{idempotent(l.Locker)}, routes{
			buyRoute: runs.serve, "DELETE /products/{id}/buy": runs.serve, "GET /products/{id}/buy": runs.serve,
		})
		srv.do(buy, "", key).want(200, "run 1").wantReplayed(false)
		srv.do(buy, "", key).want(200, "run 1").wantReplayed(true)
		srv.do(buy, "", key+"2").want(200, "run 2")
		srv.do(buy, "").want(200, "run 3")
		srv.do(buy, "").want(200, "run 4")
		srv.do("GET /products/42/buy", "", key).want(200, "run 5")
		srv.do("DELETE /products/42/buy", "", key).wantRefusal(422, "idempotency_key_reused")
		srv.do("POST /products/43/buy", "", key).wantRefusal(422, "idempotency_key_reused")
	})
}

func TestKeysAsClientsSendThem(t *testing.T) {
	eachStack(t, func(t *testing.T, s stack) {
		l, runs := newLocker(t), new(counter)
		srv := s.serve(t, layers{idempotent(l.Locker, middleware.Required())}, routes{buyRoute: func(w http.ResponseWriter, r *http.Request) {
			own, _ := middleware.IdempotencyKey(r.Context())
			_, _ = fmt.Fprint(w, own, runs.Add(1))
		}})
		with := func(values ...string) response {
			for i := range values {
				values[i] = "idempotency-key: " + values[i]
			}
			return srv.do(buy, "", values...)
		}
		for _, same := range [][]string{{`"a b"`}, {`a b`}, {"\t a b  "}, {`  "a b" `}, {`a b`, `"a b"`}, {`a b, a b`}} {
			with(same...).want(200, "a b1")
		}
		with(`A b`).want(200, "A b2")
		with(strings.Repeat("k", 255)).want(200, strings.Repeat("k", 255)+"3")
		for cause, bad := range map[string][]string{
			"empty": {""}, "is empty": {`""`}, "255": {strings.Repeat("k", 256)}, "quotes": {`"a`},
			"backslash": {`"a\b"`}, "ASCII": {"clé"}, "conflicting": {"a", "b"}, "conflicting values": {"a, b"},
		} {
			with(bad...).wantRefusal(400, "invalid_key", "Idempotency-Key", cause)
		}
		with().wantRefusal(400, "missing_idempotency_key", "Idempotency-Key")
		want(t, "runs", runs.Load(), 3)
	})
}

func TestOneCallerNeverGetsAnothersResponse(t *testing.T) {
	auth := store(func(r *http.Request) (string, bool) {
		user, err := url.QueryUnescape(r.Header.Get("X-User"))
		return user, err == nil && user != ""
	})
	pieces := []string{"a", "a:", ":a", "a:a", "%3A", "a\x00", "\x01a", "\xff", "\xfe", "A", " a", strings.Repeat("a", 2000)}
	eachStack(t, func(t *testing.T, s stack) {
		l, runs := newLocker(t), new(counter)
		srv := s.serve(t, layers{auth, idempotentFor(l.Locker, middleware.Value("user"))}, routes{buyRoute: runs.serve})
		s.serve(t, layers{idempotent(l.Locker)}, routes{buyRoute: http.NotFound}).do(buy, "", "Idempotency-Key: a")
		for _, replay := range []bool{false, true} {
			n := 0
			for _, caller := range pieces {
				for _, k := range pieces[:5] {
					n++
					srv.do(buy, "", "X-User: "+url.QueryEscape(caller), "Idempotency-Key: "+k).want(200, fmt.Sprint("run ", n)).wantReplayed(replay)
				}
			}
		}
		srv.do(buy, "", "Idempotency-Key: a").wantRefusal(400, "invalid_key", `"user"`)
	})
}

func TestADuplicateOfARunningRequest(t *testing.T) {
	eachStack(t, func(t *testing.T, s stack) {
		l, g, runs := newLocker(t), newGate(t), new(counter)
		rs := routes{buyRoute: func(w http.ResponseWriter, r *http.Request) {
			g.pass()
			runs.serve(w, r)
		}}
		awaiting := func(d time.Duration) server {
			return s.serve(t, layers{idempotent(l.Locker, middleware.WithAwaitResult(d))}, rs)
		}
		srv := awaiting(0)
		first := srv.start(buy, "", key)
		<-g.entered
		patient := awaiting(patience).start(buy, "", key)
		srv.do(buy, "", key).wantRefusal(409, "request_in_progress")
		srv.do(buy, "other", key).wantRefusal(422, "idempotency_key_reused")
		awaiting(time.Millisecond).do(buy, "", key).wantRefusal(409, "request_in_progress")
		g.open()
		(<-first).want(200, "run 1").wantReplayed(false)
		(<-patient).want(200, "run 1").wantReplayed(true)
	})
}

func TestWhichAnswersAreStored(t *testing.T) {
	eachStack(t, func(t *testing.T, s stack) {
		l := newLocker(t)
		for answer, stored := range map[string]bool{
			"201": true, "400": true, "403": true, "409": true, "500": true, "503": true, "401": false, "429": false, "402&nothing": false,
		} {
			runs := new(counter)
			status, _ := strconv.Atoi(answer[:3])
			srv := s.serve(t, layers{idempotent(l.Locker)}, routes{buyRoute: func(w http.ResponseWriter, r *http.Request) {
				if r.URL.Query().Has("nothing") {
					middleware.NothingHappened(r.Context())
				}
				w.WriteHeader(status)
				runs.serve(w, r)
			}})
			srv.do(buy+"?"+answer, "", key+answer).want(status, "run 1")
			srv.do(buy+"?"+answer, "", key+answer).want(status, map[bool]string{true: "run 1", false: "run 2"}[stored]).wantReplayed(stored)
		}
	})
}

func TestABusyLockIsNeverAKeysAnswer(t *testing.T) {
	eachStack(t, func(t *testing.T, s stack) {
		for _, order := range [][]int{{0, 1}, {1, 0}, {0, 1, 0}} {
			l, runs := newLocker(t), new(counter)
			both := layers{idempotent(l.Locker), lock(l.Locker, middleware.WithWait(0))}
			var ls layers
			for _, i := range order {
				ls = append(ls, both[i])
			}
			srv := s.serve(t, ls, routes{buyRoute: runs.serve})
			unlock := l.hold(t, product)
			srv.do(buy, "", key).wantRefusal(409, "lock_busy")
			unlock()
			srv.do(buy, "", key).want(200, "run 1").wantReplayed(false)
			srv.do(buy, "", key).want(200, "run 1").wantReplayed(true)
		}
	})
}

func TestAfterAPanicTheOutcomeIsUnknownUnlessRerunsAreOn(t *testing.T) {
	eachStack(t, func(t *testing.T, s stack) {
		l, runs := newLocker(t), new(counter)
		rs := routes{buyRoute: func(w http.ResponseWriter, r *http.Request) {
			if runs.Add(1) == 1 {
				panic("boom")
			}
			_, _ = fmt.Fprint(w, "rerun ", core.IsRerun(r.Context()))
		}}
		srv := s.serve(t, layers{recovery(), idempotent(l.Locker)}, rs)
		srv.do(buy, "", key).want(500, "recovered: boom")
		srv.do(buy, "", key).wantRefusal(500, "outcome_unknown")
		s.serve(t, layers{idempotent(l.Locker, middleware.WithRerun())}, rs).do(buy, "", key).want(200, "rerun true")
		srv.do(buy, "", key).want(200, "rerun true").wantReplayed(true)
		want(t, "runs", runs.Load(), 2)
	})
}

func TestAResponseThatCannotBeKeptIsRememberedAsDone(t *testing.T) {
	eachStack(t, func(t *testing.T, s stack) {
		l := newLocker(t)
		for _, body := range []string{"flushed", "over the limit"} {
			runs := new(counter)
			srv := s.serve(t, layers{idempotent(l.Locker, middleware.WithMaxResponse(10))}, routes{buyRoute: func(w http.ResponseWriter, _ *http.Request) {
				runs.Add(1)
				w.WriteHeader(http.StatusCreated)
				if _, _ = io.WriteString(w, body); body == "flushed" {
					w.(http.Flusher).Flush()
				}
			}})
			srv.do(buy, "", key+body).want(201, body)
			want(t, "original status", srv.do(buy, "", key+body).wantRefusal(410, "response_not_stored", "201").OriginalStatus, 201)
			want(t, "runs", runs.Load(), 1)
		}
	})
}

func TestTheHandlerRunsOnAfterItsClientHasLeft(t *testing.T) {
	eachStack(t, func(t *testing.T, s stack) {
		for _, lockInside := range []bool{true, false} {
			l, g := newLocker(t), newGate(t)
			client := make(chan context.Context, 1)
			ls := layers{lock(l.Locker), idempotent(l.Locker)}
			if lockInside {
				ls[0], ls[1] = ls[1], ls[0]
			}
			h := s.build(ls, routes{buyRoute: func(w http.ResponseWriter, r *http.Request) {
				g.pass()
				_, _ = fmt.Fprint(w, "context: ", r.Context().Err(), ", holding ", l.held())
			}})
			srv := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if r.Header.Get("X-First") != "" {
					client <- r.Context()
				}
				h.ServeHTTP(w, r)
			}))
			conn := srv.dial(buy+" HTTP/1.1", "Host: shop", "X-First: yes", key, "", "")
			<-g.entered
			_ = conn.Close()
			<-(<-client).Done()
			g.open()
			settled(srv, buy, "", key).want(200, "context: <nil>, holding "+product).wantReplayed(true)
		}
	})
}

func TestADeadlineOrALostLockStillCancelsTheHandler(t *testing.T) {
	eachStack(t, func(t *testing.T, s stack) {
		l := newLocker(t)
		rs := routes{buyRoute: func(w http.ResponseWriter, r *http.Request) {
			<-r.Context().Done()
			_, _ = fmt.Fprint(w, context.Cause(r.Context()))
		}}
		// On a slow machine the end may come before the handler starts, and then it does not.
		untilItRuns := func(build func(time.Duration) http.Handler) (res response) {
			for d := 10 * time.Millisecond; d < patience && res.status != 200; d *= 4 {
				res = serve(t, build(d)).do(buy, "", key+t.Name()+strconv.Itoa(int(time.Now().UnixNano())))
			}
			return res
		}
		untilItRuns(func(d time.Duration) http.Handler {
			return s.build(layers{lock(l.Locker, middleware.WithLockOptions(core.HoldFor(d))), idempotent(l.Locker)}, rs)
		}).want(200, core.ErrLost.Error())
		untilItRuns(func(d time.Duration) http.Handler {
			h := s.build(layers{idempotent(l.Locker)}, rs)
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				ctx, cancel := context.WithTimeout(r.Context(), d)
				defer cancel()
				h.ServeHTTP(w, r.WithContext(ctx))
			})
		}).want(200, context.DeadlineExceeded.Error())
	})
}

func TestAKeyFromElsewhere(t *testing.T) {
	eachStack(t, func(t *testing.T, s stack) {
		l, runs := newLocker(t), new(counter)
		webhook := s.serve(t, layers{idempotent(l.Locker, middleware.WithKeyFrom(sku))}, routes{buyRoute: runs.serve})
		webhook.do(buy, `{"sku":"evt_1"}`, key).want(200, "run 1")
		webhook.do(buy, `{"sku":"evt_1"}`).want(200, "run 1")
		webhook.do(buy, `{"sku":"evt_2"}`, key).want(200, "run 2")
		webhook.do(buy, `{}`, key).wantRefusal(400, "missing_idempotency_key")

		renamed := s.serve(t, layers{idempotent(l.Locker, middleware.WithHeader("x-request-key"))}, routes{buyRoute: runs.serve})
		renamed.do(buy, "", "X-Request-Key: 1", key).want(200, "run 3")
		renamed.do(buy, "", "X-Request-Key: 1").want(200, "run 3")
		renamed.do(buy, "", key).want(200, "run 4")
	})
}

func TestAKeyIsNewAfterItsRetention(t *testing.T) {
	l, runs := newLocker(t), new(counter)
	srv := stacks[0].serve(t, layers{idempotent(l.Locker, middleware.WithRetention(time.Millisecond))}, routes{buyRoute: runs.serve})
	srv.do(buy, "", key).want(200, "run 1")
	time.Sleep(2 * time.Millisecond)
	srv.do(buy, "", key).want(200, "run 2")
}
