// Package faultproxy is a TCP proxy on loopback that fails as networks do.
//
// It never alters a byte stream: bytes arrive in order or, from some point on,
// not at all. Faults add up until [Proxy.Heal].
package faultproxy

import (
	"context"
	"fmt"
	"net"
	"sync"
	"testing"
	"time"
)

// A Proxy stands between clients and one server. It is safe for concurrent use.
type Proxy struct {
	target   string
	listener net.Listener
	running  sync.WaitGroup

	mu      sync.Mutex
	changed sync.Cond // of faults, or of a connection pair's state
	faults  faults
	pairs   map[*connPair]struct{}
	stats   Stats
}

type faults struct {
	holdRequests, holdReplies bool
	refuse                    bool
	delay                     time.Duration
	replyLoss                 *replyLoss
	requestLink, replyLink    link
}

// A link is one direction's bandwidth.
type link struct {
	rate int       // bytes a second, or zero for no limit
	free time.Time // when all that it has been given will have passed
}

// take returns how long it is until size more bytes have passed.
func (l *link) take(size int) time.Duration {
	if l.rate == 0 {
		return 0
	}
	wait := max(time.Until(l.free), 0) + time.Duration(size)*time.Second/time.Duration(l.rate)
	l.free = time.Now().Add(wait)
	return wait
}

// A replyLoss loses the reply to one request.
type replyLoss struct {
	request []byte
	lost    chan struct{}
}

// Stats counts from the start of a [Proxy].
type Stats struct {
	Connections int // that clients made, refused ones included
	Open        int // of those, now
	RoundTrips  int // times that the server spoke after the client had
	Unanswered  int // open connections on which the client spoke last
}

// Start runs a proxy to target until the test ends. While the target is down,
// the proxy resets each connection.
func Start(tb testing.TB, target string) *Proxy {
	tb.Helper()
	listener, err := net.Listen("tcp4", "127.0.0.1:0")
	if err != nil {
		tb.Fatal(err)
	}
	p := &Proxy{target: target, listener: listener, pairs: map[*connPair]struct{}{}}
	p.changed.L = &p.mu
	p.running.Go(p.accept)
	tb.Cleanup(func() {
		_ = listener.Close()
		p.Refuse()
		p.running.Wait()
	})
	return p
}

// Addr is where clients connect.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// Stats returns the counts so far.
func (p *Proxy) Stats() Stats {
	p.mu.Lock()
	defer p.mu.Unlock()
	stats := p.stats
	stats.Open = len(p.pairs)
	for c := range p.pairs {
		if c.awaitingReply {
			stats.Unanswered++
		}
	}
	return stats
}

func (p *Proxy) change(edit func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	edit()
	p.changed.Broadcast()
}

// BlackHole lets nothing through, on new connections either, and tells nobody.
// As with TCP, what was sent meanwhile arrives after Heal, even if its sender
// has given up. Reset before Heal discards it.
func (p *Proxy) BlackHole() {
	p.change(func() { p.faults.holdRequests, p.faults.holdReplies = true, true })
}

// HoldReplies is a black hole from the server to the clients only.
func (p *Proxy) HoldReplies() { p.change(func() { p.faults.holdReplies = true }) }

// LoseReply lets the next request that contains text reach the server, and
// resets its connection in place of the reply. Then it closes the channel.
// Any request contains "". A second call replaces a first that has met no request.
func (p *Proxy) LoseReply(text string) <-chan struct{} {
	t := &replyLoss{request: []byte(text), lost: make(chan struct{})}
	p.change(func() { p.faults.replyLoss = t })
	return t.lost
}

// Delay holds back each piece of data for d, in each direction.
func (p *Proxy) Delay(d time.Duration) { p.change(func() { p.faults.delay = d }) }

// Throttle lets this many bytes a second through in each direction. All connections
// share them, and take turns.
func (p *Proxy) Throttle(bytesPerSecond int) {
	p.change(func() { p.faults.requestLink.rate, p.faults.replyLink.rate = bytesPerSecond, bytesPerSecond })
}

// Reset breaks the open connections. New ones work.
func (p *Proxy) Reset() { p.change(p.resetLocked) }

// Refuse breaks the open connections, and each new one as soon as it is made.
func (p *Proxy) Refuse() {
	p.change(func() {
		p.faults.refuse = true
		p.resetLocked()
	})
}

// Strand silences the open connections for good, as a firewall does that has
// forgotten them. New ones work. Heal does not undo it, but Reset ends them.
func (p *Proxy) Strand() {
	p.change(func() {
		for c := range p.pairs {
			c.stranded = true
		}
	})
}

// Heal ends all faults.
func (p *Proxy) Heal() { p.change(func() { p.faults = faults{} }) }

func (p *Proxy) resetLocked() {
	for c := range p.pairs {
		p.dropLocked(c, true)
	}
}

// Routes maps the addresses of servers to those of their proxies. It serves
// clients that learn addresses from the servers, as in a Redis Cluster.
type Routes map[string]string

// Dial connects to the proxy of addr. An address without one is an error.
func (r Routes) Dial(ctx context.Context, network, addr string) (net.Conn, error) {
	proxy, ok := r[addr]
	if !ok {
		return nil, fmt.Errorf("faultproxy: no route to %s", addr)
	}
	return new(net.Dialer).DialContext(ctx, network, proxy)
}
