package zklease

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/internal/testrig/faultproxy"
	"github.com/tierlock/tierlock/core/internal/testrig/testserver"
)

var networkCases = []serverCase{
	{"LostReplies", lostReplies},
	{"CallsEndWithTheirContext", callsEndWithTheirContext},
	{"LateCreate", lateCreate},
	{"FailedRelease", failedRelease},
	{"WatchSurvivesReconnection", watchSurvivesReconnection},
	{"SilentServerIsLeft", silentServerIsLeft},
	{"SessionExpires", sessionExpires},
	{"LeaseWaitsForAReportedHeartbeat", leaseWaitsForAReportedHeartbeat},
}

// proxied returns a peer that is connected through a proxy.
func proxied(t *testing.T, s *server, lease time.Duration) (*peer, *faultproxy.Proxy) {
	proxy := faultproxy.Start(t, s.addr)
	p := open(t, at(proxy.Addr()), lease)
	p.holds("warm", 1)
	return p, proxy
}

func lostReplies(t *testing.T, s *server) {
	p, proxy := proxied(t, s, longLease)
	rival, conn := open(t, at(s.addr), longLease), s.client(t)
	losing := func(text string, call func()) {
		t.Helper()
		lost := proxy.LoseReply(text)
		call()
		receive(t, lost, "a reply to be lost")
	}

	// The create that makes the queue.
	losing("/k/x-", func() { p.holds("k", 1) })
	wantChildren(t, conn, p.base+"/k", 1)

	// A create in a queue that exists, as a yield makes it.
	rival.waits("k", 1)
	losing("/k/x-", func() {
		res, err := p.Yield(patient(t), core.YieldRequest{Release: core.ReleaseRequest{Ticket: core.Ticket{Key: "k", ID: 1}}, Acquire: request("k", 2)})
		if err != nil || res.Lost || res.Acquire.Granted {
			t.Fatalf("got %+v, %v; want to wait, with nothing lost", res, err)
		}
	})
	wantChildren(t, conn, p.base+"/k", 2)
	earlier := rival.holds("k", 1)
	rival.release("k", 1)
	held := p.holds("k", 2)
	if held.Epoch <= earlier.Epoch {
		t.Errorf("epoch %d came after %d", held.Epoch, earlier.Epoch)
	}

	losing("/k/x-", func() { must(t, p.renew(held)) })
	losing("/k/x-", func() { p.release("k", 2) })
	wantChildren(t, conn, p.base, 1) // "warm"
}

func soon(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	t.Cleanup(cancel)
	return ctx
}

func callsEndWithTheirContext(t *testing.T, s *server) {
	p, proxy := proxied(t, s, 6*time.Minute) // the connection would be given up after testserver.Patience
	a, b := p.holds("a", 1), p.holds("b", 1)
	proxy.BlackHole()
	done := make(chan []error)
	go func() {
		_, acquire := p.Acquire(soon(t), request("c", 1))
		_, yield := p.Yield(soon(t), core.YieldRequest{Release: core.ReleaseRequest{Ticket: b.Ticket}, Acquire: request("b", 2)})
		errs := []error{acquire, yield, p.Renew(soon(t), []core.RenewRequest{a})[0], p.Release(soon(t), core.ReleaseRequest{Ticket: a.Ticket})}
		done <- append(errs, p.Close())
	}()
	errs := receive(t, done, "the calls to return")
	for _, err := range errs[:4] {
		wantError(t, err, context.DeadlineExceeded)
	}
	must(t, errs[4])
}

func lateCreate(t *testing.T, s *server) {
	p, proxy := proxied(t, s, longLease)
	conn := s.client(t)
	proxy.HoldReplies()
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error)
	go func() {
		_, err := p.Acquire(ctx, request("k", 1))
		done <- err
	}()
	awaitChildren(t, conn, p.base+"/k", 1)
	cancel()
	wantError(t, <-done, context.Canceled)
	proxy.Heal()
	if n := p.notice(); n.Ticket != (core.Ticket{Key: "k", ID: 1}) {
		t.Fatalf("got %+v, want a notice of the ticket that was given up on", n)
	}
	p.release("k", 1)
	wantChildren(t, conn, p.base+"/k", 0)
}

