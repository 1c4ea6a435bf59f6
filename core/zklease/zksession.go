package zklease

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/tierlock/tierlock/core"
)

// maxCalls bounds the calls in progress, so that a burst of them does not hold
// up heartbeats and renewals, and a stalled server does not pile up goroutines.
const maxCalls = 128

var (
	errExpired = fmt.Errorf("%w: the ZooKeeper session expired", core.ErrLost)
	errSilent  = fmt.Errorf("%w: no ZooKeeper server answered for a whole session time-out", core.ErrLost)
)

// A zkSession is one ZooKeeper session and its tickets. It moves between servers,
// but never on to another session: when the session is lost, the zkSession ends.
// Ending one is always safe, as the servers are left to expire the session.
//
// Lock order: a slot, then a ticket's ioLock, then mu.
type zkSession struct {
	*config
	ctx     context.Context // its cause is why the zkSession ended
	end     context.CancelCauseFunc
	created time.Time
	conn    *zk.Conn
	events  <-chan zk.Event // closed when the client has stopped
	dialer  *dialer
	slots   chan struct{}
	tasks   sync.WaitGroup
	named   atomic.Bool // the process's name is stored

	mu         sync.Mutex
	changed    chan struct{} // closed and replaced to wake awaitReady
	sessionID  uint64        // set once, before connected
	connected  bool
	authorized bool
	answered   time.Time // when a server last answered
	heartbeats heartbeatLog
	dials      int   // attempts to connect that have begun
	failedDial int   // the latest of them that failed
	dialErr    error // and why
	tickets    map[core.Ticket]*ticket
	watches    map[string]*watch // by path
}

func newZKSession(c *config) (*zkSession, error) {
	now := time.Now()
	z := &zkSession{
		config:   c,
		created:  now,
		slots:    make(chan struct{}, maxCalls),
		changed:  make(chan struct{}),
		answered: now,
		tickets:  make(map[core.Ticket]*ticket),
		watches:  make(map[string]*watch),
	}
	z.ctx, z.end = context.WithCancelCause(context.Background())
	z.dialer = newDialer(z)
	var err error
	z.conn, z.events, err = zk.Connect(c.servers, c.timeout,
		zk.WithHostProvider(z.dialer),
		zk.WithDialer(z.dialer.dial),
		zk.WithEventCallback(z.onEvent),
		zk.WithLogger(slog.NewLogLogger(c.Logger.Handler(), slog.LevelDebug)),
		zk.WithLogInfo(false))
	if err != nil {
		z.end(err)
		return nil, err
	}
	return z, nil
}

// run returns when the zkSession has ended and its goroutines are gone.
func (z *zkSession) run() {
	z.spawn(z.keepAlive)
	z.spawn(z.sweep)
	<-z.ctx.Done()

	z.mu.Lock() // From here on, spawn starts nothing.
	hadSession, tickets := z.sessionID != 0, len(z.tickets)
	z.mu.Unlock()
	if cause := context.Cause(z.ctx); hadSession && !errors.Is(cause, core.ErrClosed) {
		z.Logger.Warn("tierlock: ZooKeeper session given up", "cause", cause, "tickets", tickets)
		z.Notify(core.Notice{})
	}

	// With no socket left, the client's request to close the session goes nowhere.
	<-z.dialer.stopped
	z.conn.Close()
	for range z.events {
	}
	z.tasks.Wait()
}

// spawn runs f in a goroutine, unless the zkSession has ended.
func (z *zkSession) spawn(f func()) {
	z.mu.Lock()
	defer z.mu.Unlock()
	if z.ctx.Err() == nil {
		z.tasks.Go(f)
	}
}

// update makes a change that awaitReady may be waiting for.
func (z *zkSession) update(change func()) {
	z.mu.Lock()
	defer z.mu.Unlock()
	change()
	close(z.changed)
	z.changed = make(chan struct{})
}

