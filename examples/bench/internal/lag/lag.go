// Package lag is a TCP proxy that makes servers seem further away.
package lag

import (
	"bytes"
	"io"
	"net"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// A Proxy delays all that its servers send. Like distance, it adds to each
// round trip and does not limit how many are under way.
type Proxy struct {
	listeners []net.Listener
	delay     time.Duration
	// line is in order of due time, since every packet has the same delay.
	line  chan packet
	links sync.WaitGroup
}

type packet struct {
	to   net.Conn
	data []byte // nil closes the connection
	due  time.Time
}

// Start returns a Proxy that has no servers yet.
func Start(delay time.Duration) *Proxy {
	// deliver keeps a processor while it waits, and the links need another.
	if runtime.GOMAXPROCS(0) == 1 {
		runtime.GOMAXPROCS(2)
	}
	p := &Proxy{delay: delay, line: make(chan packet, 4096)}
	go p.deliver()
	return p
}

// Front listens on loopback in front of a server, and returns where clients connect.
func (p *Proxy) Front(server string) (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	p.listeners = append(p.listeners, listener)
	p.links.Go(func() { p.accept(listener, server) })
	return listener.Addr().String(), nil
}

// Close refuses new clients. The rest of the proxy ends with the last old one.
func (p *Proxy) Close() {
	for _, listener := range p.listeners {
		_ = listener.Close()
	}
	go func() {
		p.links.Wait()
		close(p.line)
	}()
}

func (p *Proxy) accept(listener net.Listener, server string) {
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		p.links.Go(func() { p.link(client, server) })
	}
}

func (p *Proxy) link(client net.Conn, addr string) {
	defer func() { p.line <- packet{to: client} }()
	server, err := net.Dial("tcp", addr)
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(server, client)
		_ = server.Close()
	}()
	buffer := make([]byte, 32<<10)
	for {
		n, err := server.Read(buffer)
		if err != nil {
			return
		}
		p.line <- packet{client, bytes.Clone(buffer[:n]), time.Now().Add(p.delay)}
	}
}

// SleepUntil is more exact than time.Sleep, which rounds up to a whole
// millisecond in an idle process.
func SleepUntil(due time.Time) {
	for left := time.Until(due); left > 0; left = time.Until(due) {
		timeout := unix.NsecToTimeval(left.Nanoseconds())
		_, _ = unix.Select(0, nil, nil, nil, &timeout)
	}
}

func (p *Proxy) deliver() {
	for next := range p.line {
		SleepUntil(next.due)
		if next.data == nil {
			_ = next.to.Close()
			continue
		}
		_, _ = next.to.Write(next.data) // a client that left is noticed by link
	}
}
