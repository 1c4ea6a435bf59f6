// Package lag is a TCP proxy that makes a server seem further away.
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

// A Proxy delays all that the server sends. Like distance, it adds to each
// round trip and does not limit how many are under way.
type Proxy struct {
	listener net.Listener
	server   string
	delay    time.Duration
	// line is in order of due time, since every packet has the same delay.
	line  chan packet
	links sync.WaitGroup
}

type packet struct {
	to   net.Conn
	data []byte // nil closes the connection
	due  time.Time
}

// Start listens on loopback, in front of the server at that address.
func Start(server string, delay time.Duration) (*Proxy, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	// deliver keeps a processor while it waits, and the links need another.
	if runtime.GOMAXPROCS(0) == 1 {
		runtime.GOMAXPROCS(2)
	}
	p := &Proxy{listener: listener, server: server, delay: delay, line: make(chan packet, 4096)}
	go p.accept()
	go p.deliver()
	return p, nil
}

// Addr is where clients connect.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// Close refuses new clients. The rest of the proxy ends with the last old one.
func (p *Proxy) Close() error { return p.listener.Close() }

func (p *Proxy) accept() {
	defer close(p.line)
	defer p.links.Wait()
	for {
		client, err := p.listener.Accept()
		if err != nil {
			return
		}
		p.links.Go(func() { p.link(client) })
	}
}

func (p *Proxy) link(client net.Conn) {
	defer func() { p.line <- packet{to: client} }()
	server, err := net.Dial("tcp", p.server)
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
