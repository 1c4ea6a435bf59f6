package faultproxy

import (
	"bytes"
	"net"
	"time"
)

// A connPair is a client's connection, and the one made for it to the server.
type connPair struct {
	client, server net.Conn
	done           chan struct{} // closed when the connection pair is dropped

	// The proxy's mutex guards the rest.
	awaitingReply bool // the client spoke last
	stranded      bool
	replyLoss     *replyLoss
}

func (p *Proxy) accept() {
	for {
		client, err := p.listener.Accept()
		if err != nil {
			return
		}
		p.running.Go(func() { p.serve(client) })
	}
}

func (p *Proxy) serve(client net.Conn) {
	p.mu.Lock()
	p.stats.Connections++
	refuse := p.faults.refuse
	p.mu.Unlock()
	if refuse {
		closeConn(client, true)
		return
	}
	server, err := net.Dial("tcp", p.target)
	if err != nil {
		closeConn(client, true)
		return
	}
	c := &connPair{client: client, server: server, done: make(chan struct{})}
	p.change(func() {
		p.pairs[c] = struct{}{}
		if p.faults.refuse { // since the dial began
			p.dropLocked(c, true)
		}
	})
	p.running.Go(func() { p.forward(c, server, client) })
	p.forward(c, client, server)
}

// forward copies one direction of a connection pair, and drops the pair at its end.
func (p *Proxy) forward(c *connPair, from, to net.Conn) {
	buf := make([]byte, 32<<10)
	for {
		n, err := from.Read(buf)
		// A fault holds back the end of a stream, as it does data.
		if !p.awaitPassage(c, buf[:n], from == c.client) {
			return
		}
		if err != nil {
			p.change(func() { p.dropLocked(c, false) })
			return
		}
		// If the receiver is gone, the other direction finds out, after it has
		// passed on what the receiver sent before.
		_, _ = to.Write(buf[:n])
	}
}

// awaitPassage waits until data may pass, and reports false if it never will.
func (p *Proxy) awaitPassage(c *connPair, data []byte, request bool) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	link := &p.faults.replyLink
	if request {
		link = &p.faults.requestLink
	}
	if delay := p.faults.delay + link.take(len(data)); delay > 0 {
		p.mu.Unlock()
		select {
		case <-time.After(delay):
		case <-c.done:
		}
		p.mu.Lock()
	}
	for p.openLocked(c) && (c.stranded || request && p.faults.holdRequests || !request && p.faults.holdReplies) {
		p.changed.Wait()
	}
	switch {
	case !p.openLocked(c):
		return false
	case len(data) == 0:
	case request:
		c.awaitingReply = true
		if t := p.faults.replyLoss; t != nil && c.replyLoss == nil && bytes.Contains(data, t.request) {
			c.replyLoss, p.faults.replyLoss = t, nil
		}
	case c.replyLoss != nil:
		p.dropLocked(c, true)
		return false
	case c.awaitingReply:
		c.awaitingReply = false
		p.stats.RoundTrips++
	}
	return true
}

func (p *Proxy) openLocked(c *connPair) bool {
	_, open := p.pairs[c]
	return open
}

func (p *Proxy) dropLocked(c *connPair, reset bool) {
	if !p.openLocked(c) {
		return
	}
	delete(p.pairs, c)
	close(c.done)
	if c.replyLoss != nil {
		close(c.replyLoss.lost)
	}
	closeConn(c.client, reset)
	closeConn(c.server, reset)
	p.changed.Broadcast()
}

func closeConn(conn net.Conn, reset bool) {
	if tcp, ok := conn.(*net.TCPConn); ok && reset {
		_ = tcp.SetLinger(0)
	}
	_ = conn.Close()
}
