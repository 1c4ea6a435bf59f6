package zklease

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"time"
)

const (
	// After every server has failed, the next round starts this much later:
	// the least if a call is waiting, and at most the most.
	leastRedial = 50 * time.Millisecond
	mostRedial  = time.Second

	// After a reconnection the client lists its watches, and reads a field that
	// the first reply writes, with no lock. Replies wait this long for it.
	settleTime = 50 * time.Millisecond

	// The client's Close queues a request, and waits a second for its answer
	// unless that is in the queue by the time the client stops.
	closeTime = 5 * time.Millisecond
)

// A dialer connects a link's client. It is the client's [zk.HostProvider] too,
// as the usual one looks names up only once, and idles for a second before
// going back to the same server. Only the client's main goroutine calls it,
// hurry aside.
type dialer struct {
	link    *link
	demand  chan struct{}
	stopped chan struct{} // closed when there is no socket, and never will be
	stop    func()

	next   int
	socket *socket
	err    error // why the latest attempt failed
	misses int   // attempts that failed in a row
}

func newDialer(l *link) *dialer {
	d := &dialer{
		link:    l,
		demand:  make(chan struct{}, 1),
		stopped: make(chan struct{}),
		next:    rand.IntN(len(l.servers)),
	}
	d.stop = sync.OnceFunc(func() { close(d.stopped) })
	return d
}

func (d *dialer) Init([]string) error { return nil }
func (d *dialer) Len() int            { return len(d.link.servers) }

// Connected is called after a handshake.
func (d *dialer) Connected() {
	d.err, d.misses = nil, 0
	l := d.link
	l.update(func() {
		if l.sessionID == 0 {
			l.sessionID = d.socket.sessionID
		}
		// Unlike other requests, a handshake is passed on to the leader.
		l.connected, l.answered, l.pulse.known = true, time.Now(), d.socket.opened
	})
}

// Next is called before each attempt to connect. The client looks whether it
// has been closed only if stopping is true.
func (d *dialer) Next() (server string, stopping bool) {
	l := d.link
	if d.socket != nil {
		d.socket.Close()
		d.socket = nil
	}
	var silence time.Duration
	l.update(func() {
		l.connected, silence = false, time.Since(l.answered)
		if d.err != nil {
			l.failedDial, l.dialErr = l.dials, d.err
		}
	})
	// Every lease has lapsed by now. Starting afresh also gets past servers
	// that lost their data, and turn away a client that has seen more of it.
	if silence > l.timeout {
		l.end(errSilent)
	}
	if d.err != nil {
		if d.misses++; d.misses%len(l.servers) == 0 {
			d.pause()
		}
	}
	if l.ctx.Err() != nil {
		d.stop()
		time.Sleep(closeTime)
		return "", true
	}
	l.update(func() { l.dials++ })
	d.next = (d.next + 1) % len(l.servers)
	return l.servers[d.next], false
}

func (d *dialer) pause() {
	ctx := d.link.ctx
	select {
	case <-time.After(leastRedial):
	case <-ctx.Done():
	}
	select {
	case <-time.After(rand.N(min(mostRedial, 2*d.link.beat))):
	case <-d.demand:
	case <-ctx.Done():
	}
}

// hurry says that a call is waiting for a connection.
func (d *dialer) hurry() {
	select {
	case d.demand <- struct{}{}:
	default:
	}
}

func (d *dialer) dial(network, address string, _ time.Duration) (net.Conn, error) {
	l := d.link
	if err := l.ctx.Err(); err != nil {
		return nil, err
	}
	// A server that drops packets must leave time to reach another one.
	ctx, cancel := context.WithTimeout(l.ctx, l.patience)
	defer cancel()
	conn, err := l.backend.dial(ctx, network, address)
	if err != nil {
		d.err = err
		return nil, err
	}
	d.err = fmt.Errorf("%s took no handshake", address)
	d.socket = &socket{Conn: conn, dialer: d, address: address, opened: time.Now()}
	d.socket.unhook = context.AfterFunc(l.ctx, func() { conn.Close() })
	return d.socket, nil
}

// A socket is a connection to one server. It checks the server's handshake,
// whose time-out the client accepts whatever it is, and keeps to itself.
type socket struct {
	net.Conn
	dialer  *dialer
	address string
	opened  time.Time
	unhook  func() bool

	sessionID uint64        // 0 before the handshake
	handshake *bytes.Reader // what the client has yet to read of it
	settle    bool
}

func (s *socket) Close() error {
	s.unhook()
	return s.Conn.Close()
}

func (s *socket) Read(p []byte) (int, error) {
	if s.handshake != nil && s.handshake.Len() > 0 {
		return s.handshake.Read(p)
	}
	if s.settle {
		s.settle = false
		time.Sleep(settleTime)
	}
	// Heartbeats keep a healthy server talking. The client would wait for a
	// whole lease before it tried another, and for ten during a handshake.
	if err := s.SetReadDeadline(time.Now().Add(s.dialer.link.patience)); err != nil {
		return 0, err
	}
	if s.handshake != nil {
		n, err := s.Conn.Read(p)
		if err != nil {
			s.Close() // or the client would wait for a write that is stuck
		}
		return n, err
	}
	if err := s.readHandshake(); err != nil {
		s.dialer.err = fmt.Errorf("handshake with %s: %w", s.address, err)
		return 0, err
	}
	return s.handshake.Read(p)
}

// readHandshake reads the server's first message: its length, the protocol's
// version, the time-out in milliseconds, the session's ID and its password.
func (s *socket) readHandshake() error {
	const least, most = 16, 252
	message := make([]byte, 4+most)
	if _, err := io.ReadFull(s.Conn, message[:4]); err != nil {
		return err
	}
	size := binary.BigEndian.Uint32(message)
	if size < least || size > most {
		return errors.New("the answer is not ZooKeeper's; check the port, and whether it needs TLS")
	}
	message = message[:4+size]
	if _, err := io.ReadFull(s.Conn, message[4:]); err != nil {
		return err
	}
	l := s.dialer.link
	s.sessionID = binary.BigEndian.Uint64(message[12:])
	err := l.checkGranted(time.Duration(binary.BigEndian.Uint32(message[8:])) * time.Millisecond)
	if s.sessionID == 0 {
		err = errExpired
	}
	if err != nil {
		l.end(fmt.Errorf("%s: %w", s.address, err))
		return err
	}
	s.handshake = bytes.NewReader(message)
	s.settle = l.sessionID != 0
	return nil
}

func (s *socket) Write(p []byte) (int, error) {
	n, err := s.Conn.Write(p)
	if err != nil {
		return n, &writeError{err}
	}
	return n, nil
}

// A writeError marks a failure to send, which the client passes to the request.
type writeError struct{ error }

func (e *writeError) Unwrap() error { return e.error }
