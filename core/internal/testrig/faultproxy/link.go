package faultproxy

import (
	"bytes"
	"net"
	"time"
)

// A link is a client's connection, and the one made for it to the server.
type link struct {
	client, server net.Conn
	done           chan struct{} // closed when the link is dropped

	// The proxy's mutex guards the rest.
	asked    bool // the client spoke last
	stranded bool
	trap     *trap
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
		hangUp(client, true)
		return
	}
	server, err := net.Dial("tcp", p.target)
	if err != nil {
		hangUp(client, true)
		return
	}
	l := &link{client: client, server: server, done: make(chan struct{})}
	p.change(func() {
		p.links[l] = struct{}{}
		if p.faults.refuse { // since the dial began
			p.dropLocked(l, true)
		}
	})
	p.running.Go(func() { p.pump(l, server, client) })
	p.pump(l, client, server)
}

// pump copies one direction of a link, and drops the link at its end.
func (p *Proxy) pump(l *link, from, to net.Conn) {
	buf := make([]byte, 32<<10)
	for {
		n, err := from.Read(buf)
		// The end of a stream is news like any other, which a fault holds back.
		if !p.admit(l, buf[:n], from == l.client) {
			return
		}
		if err != nil {
			p.change(func() { p.dropLocked(l, false) })
			return
		}
		// If the receiver is gone, the other pump finds out, after it has
		// passed on what the receiver sent before.
		_, _ = to.Write(buf[:n])
	}
}

// admit waits until data may pass, and reports false if it never will.
func (p *Proxy) admit(l *link, data []byte, request bool) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if delay := p.faults.delay; delay > 0 {
		p.mu.Unlock()
		select {
		case <-time.After(delay):
		case <-l.done:
		}
		p.mu.Lock()
	}
	for p.openLocked(l) && (l.stranded || request && p.faults.holdRequests || !request && p.faults.holdReplies) {
		p.changed.Wait()
	}
	switch {
	case !p.openLocked(l):
		return false
	case len(data) == 0:
	case request:
		l.asked = true
		if t := p.faults.trap; t != nil && l.trap == nil && bytes.Contains(data, t.request) {
			l.trap, p.faults.trap = t, nil
		}
	case l.trap != nil:
		p.dropLocked(l, true)
		return false
	case l.asked:
		l.asked = false
		p.stats.RoundTrips++
	}
	return true
}

func (p *Proxy) openLocked(l *link) bool {
	_, open := p.links[l]
	return open
}

func (p *Proxy) dropLocked(l *link, reset bool) {
	if !p.openLocked(l) {
		return
	}
	delete(p.links, l)
	close(l.done)
	if l.trap != nil {
		close(l.trap.sprung)
	}
	hangUp(l.client, reset)
	hangUp(l.server, reset)
	p.changed.Broadcast()
}

func hangUp(conn net.Conn, reset bool) {
	if tcp, ok := conn.(*net.TCPConn); ok && reset {
		_ = tcp.SetLinger(0)
	}
	_ = conn.Close()
}
