package faultproxy_test

import (
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/tierlock/tierlock/core/internal/testrig/faultproxy"
	"github.com/tierlock/tierlock/core/internal/testrig/testserver"
)

// connect returns both ends of a new connection through p to listener.
func connect(t *testing.T, p *faultproxy.Proxy, listener net.Listener) (client, server net.Conn) {
	t.Helper()
	client, err := faultproxy.Routes{"server": p.Addr()}.Dial(t.Context(), "tcp", "server")
	if err != nil {
		t.Fatal(err)
	}
	if server, err = listener.Accept(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = client.Close(), server.Close() })
	return client, server
}

func start(t *testing.T) (p *faultproxy.Proxy, listener net.Listener, client, server net.Conn) {
	t.Helper()
	listener, err := net.Listen("tcp4", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	p = faultproxy.Start(t, listener.Addr().String())
	client, server = connect(t, p, listener)
	pass(t, client, server, "hello")
	pass(t, server, client, "welcome")
	return p, listener, client, server
}

func send(t *testing.T, conn net.Conn, text string) {
	t.Helper()
	if _, err := io.WriteString(conn, text); err != nil {
		t.Fatal(err)
	}
}

func read(conn net.Conn, n int, within time.Duration) (string, error) {
	_ = conn.SetReadDeadline(time.Now().Add(within))
	buf := make([]byte, n)
	n, err := io.ReadFull(conn, buf)
	return string(buf[:n]), err
}

func expect(t *testing.T, conn net.Conn, want string) {
	t.Helper()
	if got, err := read(conn, len(want), testserver.Patience); got != want {
		t.Fatalf("read %q, %v; want %q", got, err, want)
	}
}

func pass(t *testing.T, from, to net.Conn, text string) {
	t.Helper()
	send(t, from, text)
	expect(t, to, text)
}

func expectSilence(t *testing.T, conn net.Conn) {
	t.Helper()
	if got, err := read(conn, 1, 30*time.Millisecond); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("read %q, %v; want silence", got, err)
	}
}

func expectEnd(t *testing.T, conn net.Conn) {
	t.Helper()
	if got, err := read(conn, 1, testserver.Patience); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("read %q, %v; want the connection to end", got, err)
	}
}

func TestStats(t *testing.T) {
	p, _, client, server := start(t)
	pass(t, client, server, "one request ")
	pass(t, client, server, "in two parts")
	if n := p.Stats().Unanswered; n != 1 {
		t.Errorf("%d connections are unanswered, want 1", n)
	}
	pass(t, server, client, "a reply")
	pass(t, server, client, "and a notice")
	if got, want := p.Stats(), (faultproxy.Stats{Connections: 1, Open: 1, RoundTrips: 2}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	_ = client.Close()
	expectEnd(t, server)
	if open := p.Stats().Open; open != 0 {
		t.Errorf("%d open after the client hung up", open)
	}
}

func TestBlackHoleDeliversLateEvenIfTheSenderLeft(t *testing.T) {
	p, _, client, server := start(t)
	p.BlackHole()
	send(t, client, "request")
	send(t, server, "notice")
	expectSilence(t, client)
	_ = client.Close()
	expectSilence(t, server)
	p.Heal()
	expect(t, server, "request")
	expectEnd(t, server)
}

func TestHoldReplies(t *testing.T) {
	p, _, client, server := start(t)
	p.HoldReplies()
	pass(t, client, server, "request")
	send(t, server, "reply")
	expectSilence(t, client)
	p.Heal()
	expect(t, client, "reply")
}

func TestLoseReply(t *testing.T) {
	p, listener, client, server := start(t)
	lost := p.LoseReply("EVAL")
	pass(t, client, server, "PING")
	pass(t, server, client, "PONG")
	pass(t, client, server, "1 EVAL")
	send(t, server, "OK")
	expectEnd(t, client)
	<-lost

	client, server = connect(t, p, listener)
	pass(t, client, server, "2 EVAL")
	pass(t, server, client, "OK")
}

func TestDelay(t *testing.T) {
	const delay = 20 * time.Millisecond
	p, _, client, server := start(t)
	p.Delay(delay)
	began := time.Now()
	pass(t, client, server, "request")
	pass(t, server, client, "reply")
	if took := time.Since(began); took < 2*delay {
		t.Errorf("a round trip took %v", took)
	}
}

func TestResetAndRefuse(t *testing.T) {
	p, listener, client, server := start(t)
	p.Reset()
	expectEnd(t, client)
	expectEnd(t, server)

	client, server = connect(t, p, listener)
	pass(t, client, server, "again")
	p.Refuse()
	expectEnd(t, client)
	if refused, err := net.Dial("tcp", p.Addr()); err == nil { // the reset may overtake the dial
		expectEnd(t, refused)
		_ = refused.Close()
	}
	if got := p.Stats(); got.Connections != 3 || got.Open != 0 {
		t.Errorf("got %+v, want 3 connections and none open", got)
	}

	p.Heal()
	client, server = connect(t, p, listener)
	pass(t, client, server, "healed")
}

func TestStrandOutlastsHeal(t *testing.T) {
	p, listener, client, server := start(t)
	p.Strand()
	p.Heal()
	send(t, client, "request")
	newClient, newServer := connect(t, p, listener)
	pass(t, newClient, newServer, "request")
	expectSilence(t, server)
}

func TestRoutesNeverBypassTheProxy(t *testing.T) {
	_, listener, _, _ := start(t)
	if _, err := (faultproxy.Routes{}).Dial(t.Context(), "tcp", listener.Addr().String()); err == nil {
		t.Error("dialled an address that has no route")
	}
}

func TestThrottleIsSharedByConnections(t *testing.T) {
	p, listener, client, server := start(t)
	otherClient, otherServer := connect(t, p, listener)
	p.Throttle(100)
	began := time.Now()
	send(t, client, "12345")
	send(t, otherClient, "67890")
	expect(t, server, "12345")
	expect(t, otherServer, "67890")
	if took := time.Since(began); took < 100*time.Millisecond {
		t.Errorf("10 bytes passed in %v", took)
	}
}
