package adaptertest

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/tierlock/tierlock/middleware"
	"github.com/tierlock/tierlock/middleware/internal/rig"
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

func theClientIsWrittenToAfterTheUnlockIfTheResponseFits(t *testing.T, s stack) {
	for size, held := range map[int]string{1: "", mebibyte: "", mebibyte + 1: product} {
		l, body := rig.NewLocker(t), strings.Repeat("x", size)
		h := s.build(layers{lock(l.Locker)}, routes{buyRoute: func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.Copy(w, struct{ io.Reader }{strings.NewReader(body)}) // which would use a ReadFrom
		}})
		rig.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			h.ServeHTTP(spy{w, func() { rig.Want(t, fmt.Sprint("held while writing ", size), l.Held(), held) }}, r)
		})).Do(buy, "").Want(200, body)
	}
}

func aSlowUploadHoldsNoLock(t *testing.T, s stack) {
	l := rig.NewLocker(t)
	srv := s.serve(t, layers{lock(l.Locker, middleware.WithWait(0))}, routes{buyRoute: func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(w, r.Body)
	}})
	conn := srv.Dial(buy+" HTTP/1.1", "Host: shop", "Content-Length: 4", "Expect: 100-continue", "Connection: close", "", "")
	answer := bufio.NewReader(conn)
	line, _ := answer.ReadString('\n') // which comes when the server starts to read
	rig.Want(t, "the first line", line, "HTTP/1.1 100 Continue\r\n")
	srv.Do(buy, "fast").Want(200, "fast")
	_, _ = io.WriteString(conn, "slow")
	rest, _ := io.ReadAll(answer)
	rig.Want(t, "the slow client's answer ends with its body", strings.HasSuffix(string(rest), "slow"), true)
}

func onlyABodyThatIsNeededIsLimited(t *testing.T, s stack) {
	count := routes{buyRoute: func(w http.ResponseWriter, r *http.Request) {
		n, err := io.Copy(io.Discard, r.Body)
		_, _ = fmt.Fprint(w, n, err)
	}}
	large := strings.Repeat(" ", 11*mebibyte)
	l := rig.NewLocker(t)
	s.serve(t, layers{lock(l.Locker), idempotent(l.Locker)}, count).Do(buy, large).Want(200, fmt.Sprint(len(large), nil))

	for _, needs := range []layer{lock(l.Locker, middleware.WithKey("sku", sku)), idempotent(l.Locker)} {
		// The refusal comes though the body never does.
		conn := s.serve(t, layers{needs}, count).Dial(buy+" HTTP/1.1", "Host: shop", key, fmt.Sprint("Content-Length: ", 10*mebibyte+1), "", "")
		line, _ := bufio.NewReader(conn).ReadString('\n')
		rig.Want(t, "the status line", line, "HTTP/1.1 413 Request Entity Too Large\r\n")
	}

	srv := s.serve(t, layers{idempotent(l.Locker, middleware.WithMaxBody(5))}, count)
	chunked := func(body string) rig.Response {
		return srv.Send(srv.Request(t.Context(), buy, struct{ io.Reader }{strings.NewReader(body)}, key))
	}
	chunked("123456").WantRefusal(413, "body_too_large", "5 bytes")
	chunked("12345").Want(200, "5 <nil>")
}

func overTheBudgetBuffersGiveWay(t *testing.T, s stack) {
	l, body := rig.NewLocker(t), strings.Repeat("x", 100<<10)
	echoBody := routes{buyRoute: func(w http.ResponseWriter, r *http.Request) {
		all, _ := io.ReadAll(r.Body)
		_, _ = w.Write(all)
	}}
	budget := middleware.WithBufferBudget(64 << 10)
	s.serve(t, layers{lock(l.Locker, budget)}, echoBody).Do(buy, body).Want(200, body)
	srv := s.serve(t, layers{idempotent(l.Locker, budget)}, echoBody)
	srv.Do(buy, body, key).WantRefusal(429, "too_many_waiters")
	srv.Do(buy, "small", key).Want(200, "small")
}

func aFlushGoesThroughWithTheLockHeld(t *testing.T, s stack) {
	for _, protocol := range rig.Protocols {
		l, g := rig.NewLocker(t), rig.NewGate(t)
		srv := s.serve(t, layers{lock(l.Locker)}, routes{buyRoute: func(w http.ResponseWriter, _ *http.Request) {
			rig.Want(t, "SetWriteDeadline", http.NewResponseController(w).SetWriteDeadline(time.Now().Add(rig.Patience)), nil)
			_, _ = io.WriteString(w, "first\n")
			w.(http.Flusher).Flush()
			g.Pass()
			_, _ = io.WriteString(w, "second")
		}}, protocol)
		res, err := srv.Client().Do(srv.Request(t.Context(), buy, nil))
		if err != nil {
			t.Fatal(err)
		}
		body := bufio.NewReader(res.Body)
		first, _ := body.ReadString('\n')
		rig.Want(t, "held while streaming", l.Held(), product)
		g.Open()
		rest, _ := io.ReadAll(body)
		rig.Want(t, "body", first+string(rest), "first\nsecond")
		_ = res.Body.Close()
	}
}

func aHijackGoesThroughWithTheLockHeld(t *testing.T, s stack) {
	l := rig.NewLocker(t)
	srv := s.serve(t, layers{idempotent(l.Locker), lock(l.Locker)}, routes{buyRoute: func(w http.ResponseWriter, _ *http.Request) {
		conn, _, err := w.(http.Hijacker).Hijack()
		if err != nil {
			t.Error(err)
			return
		}
		defer conn.Close()
		_, _ = io.WriteString(conn, "raw, holding "+l.Held())
	}})
	raw, _ := io.ReadAll(srv.Dial(buy+" HTTP/1.1", "Host: shop", key, "", ""))
	rig.Want(t, "what came", string(raw), "raw, holding "+product)
	srv.Settled(buy, "", key).WantRefusal(410, "response_not_stored")
}
