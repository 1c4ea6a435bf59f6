package rig

import (
	"bytes"
	"compress/gzip"
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
)

// A Server is on a real socket.
type Server struct {
	*httptest.Server
	t *testing.T
}

// Serve starts a Server for h. Its client follows no redirect.
func Serve(t *testing.T, h http.Handler, opts ...func(*httptest.Server)) Server {
	s := httptest.NewUnstartedServer(h)
	s.Config.ErrorLog = log.New(io.Discard, "", 0)
	for _, opt := range opts {
		opt(s)
	}
	s.Start()
	t.Cleanup(s.Close)
	s.Client().CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	transport := s.Client().Transport.(*http.Transport)
	transport.DisableCompression, transport.Protocols = true, s.Config.Protocols
	return Server{s, t}
}

// HTTP1 is an option of Serve that changes nothing.
func HTTP1(*httptest.Server) {}

// HTTP2 makes a Server speak only HTTP/2.
func HTTP2(s *httptest.Server) {
	s.Config.Protocols = new(http.Protocols)
	s.Config.Protocols.SetUnencryptedHTTP2(true)
}

// Protocols has an option of Serve for each protocol.
var Protocols = map[string]func(*httptest.Server){"HTTP/1.1": HTTP1, "HTTP/2.0": HTTP2}

// Request takes a line such as "POST /orders", and header lines.
func (s Server) Request(ctx context.Context, line string, body io.Reader, headers ...string) *http.Request {
	method, target, _ := strings.Cut(line, " ")
	r, err := http.NewRequestWithContext(ctx, method, s.URL+target, body)
	if err != nil {
		panic(err)
	}
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		r.Header.Add(name, value)
	}
	return r
}

// Do sends a request, given as to Request.
func (s Server) Do(line, body string, headers ...string) Response {
	s.t.Helper()
	return s.Send(s.Request(s.t.Context(), line, strings.NewReader(body), headers...))
}

// Start is Do in the background.
func (s Server) Start(line, body string, headers ...string) <-chan Response {
	done := make(chan Response, 1)
	go func() { done <- s.Do(line, body, headers...) }()
	return done
}

// Send reads the whole answer to r.
func (s Server) Send(r *http.Request) Response {
	s.t.Helper()
	got := Response{t: s.t, Request: r.Method + " " + r.URL.RequestURI()}
	res, err := s.Client().Do(r)
	if err != nil {
		s.t.Errorf("%.100s: %v", got.Request, err)
		return got
	}
	defer res.Body.Close()
	body, err := io.ReadAll(res.Body)
	if err == nil && res.Header.Get("Content-Encoding") == "gzip" && len(body) > 0 {
		var unzipped io.Reader
		if unzipped, err = gzip.NewReader(bytes.NewReader(body)); err == nil {
			body, err = io.ReadAll(unzipped)
		}
	}
	if err != nil {
		s.t.Errorf("reading the answer to %s: %v", got.Request, err)
	}
	got.Proto, got.Status, got.Header, got.Trailer, got.Body = res.Proto, res.StatusCode, res.Header, res.Trailer, string(body)
	return got
}

// Dial sends the start of a request, byte for byte.
func (s Server) Dial(lines ...string) net.Conn {
	s.t.Helper()
	conn, err := net.Dial("tcp", s.Listener.Addr().String())
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(Patience))
	if _, err := io.WriteString(conn, strings.Join(lines, "\r\n")); err != nil {
		s.t.Fatal(err)
	}
	return conn
}

// Settled repeats a request until its first attempt is no longer running.
func (s Server) Settled(line, body string, headers ...string) (res Response) {
	s.t.Helper()
	Eventually(s.t, "the first attempt to end", func() bool {
		res = s.Do(line, body, headers...)
		return res.Status != http.StatusConflict
	})
	return res
}
