package adaptertest

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/tierlock/tierlock/middleware/internal/rig"
)

func hopByHopHeadersAreNotReplayed(t *testing.T, s stack) {
	l := rig.NewLocker(t)
	srv := s.serve(t, layers{idempotent(l.Locker)}, routes{buyRoute: func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Connection", "x-hop")
		for _, name := range []string{"X-Hop", "Keep-Alive", "X-Kept"} {
			w.Header().Set(name, "1")
		}
	}})
	srv.Do(buy, "", key)
	h := srv.Do(buy, "", key).WantReplayed(true).Header
	rig.Want(t, "headers", h.Get("Connection")+h.Get("X-Hop")+h.Get("Keep-Alive")+"|"+h.Get("X-Kept"), "|1")
}

func trailersAreReplayed(t *testing.T, s stack) {
	const undeclared = http.TrailerPrefix + "X-Sum"
	for name, c := range map[string]struct {
		declare, early, late string
		flush                bool
	}{
		"declared":           {declare: "X-Sum", late: "X-Sum"},
		"declared, flushed":  {declare: "x-sum", late: "X-Sum", flush: true},
		"declared, replaced": {declare: "X-Sum", early: "X-Sum", late: "X-Sum"},
		"prefixed, early":    {early: undeclared},
		"prefixed, late":     {late: undeclared},
		"prefixed, flushed":  {late: undeclared, flush: true},
	} {
		rs := routes{buyRoute: func(w http.ResponseWriter, _ *http.Request) {
			if c.declare != "" {
				w.Header().Set("Trailer", c.declare)
			}
			if c.early != "" {
				w.Header().Set(c.early, "6")
			}
			if _, _ = io.WriteString(w, "made"); c.flush {
				w.(http.Flusher).Flush()
			}
			if c.late != "" {
				w.Header().Set(c.late, "7")
			}
		}}
		for proto, protocol := range rig.Protocols {
			l := rig.NewLocker(t)
			usual := s.serve(t, nil, rs, protocol).Do(buy, "")
			srv := s.serve(t, layers{idempotent(l.Locker), lock(l.Locker)}, rs, protocol)
			for _, replayed := range []bool{false, true} {
				res := srv.Do(buy, "", key).WantLike(usual).WantReplayed(replayed)
				rig.Want(t, fmt.Sprint(name, " on ", proto, ", replayed ", replayed), fmt.Sprint(res.Trailer), fmt.Sprint(usual.Trailer))
			}
		}
	}
}

func aFlushedAnswerThatFitsIsReplayed(t *testing.T, s stack) {
	// The server chooses a Content-Type from what it has at the first flush.
	for _, pieces := range [][]string{{"one ", "two"}, {"", "<html>"}, {"<ht", "ml>"}} {
		l := rig.NewLocker(t)
		rs := routes{buyRoute: func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusCreated)
			for _, piece := range pieces {
				_, _ = io.WriteString(w, piece)
				w.(http.Flusher).Flush()
			}
		}}
		usual := s.serve(t, nil, rs).Do(buy, "").Want(201, strings.Join(pieces, ""))
		srv := s.serve(t, layers{idempotent(l.Locker), lock(l.Locker)}, rs)
		srv.Do(buy, "", key).WantLike(usual).WantReplayed(false)
		srv.Do(buy, "", key).WantLike(usual).WantReplayed(true)
	}
}

func aProxiedAnswerIsReplayed(t *testing.T, s stack) {
	l, runs, answer := rig.NewLocker(t), new(rig.Counter), strings.Repeat("x", 3000)
	upstream := rig.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		runs.Add(1)
		_, _ = io.WriteString(w, answer)
	}))
	target, _ := url.Parse(upstream.URL)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport = upstream.Client().Transport
	srv := s.serve(t, layers{idempotent(l.Locker), lock(l.Locker)}, routes{buyRoute: proxy.ServeHTTP})
	first := srv.Do(buy, "{}", key).Want(200, answer)
	srv.Do(buy, "{}", key).WantLike(first).WantReplayed(true)
	rig.Want(t, "runs", runs.Load(), 1)
}

func aStreamCutShortByItsClientIsNotReplayed(t *testing.T, s stack) {
	l, g := rig.NewLocker(t), rig.NewGate(t)
	client := make(chan context.Context, 1)
	watch := before(func(_ http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-First") != "" {
			client <- r.Context()
		}
	})
	srv := s.serve(t, layers{watch, idempotent(l.Locker)}, routes{buyRoute: func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "the first of many lines\n")
		w.(http.Flusher).Flush()
		g.Pass()
	}})
	conn := srv.Dial(buy+" HTTP/1.1", "Host: shop", "X-First: yes", key, "", "")
	<-g.Entered
	_ = conn.Close()
	<-(<-client).Done()
	g.Open()
	srv.Settled(buy, "", key).WantRefusal(410, "response_not_stored")
}

func aRedirectThatKeepsTheMethodFreesTheKey(t *testing.T, s stack) {
	l, runs := rig.NewLocker(t), new(rig.Counter)
	srv := s.serve(t, layers{idempotent(l.Locker)}, routes{
		"POST /orders":    http.RedirectHandler("/v2/orders", http.StatusPermanentRedirect).ServeHTTP,
		"POST /v2/orders": runs.Serve,
	})
	srv.Client().CheckRedirect = nil
	srv.Do("POST /orders", "{}", key).Want(200, "run 1")
	srv.Do("POST /v2/orders", "{}", key).Want(200, "run 1").WantReplayed(true)
}

func anAnswerThatATimeoutReplacedIsNotReplayed(t *testing.T, s stack) {
	rig.UntilItRuns(t, func(limit time.Duration) bool {
		l, g, runs, done := rig.NewLocker(t), rig.NewGate(t), new(rig.Counter), make(chan struct{})
		h := s.build(layers{idempotent(l.Locker)}, routes{buyRoute: func(w http.ResponseWriter, r *http.Request) {
			g.Pass()
			runs.Serve(w, r)
		}})
		first := rig.Serve(t, http.TimeoutHandler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			defer close(done)
			h.ServeHTTP(w, r)
		}), limit, "too slow")).Do(buy, "", key)
		g.Open()
		if <-done; runs.Load() == 0 {
			return false
		}
		first.Want(503, "too slow")
		rig.Want(t, "original status", rig.Serve(t, h).Do(buy, "", key).WantRefusal(410, "response_not_stored").OriginalStatus, 200)
		return true
	})
}
