package zklease

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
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

// A link is one ZooKeeper session and its tickets. It moves between servers,
// but never on to another session: when the session is lost, the link ends.
// Ending one is always safe, as the servers are left to expire the session.
//
// A call takes a slot, then a ticket's turn, then mu.
type link struct {
	*config
	ctx    context.Context // its cause is why the link ended
	end    context.CancelCauseFunc
	born   time.Time
	conn   *zk.Conn
	events <-chan zk.Event // closed when the client has stopped
	dialer *dialer
	slots  chan struct{}
	tasks  sync.WaitGroup

	mu         sync.Mutex
	changed    chan struct{} // closed and replaced to wake await
	sessionID  uint64        // set once, before connected
	connected  bool
	authorized bool
	answered   time.Time // when a server last did
	pulse      pulse
	dials      int   // attempts to connect that have begun
	failedDial int   // the latest of them that failed
	dialErr    error // and why
	tickets    map[core.Ticket]*ticket
	watches    map[string]*watch // by path
}

func newLink(c *config) (*link, error) {
	now := time.Now()
	l := &link{
		config:   c,
		born:     now,
		slots:    make(chan struct{}, maxCalls),
		changed:  make(chan struct{}),
		answered: now,
		tickets:  make(map[core.Ticket]*ticket),
		watches:  make(map[string]*watch),
	}
	l.ctx, l.end = context.WithCancelCause(context.Background())
	l.dialer = newDialer(l)
	var err error
	l.conn, l.events, err = zk.Connect(c.servers, c.timeout,
		zk.WithHostProvider(l.dialer),
		zk.WithDialer(l.dialer.dial),
		zk.WithEventCallback(l.onEvent),
		zk.WithLogger(slog.NewLogLogger(c.Logger.Handler(), slog.LevelDebug)),
		zk.WithLogInfo(false))
	if err != nil {
		l.end(err)
		return nil, err
	}
	return l, nil
}

// run returns when the link has ended and its goroutines are gone.
func (l *link) run() {
	l.spawn(l.keepAlive)
	l.spawn(l.sweep)
	<-l.ctx.Done()

	l.mu.Lock() // From here on, spawn starts nothing.
	hadSession, tickets := l.sessionID != 0, len(l.tickets)
	l.mu.Unlock()
	if cause := context.Cause(l.ctx); hadSession && !errors.Is(cause, core.ErrClosed) {
		l.Logger.Warn("tierlock: ZooKeeper session given up", "cause", cause, "tickets", tickets)
		l.Notify(core.Notice{})
	}

	// With no socket left, the client's request to close the session goes nowhere.
	<-l.dialer.stopped
	l.conn.Close()
	for range l.events {
	}
	l.tasks.Wait()
}

// spawn runs f in a goroutine, unless the link has ended.
func (l *link) spawn(f func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ctx.Err() == nil {
		l.tasks.Go(f)
	}
}

// update makes a change that await may be waiting for.
func (l *link) update(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
	close(l.changed)
	l.changed = make(chan struct{})
}

// keepAlive presents the credentials, and then sends heartbeats.
func (l *link) keepAlive() {
	for _, c := range l.backend.credentials {
		err := l.conn.AddAuth(c.scheme, c.secret)
		for interrupted(err) && l.ctx.Err() == nil {
			err = l.conn.AddAuth(c.scheme, c.secret)
		}
		if err != nil {
			l.end(fmt.Errorf("credentials of scheme %q: %w: %w", c.scheme, err, errors.ErrUnsupported))
			return
		}
	}
	l.update(func() { l.authorized = true })

	ticker := time.NewTicker(l.beat)
	defer ticker.Stop()
	for {
		sent := time.Now()
		if _, _, err := l.conn.Exists(l.base); err == nil || errors.Is(err, zk.ErrNoAuth) {
			l.update(func() {
				l.answered = time.Now()
				l.pulse.heard(l.answered) // drops old heartbeats
				l.pulse.pending = append(l.pulse.pending, heartbeat{sent, l.answered.Add(l.lag)})
			})
		}
		select {
		case <-ticker.C:
		case <-l.ctx.Done():
			return
		}
	}
}

// await waits until there is a connection, and a successful write would prove
// that the session lasts until the given time. It fails once every server has
// been tried in vain.
func (l *link) await(ctx context.Context, until time.Time) error {
	l.mu.Lock()
	lastDial := l.dials + len(l.servers)
	l.mu.Unlock()
	for {
		if err := l.over(ctx); err != nil {
			return err
		}
		l.mu.Lock()
		ready := l.connected && l.authorized && !l.pulse.heard(time.Now()).Add(l.timeout).Before(until)
		connected, failed, err, changed := l.connected, l.failedDial >= lastDial, l.dialErr, l.changed
		l.mu.Unlock()
		switch {
		case ready:
			return nil
		case !connected && failed:
			return err
		case !connected:
			l.dialer.hurry()
		}
		select {
		case <-changed:
		case <-ctx.Done():
		case <-l.ctx.Done():
		}
	}
}

// over says why a call must stop, if it must.
func (l *link) over(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return context.Cause(l.ctx)
}

// try runs op after await, and again whenever the connection breaks under it.
func (l *link) try(ctx context.Context, until time.Time, op func() error) error {
	for {
		if err := l.await(ctx, until); err != nil {
			return err
		}
		switch err := op(); {
		case errors.Is(err, zk.ErrSessionExpired):
			l.end(errExpired)
		case errors.Is(err, zk.ErrNoAuth), errors.Is(err, zk.ErrInvalidACL):
			return fmt.Errorf("%w: check WithAuth, WithACL and the access lists down to %s: %w", err, l.base, errors.ErrUnsupported)
		case !interrupted(err):
			return err
		}
	}
}

// interrupted reports whether a request ended without the server's verdict.
func interrupted(err error) bool {
	_, broken := errors.AsType[*writeError](err)
	return broken || errors.Is(err, zk.ErrConnectionClosed) || errors.Is(err, zk.ErrNoServer) ||
		errors.Is(err, zk.ErrClosing) || errors.Is(err, zk.ErrSessionMoved)
}

// detach runs op in a goroutine, because the client takes no context, and
// returns when op does, ctx ends or the link does. If that leaves op behind,
// late is called when op is over.
func detach[T any](ctx context.Context, l *link, op func() (T, error), late func()) (T, error) {
	type result struct {
		value T
		err   error
	}
	done, left := make(chan result), make(chan struct{})
	defer close(left)
	l.spawn(func() {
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
	case <-l.ctx.Done():
	}
	var zero T
	return zero, l.over(ctx)
}

// take puts a token into a semaphore.
func (l *link) take(ctx context.Context, semaphore chan<- struct{}) error {
	select {
	case semaphore <- struct{}{}:
		return nil
	case <-ctx.Done():
	case <-l.ctx.Done():
	}
	return l.over(ctx)
}
