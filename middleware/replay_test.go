package middleware_test

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/tierlock/tierlock/middleware"
	"github.com/tierlock/tierlock/middleware/internal/rig"
)

var answers = routes{
	"POST /json": func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Location", "/orders/1")
		w.Header().Add("Link", "</a>")
		w.Header().Add("Link", "</b>, </a>")
		w.Header().Add("Vary", "Authorization")
		w.Header().Set("Set-Cookie", "session=1")
		w.WriteHeader(http.StatusCreated)
		_, _ = io.WriteString(w, `{"note":"`+strings.Repeat("long ", 1000))
		_, _ = w.Write([]byte(`"}`))
	},
	"POST /binary": func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/octet-stream")
		_, _ = w.Write([]byte("\x00\xff\x1f\x8b\r\n"))
	},
	"POST /sniffed":  func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "<html>hello") },
	"POST /nothing":  func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("X-Order", "1") },
	"POST /empty":    func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusAccepted) },
	"POST /204":      func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) },
	"POST /redirect": func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "/orders/1", http.StatusSeeOther) },
	"POST /error":    func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "declined", http.StatusBadGateway) },
}

// Each answer, first and replayed, is compared with that of the same service without tierlock.
func TestReplaysAreFaithfulUnderOtherMiddleware(t *testing.T) {
	others := layers{recovery(), requestID(), cors(), compression()}
	eachStack(t, func(t *testing.T, s stack) {
		l := rig.NewLocker(t)
		for proto, protocol := range rig.Protocols {
			bare := s.serve(t, others, answers, protocol)
			for outside := range len(others) + 1 {
				t.Run(fmt.Sprint(proto, " with ", outside, " outside"), func(t *testing.T) {
					srv := s.serve(t, slices.Insert(slices.Clone(others), outside, idempotent(l.Locker), lock(l.Locker, middleware.WithKey("k"))), answers, protocol)
					for line := range answers {
						ownKey := fmt.Sprint(key, line, proto, outside)
						headers := []string{ownKey, "Accept-Encoding: gzip", "Origin: https://a.example"}
						usual := bare.Do(line, "", headers...)
						first := srv.Do(line, "", headers...).WantLike(usual).WantReplayed(false)
						again := srv.Do(line, "", headers...).WantLike(usual, "Set-Cookie").WantReplayed(true)
						rig.Want(t, "protocol", again.Proto, proto)
						rig.Want(t, "replayed cookie", again.Header.Get("Set-Cookie"), "")
						rig.Want(t, "request IDs", len(again.Header.Values("X-Request-Id")), 1)
						rig.Want(t, "the request ID is new", again.Header.Get("X-Request-Id") != first.Header.Get("X-Request-Id"), outside > 1)

						if outside == len(others) { // so the retry's own headers decide
							headers = []string{ownKey, "Origin: https://b.example"}
							srv.Do(line, "", headers...).WantLike(bare.Do(line, "", headers...), "Set-Cookie").WantReplayed(true)
						}
					}
				})
			}
		}
	})
}

func TestRecoveryInsideHasItsAnswerStored(t *testing.T) {
	eachStack(t, func(t *testing.T, s stack) {
		l := rig.NewLocker(t)
		srv := s.serve(t, layers{idempotent(l.Locker), recovery()}, routes{buyRoute: func(http.ResponseWriter, *http.Request) { panic("boom") }})
		srv.Do(buy, "", key).Want(500, "recovered: boom")
		srv.Do(buy, "", key).Want(500, "recovered: boom").WantReplayed(true)
	})
}
