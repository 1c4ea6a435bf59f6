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
	// After every server has failed, dialling pauses for minRedial. Unless a call
	// is waiting, it then pauses for a random time of up to maxRedial more.
	minRedial = 50 * time.Millisecond
	maxRedial = time.Second

	// After a reconnection the client lists its watches, and reads a field that
	// the first reply writes, with no lock. Replies wait this long for it.
	reconnectDelay = 50 * time.Millisecond

	// The client's Close queues a request, and waits a second for its answer
	// unless that is in the queue by the time the client stops.
	closeTime = 5 * time.Millisecond
)

// A dialer connects a zkSession's client. It is the client's [zk.HostProvider] too,
// as the usual one looks names up only once, and idles for a second before
// going back to the same server. Only the client's main goroutine calls it,
// except for requestDial.
type dialer struct {
	zkSession    *zkSession
	dialRequests chan struct{}
	stopped      chan struct{} // closed when there is no socket, and never will be
	stop         func()

	next     int
	socket   *socket
	err      error // why the latest attempt failed
	failures int   // attempts that failed in a row
}

func newDialer(z *zkSession) *dialer {
	d := &dialer{
		zkSession:    z,
		dialRequests: make(chan struct{}, 1),
		stopped:      make(chan struct{}),
		next:         rand.IntN(len(z.servers)),
	}
	d.stop = sync.OnceFunc(func() { close(d.stopped) })
	return d
}

func (d *dialer) Init([]string) error { return nil }
func (d *dialer) Len() int            { return len(d.zkSession.servers) }

// Connected is called after a handshake.
func (d *dialer) Connected() {
	d.err, d.failures = nil, 0
	z := d.zkSession
	z.update(func() {
		if z.sessionID == 0 {
			z.sessionID = d.socket.sessionID
		}
		// Unlike other requests, a handshake is passed on to the leader.
		z.connected, z.answered, z.heartbeats.known = true, time.Now(), d.socket.opened
	})
}

// Next is called before each attempt to connect. The client looks whether it
// has been closed only if stopping is true.
func (d *dialer) Next() (server string, stopping bool) {
	z := d.zkSession
	if d.socket != nil {
		d.socket.Close()
		d.socket = nil
	}
	var silence time.Duration
	z.update(func() {
		z.connected, silence = false, time.Since(z.answered)
		if d.err != nil {
			z.failedDial, z.dialErr = z.dials, d.err
		}
	})
	// Every lease has expired by now. Starting afresh also gets past servers
	// that lost their data, and turn away a client that has seen more of it.
	if silence > z.timeout {
		z.end(errSilent)
	}
	if d.err != nil {
		if d.failures++; d.failures%len(z.servers) == 0 {
			d.pause()
		}
	}
	if z.ctx.Err() != nil {
		d.stop()
		time.Sleep(closeTime)
		return "", true
	}
	z.update(func() { z.dials++ })
	d.next = (d.next + 1) % len(z.servers)
	return z.servers[d.next], false
}

func (d *dialer) pause() {
	ctx := d.zkSession.ctx
	select {
	case <-time.After(minRedial):
	case <-ctx.Done():
	}
	select {
	case <-time.After(rand.N(min(maxRedial, 2*d.zkSession.interval))):
	case <-d.dialRequests:
	case <-ctx.Done():
	}
}

// requestDial says that a call is waiting for a connection.
func (d *dialer) requestDial() {
	select {
	case d.dialRequests <- struct{}{}:
	default:
	}
}

func (d *dialer) dial(network, address string, _ time.Duration) (net.Conn, error) {
	z := d.zkSession
	if err := z.ctx.Err(); err != nil {
		return nil, err
	}
	// A server that drops packets must leave time to reach another one.
	ctx, cancel := context.WithTimeout(z.ctx, z.silenceLimit)
	defer cancel()
	conn, err := z.backend.dial(ctx, network, address)
	if err != nil {
		d.err = err
		return nil, err
	}
	d.err = fmt.Errorf("%s took no handshake", address)
	d.socket = &socket{Conn: conn, dialer: d, address: address, opened: time.Now()}
	d.socket.stopCloseHook = context.AfterFunc(z.ctx, func() { conn.Close() })
	return d.socket, nil
}

// A socket is a connection to one server. It checks the session time-out in the
// server's handshake, because the client accepts any and does not expose it.
type socket struct {
	net.Conn
	dialer        *dialer
	address       string
	opened        time.Time
	stopCloseHook func() bool

	sessionID uint64        // 0 before the handshake
	handshake *bytes.Reader // what the client has yet to read of it
	delayRead bool
}

func (s *socket) Close() error {
	s.stopCloseHook()
	return s.Conn.Close()
}

func (s *socket) Read(p []byte) (int, error) {
	if s.handshake != nil && s.handshake.Len() > 0 {
		return s.handshake.Read(p)
	}
	if s.delayRead {
		s.delayRead = false
		time.Sleep(reconnectDelay)
	}
	// Heartbeats keep a healthy server talking. The client would wait for a
	// whole lease before it tried another, and for ten during a handshake.
	if err := s.SetReadDeadline(time.Now().Add(s.dialer.zkSession.silenceLimit)); err != nil {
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
	z := s.dialer.zkSession
	s.sessionID = binary.BigEndian.Uint64(message[12:])
	err := z.checkGranted(time.Duration(binary.BigEndian.Uint32(message[8:])) * time.Millisecond)
	if s.sessionID == 0 {
		err = errExpired
	}
	if err != nil {
		z.end(fmt.Errorf("%s: %w", s.address, err))
		return err
	}
	s.handshake = bytes.NewReader(message)
	s.delayRead = z.sessionID != 0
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