func failedRelease(t *testing.T, s *server) {
	const lease = 8 * time.Second
	p, proxy := proxied(t, s, lease)
	held, first := p.holds("k", 1), p.zkSession
	proxy.Refuse()
	if err := p.Release(soon(t), core.ReleaseRequest{Ticket: held.Ticket}); err == nil || errors.Is(err, core.ErrLost) {
		t.Fatalf("got error %v, want an outage", err)
	}
	proxy.Heal()
	awaitChildren(t, s.client(t), p.base+"/k", 0)
	if p.zkSession != first || first.ctx.Err() != nil {
		t.Error("the node went only with its session")
	}
}

func watchSurvivesReconnection(t *testing.T, s *server) {
	p, proxy := proxied(t, s, longLease)
	holder := open(t, at(s.addr), longLease)
	holder.holds("k", 1)
	p.waits("k", 1)
	proxy.Refuse()
	holder.release("k", 1)
	proxy.Heal()
	if n := p.notice(); n.Ticket.Key != "k" {
		t.Fatalf("got %+v, want a notice of the waiter", n)
	}
	p.holds("k", 1)
}

func silentServerIsLeft(t *testing.T, s *server) {
	const lease = 6 * time.Second
	p, proxy := proxied(t, s, lease)
	held := p.holds("k", 1)
	proxy.Strand()
	must(t, p.renew(held)) // which the client alone would do too late
}

func sessionExpires(t *testing.T, s *server) {
	p, proxy := proxied(t, s, shortLease)
	rival := open(t, at(s.addr), longLease)
	start := time.Now()
	held := p.holds("k", 1)
	proxy.Refuse()
	epoch := rival.gets("k", 1)
	wantLasted(t, start, shortLease)
	proxy.Heal()
	for p.notice() != (core.Notice{}) {
	}
	wantError(t, p.renew(held), core.ErrLost)
	wantError(t, p.Release(patient(t), core.ReleaseRequest{Ticket: held.Ticket}), core.ErrLost)
	rival.release("k", 1)
	if next := p.gets("k", 2); next <= epoch || epoch <= held.Epoch {
		t.Errorf("got epochs %d, %d, %d", held.Epoch, epoch, next)
	}
}

func leaseWaitsForAReportedHeartbeat(t *testing.T, s *server) {
	p := open(t, at(s.addr), 2*time.Second)
	p.holds("warm", 1)
	l := p.zkSession
	var start time.Time
	l.update(func() { l.heartbeats, start = heartbeatLog{}, time.Now() }) // as after a long stall
	p.holds("k", 1)
	wantLasted(t, start, l.reportLag)
}

func TestOutageIsReportedAtOnce(t *testing.T) {
	web := httptest.NewServer(http.NotFoundHandler())
	defer web.Close()
	talker := func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if err == nil {
			_, err = fmt.Fprint(conn, "\r\n\r\n") // so that the web server answers
		}
		return conn, err
	}
	for want, b := range map[string]*Backend{
		"refused":         New([]string{testserver.Addr(t), testserver.Addr(t)}),
		"not ZooKeeper's": at(web.Listener.Addr().String(), WithDialer(talker)),
	} {
		_, err := open(t, b, longLease).Acquire(patient(t), request("k", 1))
		if err == nil || !strings.Contains(err.Error(), want) || errors.Is(err, errors.ErrUnsupported) {
			t.Errorf("got error %v, want an outage with %q", err, want)
		}
	}
}

func TestNegotiatedTimeOut(t *testing.T) {
	t.Parallel()
	s := startServer(t, "tickTime=2000") // allows 4 s to 40 s
	for lease, want := range map[time.Duration]string{
		time.Minute: "allows at most 40s: raise its maxSessionTimeout, or use a lease of at most 26.666s",
		time.Second: "allows no less than 4s: lower its minSessionTimeout and tickTime, or use a lease of at least 2.667s",
	} {
		p := open(t, at(s.addr), lease)
		for range 2 {
			_, err := p.Acquire(patient(t), request("k", 1))
			wantError(t, err, errors.ErrUnsupported)
			if !strings.Contains(err.Error(), want) {
				t.Errorf("got error %q, want one with %q", err, want)
			}
		}
		wantChildren(t, s.client(t), p.base, 0)
	}
	for _, lease := range []time.Duration{2667 * time.Millisecond, 10 * time.Second, 26666 * time.Millisecond} {
		open(t, at(s.addr), lease).holds(lease.String(), 1)
	}
}
