package middleware_test

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"strings"
	"testing"
	"time"

	"github.com/tierlock/tierlock/middleware"
)

const mebibyte = 1 << 20

// A spy sees each write to the client.
type spy struct {
	http.ResponseWriter
	see func()
}

func (s spy) Write(p []byte) (int, error) {
	s.see()
	return s.ResponseWriter.Write(p)
}

func TestTheClientIsWrittenToAfterTheUnlockIfTheResponseFits(t *testing.T) {
	eachStack(t, func(t *testing.T, s stack) {
		for size, held := range map[int]string{1: "", mebibyte: "", mebibyte + 1: product} {
			l, body := newLocker(t), strings.Repeat("x", size)
			h := s.build(layers{lock(l.Locker)}, routes{buyRoute: func(w http.ResponseWriter, _ *http.Request) {
				_, _ = io.Copy(w, struct{ io.Reader }{strings.NewReader(body)}) // which would use a ReadFrom
			}})
			serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				h.ServeHTTP(spy{w, func() { want(t, fmt.Sprint("held while writing ", size), l.held(), held) }}, r)
			})).do(buy, "").want(200, body)
		}
	})
}

func TestASlowUploadHoldsNoLock(t *testing.T) {
	eachStack(t, func(t *testing.T, s stack) {
		l := newLocker(t)
		srv := s.serve(t, layers{lock(l.Locker, middleware.WithWait(0))}, routes{buyRoute: func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(w, r.Body)
		}})
		conn := srv.dial(buy+" HTTP/1.1", "Host: shop", "Content-Length: 4", "Expect: 100-continue", "Connection: close", "", "")
		answer := bufio.NewReader(conn)
		line, _ := answer.ReadString('\n') // which comes when the server starts to read
		want(t, "the first line", line, "HTTP/1.1 100 Continue\r\n")
		srv.do(buy, "fast").want(200, "fast")
		_, _ = io.WriteString(conn, "slow")
		rest, _ := io.ReadAll(answer)
		want(t, "the slow client's answer ends with its body", strings.HasSuffix(string(rest), "slow"), true)
	})
}

func TestOnlyABodyThatIsNeededIsLimited(t *testing.T) {
	count := routes{buyRoute: func(w http.ResponseWriter, r *http.Request) {
		n, err := io.Copy(io.Discard, r.Body)
		_, _ = fmt.Fprint(w, n, err)
	}}
	large := strings.Repeat(" ", 11*mebibyte)
	eachStack(t, func(t *testing.T, s stack) {
		l := newLocker(t)
		s.serve(t, layers{lock(l.Locker), idempotent(l.Locker)}, count).do(buy, large).want(200, fmt.Sprint(len(large), nil))

		for _, needs := range []layer{lock(l.Locker, middleware.WithKey("sku", sku)), idempotent(l.Locker)} {
			// The refusal comes though the body never does.
			conn := s.serve(t, layers{needs}, count).dial(buy+" HTTP/1.1", "Host: shop", key, fmt.Sprint("Content-Length: ", 10*mebibyte+1), "", "")
			line, _ := bufio.NewReader(conn).ReadString('\n')
			want(t, "the status line", line, "HTTP/1.1 413 Request Entity Too Large\r\n")
		}

		srv := s.serve(t, layers{idempotent(l.Locker, middleware.WithMaxBody(5))}, count)
		chunked := func(body string) response {
			return srv.send(srv.request(t.Context(), buy, struct{ io.Reader }{strings.NewReader(body)}, key))
		}
		chunked("123456").wantRefusal(413, "body_too_large", "5 bytes")
		chunked("12345").want(200, "5 <nil>")
	})
}

func TestOverTheBudgetBuffersGiveWay(t *testing.T) {
	eachStack(t, func(t *testing.T, s stack) {
		l, body := newLocker(t), strings.Repeat("x", 100<<10)
		echoBody := routes{buyRoute: func(w http.ResponseWriter, r *http.Request) {
			all, _ := io.ReadAll(r.Body)
			_, _ = w.Write(all)
		}}
		budget := middleware.WithBufferBudget(64 << 10)
		s.serve(t, layers{lock(l.Locker, budget)}, echoBody).do(buy, body).want(200, body)
		srv := s.serve(t, layers{idempotent(l.Locker, budget)}, echoBody)
		srv.do(buy, body, key).wantRefusal(429, "too_many_waiters")
		srv.do(buy, "small", key).want(200, "small")
	})
}

func TestAFlushGoesThroughWithTheLockHeld(t *testing.T) {
	eachStack(t, func(t *testing.T, s stack) {
		for _, protocol := range protocols {
			l, g := newLocker(t), newGate(t)
			srv := s.serve(t, layers{lock(l.Locker)}, routes{buyRoute: func(w http.ResponseWriter, _ *http.Request) {
				want(t, "SetWriteDeadline", http.NewResponseController(w).SetWriteDeadline(time.Now().Add(patience)), nil)
				_, _ = io.WriteString(w, "first\n")
				w.(http.Flusher).Flush()
				g.pass()
				_, _ = io.WriteString(w, "second")
			}}, protocol)
			res, err := srv.Client().Do(srv.request(t.Context(), buy, nil))
			if err != nil {
				t.Fatal(err)
			}
			body := bufio.NewReader(res.Body)
			first, _ := body.ReadString('\n')
			want(t, "held while streaming", l.held(), product)
			g.open()
			rest, _ := io.ReadAll(body)
			want(t, "body", first+string(rest), "first\nsecond")
			_ = res.Body.Close()
		}
	})
}

func TestAHijackGoesThroughWithTheLockHeld(t *testing.T) {
	eachStack(t, func(t *testing.T, s stack) {
		l := newLocker(t)
		srv := s.serve(t, layers{idempotent(l.Locker), lock(l.Locker)}, routes{buyRoute: func(w http.ResponseWriter, _ *http.Request) {
			conn, _, err := w.(http.Hijacker).Hijack()
			if err != nil {
				t.Error(err)
				return
			}
			defer conn.Close()
			_, _ = io.WriteString(conn, "raw, holding "+l.held())
		}})
		raw, _ := io.ReadAll(srv.dial(buy+" HTTP/1.1", "Host: shop", key, "", ""))
		want(t, "what came", string(raw), "raw, holding "+product)
		settled(srv, buy, "", key).wantRefusal(410, "response_not_stored")
	})
}

// Gin's and Echo's own writers take 103 for the final status.
func TestEarlyHintsAndTrailersGetThrough(t *testing.T) {
	l := newLocker(t)
	for _, protocol := range protocols {
		srv := serve(t, muxRoutes(layers{lock(l.Locker)}, routes{buyRoute: func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusEarlyHints)
			w.Header().Set("Trailer", "X-Sum")
			w.WriteHeader(http.StatusCreated)
			_, _ = io.WriteString(w, "made")
			w.Header().Set("X-Sum", "7")
			w.Header().Set("X-Late", "too late")
		}}), protocol)
		hint := 0
		ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{Got1xxResponse: func(status int, _ textproto.MIMEHeader) error {
			hint = status
			return nil
		}})
		res := srv.send(srv.request(ctx, buy, nil)).want(201, "made")
		want(t, "hint", hint, 103)
		want(t, "trailer", res.trailer.Get("X-Sum"), "7")
		want(t, "late header", res.header.Get("X-Late"), "")
	}
}
