package middleware_test

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/tierlock/tierlock/middleware"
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

// wantLike compares all but the headers that are named, or that belong to one sending.
func (r response) wantLike(other response, except ...string) response {
	r.t.Helper()
	show := func(h http.Header) string {
		h = maps.Clone(h)
		for _, name := range append(except, "Date", "Content-Length", "X-Request-Id", "Idempotent-Replayed") {
			delete(h, name)
		}
		return fmt.Sprintf("%q", h)
	}
	want(r.t, "headers of "+r.request, show(r.header), show(other.header))
	return r.want(other.status, other.body)
}

// Each answer, first and replayed, is compared with that of the same service without tierlock.
func TestReplaysAreFaithfulUnderOtherMiddleware(t *testing.T) {
	others := layers{recovery(), requestID(), cors(), compression()}
	eachStack(t, func(t *testing.T, s stack) {
		l := newLocker(t)
		for proto, protocol := range protocols {
			bare := s.serve(t, others, answers, protocol)
			for outside := range len(others) + 1 {
				t.Run(fmt.Sprint(proto, " with ", outside, " outside"), func(t *testing.T) {
					srv := s.serve(t, slices.Insert(slices.Clone(others), outside, idempotent(l.Locker), lock(l.Locker, middleware.WithKey("k"))), answers, protocol)
					for line := range answers {
						ownKey := fmt.Sprint(key, line, proto, outside)
						headers := []string{ownKey, "Accept-Encoding: gzip", "Origin: https://a.example"}
						usual := bare.do(line, "", headers...)
						first := srv.do(line, "", headers...).wantLike(usual).wantReplayed(false)
						again := srv.do(line, "", headers...).wantLike(usual, "Set-Cookie").wantReplayed(true)
						want(t, "protocol", again.proto, proto)
						want(t, "replayed cookie", again.header.Get("Set-Cookie"), "")
						want(t, "request IDs", len(again.header.Values("X-Request-Id")), 1)
						want(t, "the request ID is new", again.header.Get("X-Request-Id") != first.header.Get("X-Request-Id"), outside > 1)

						if outside == len(others) { // so the retry's own headers decide
							headers = []string{ownKey, "Origin: https://b.example"}
							srv.do(line, "", headers...).wantLike(bare.do(line, "", headers...), "Set-Cookie").wantReplayed(true)
						}
					}
				})
			}
		}
	})
}

func TestHopByHopHeadersAreNotReplayed(t *testing.T) {
	eachStack(t, func(t *testing.T, s stack) {
		l := newLocker(t)
		srv := s.serve(t, layers{idempotent(l.Locker)}, routes{buyRoute: func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Connection", "x-hop")
			for _, name := range []string{"X-Hop", "Keep-Alive", "X-Kept"} {
				w.Header().Set(name, "1")
			}
		}})
		srv.do(buy, "", key)
		h := srv.do(buy, "", key).wantReplayed(true).header
		want(t, "headers", h.Get("Connection")+h.Get("X-Hop")+h.Get("Keep-Alive")+"|"+h.Get("X-Kept"), "|1")
	})
}

func TestRecoveryInsideHasItsAnswerStored(t *testing.T) {
	eachStack(t, func(t *testing.T, s stack) {
		l := newLocker(t)
		srv := s.serve(t, layers{idempotent(l.Locker), recovery()}, routes{buyRoute: func(http.ResponseWriter, *http.Request) { panic("boom") }})
		srv.do(buy, "", key).want(500, "recovered: boom")
		srv.do(buy, "", key).want(500, "recovered: boom").wantReplayed(true)
	})
}