// keepAlive presents the credentials, and then sends heartbeats.
func (z *zkSession) keepAlive() {
	for _, c := range z.backend.credentials {
		err := z.conn.AddAuth(c.scheme, c.secret)
		for interrupted(err) && z.ctx.Err() == nil {
			err = z.conn.AddAuth(c.scheme, c.secret)
		}
		if err != nil {
			z.end(fmt.Errorf("credentials of scheme %q: %w: %w", c.scheme, err, errors.ErrUnsupported))
			return
		}
	}
	z.update(func() { z.authorized = true })

	ticker := time.NewTicker(z.interval)
	defer ticker.Stop()
	for {
		sent := time.Now()
		if _, _, err := z.conn.Exists(z.base); err == nil || errors.Is(err, zk.ErrNoAuth) {
			z.update(func() {
				z.answered = time.Now()
				z.heartbeats.lastHeard(z.answered) // drops old heartbeats
				z.heartbeats.pending = append(z.heartbeats.pending, heartbeat{sent, z.answered.Add(z.reportLag)})
			})
		}
		select {
		case <-ticker.C:
		case <-z.ctx.Done():
			return
		}
	}
}

// awaitReady waits until there is a connection, and a successful write would prove
// that the session lasts until the given time. It fails once a dial to every
// server has failed.
func (z *zkSession) awaitReady(ctx context.Context, until time.Time) error {
	z.mu.Lock()
	lastDial := z.dials + len(z.servers)
	z.mu.Unlock()
	for {
		if err := z.stopReason(ctx); err != nil {
			return err
		}
		z.mu.Lock()
		ready := z.connected && z.authorized && !z.heartbeats.lastHeard(time.Now()).Add(z.timeout).Before(until)
		connected, failed, err, changed := z.connected, z.failedDial >= lastDial, z.dialErr, z.changed
		z.mu.Unlock()
		switch {
		case ready:
			return nil
		case !connected && failed:
			return err
		case !connected:
			z.dialer.requestDial()
		}
		select {
		case <-changed:
		case <-ctx.Done():
		case <-z.ctx.Done():
		}
	}
}

// stopReason says why a call must stop, if it must.
func (z *zkSession) stopReason(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return context.Cause(z.ctx)
}

// retry runs op after awaitReady, and again whenever the connection breaks under it.
func (z *zkSession) retry(ctx context.Context, until time.Time, op func() error) error {
	for {
		if err := z.awaitReady(ctx, until); err != nil {
			return err
		}
		switch err := op(); {
		case errors.Is(err, zk.ErrSessionExpired):
			z.end(errExpired)
		case !interrupted(err):
			return z.explain(err)
		}
	}
}

// interrupted reports whether a request ended without the server's answer.
func interrupted(err error) bool {
	_, broken := errors.AsType[*writeError](err)
	return broken || errors.Is(err, zk.ErrConnectionClosed) || errors.Is(err, zk.ErrNoServer) ||
		errors.Is(err, zk.ErrClosing) || errors.Is(err, zk.ErrSessionMoved)
}

// runCancellable runs op in a goroutine, because the client takes no context, and
// returns when op does, ctx ends or the zkSession does. If op is still running
// then, late is called when it ends.
func runCancellable[T any](ctx context.Context, z *zkSession, op func() (T, error), late func()) (T, error) {
	type result struct {
		value T
		err   error
	}
	done, left := make(chan result), make(chan struct{})
	defer close(left)
	z.spawn(func() {
		value, err := op()
		select {
		case done <- result{value, err}:
		case <-left:
			if late != nil {
				late()
			}
		}
	})
	select {
	case r := <-done:
		return r.value, r.err
	case <-ctx.Done():
	case <-z.ctx.Done():
	}
	var zero T
	return zero, z.stopReason(ctx)
}

// acquireSemaphore puts a token into a semaphore.
func (z *zkSession) acquireSemaphore(ctx context.Context, semaphore chan<- struct{}) error {
	select {
	case semaphore <- struct{}{}:
		return nil
	case <-ctx.Done():
	case <-z.ctx.Done():
	}
	return z.stopReason(ctx)
}
