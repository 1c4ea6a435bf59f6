package core

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tierlock/tierlock/core/internal/hooks"
	"github.com/tierlock/tierlock/core/internal/keylock"
	"github.com/tierlock/tierlock/core/internal/lease"
	"github.com/tierlock/tierlock/core/internal/once"
	"github.com/tierlock/tierlock/core/internal/pool"
	"github.com/tierlock/tierlock/core/internal/tasks"
	"github.com/tierlock/tierlock/core/internal/telemetry"
)

// A Locker stands for one process in the store's queues. It is safe for
// concurrent use, and a service needs only one.
type Locker struct {
	config
	hookExport
	started time.Time // every time that is kept as a Duration counts from here

	locks   *store
	records *store // the same as locks, unless WithRecords says otherwise

	keys      keylock.Config
	table     table
	pool      *pool.Pool[usage]
	onces     *once.Table
	renewer   renewer
	waiters   waiterLimits
	tickets   atomic.Uint64 // the latest ticket ID
	telemetry *telemetry.Observer
	surveyor  surveyor

	closing   atomic.Bool
	abandoned atomic.Bool     // Close has left tickets to expire
	progress  chan struct{}   // tells Close to look again at what is left
	ctx       context.Context // of all store calls; it ends at shutdown
	cancel    context.CancelFunc
	tasks     tasks.Group
	shutdown  sync.Once
}

// New returns a Locker that keeps its leases and records in b. Lockers with the
// same namespace, of 1 to 128 bytes, on the same store share them, and others
// share nothing. New does no I/O, so it succeeds while the store is down.
func New(namespace string, b Backend, opts ...Option) (*Locker, error) {
	c, err := newConfig(namespace, opts)
	if err != nil {
		return nil, err
	}
	if b == nil {
		return nil, errors.New("tierlock: the back end is nil; pass one such as redislease.New(client) or core.InProcess()")
	}
	l := &Locker{config: c, started: time.Now(), progress: make(chan struct{}, 1)}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	l.hookExport = hooks.NewExport(batchHooks{l})
	l.surveyor.locker = l
	l.waiters.perKey, l.waiters.total = c.keyWaiters, c.totalWaiters
	l.renewer.interval, l.renewer.tick = lease.Length(c.lease).TickInterval(), l.tick
	if err := l.open(b); err != nil {
		return nil, errors.Join(err, l.stop())
	}
	return l, nil
}

// open makes the parts that stop must undo.
func (l *Locker) open(b Backend) (err error) {
	if l.telemetry, err = telemetry.New(telemetry.Config{
		Namespace: l.namespace, Instance: l.instance, Origin: l.started, Keys: telemetry.KeyDisplay(l.keyDisplay),
		Logger: l.logger, Tracers: l.tracers, Meters: l.meters, Hidden: hiddenContext, Levels: l.levels,
	}); err != nil {
		return err
	}
	if l.locks, err = l.openStore(b, l.notify); err != nil {
		return err
	}
	l.records = l.locks
	if l.recordBackend != nil {
		// The record store has no tickets but probes, so its notices mean nothing.
		if l.records, err = l.openStore(l.recordBackend, func(Notice) {}); err != nil {
			return err
		}
		if l.records.recorder == nil {
			return fmt.Errorf("tierlock: WithRecords: a %T keeps no records: %w", l.recordBackend, errors.ErrUnsupported)
		}
	}
	l.keys = keylock.Config{
		Lease: lease.Length(l.lease), Handoffs: l.handoffs, Turn: l.handoffTime, Yields: l.locks.yielder != nil,
		NewTicket: func() uint64 { return l.tickets.Add(1) },
		Jitter:    func(d time.Duration) time.Duration { return rand.N(d + 1) },
	}
	if l.pool, err = pool.New[usage](int64(l.poolSize), int64(l.poolSize)); err != nil {
		return fmt.Errorf("tierlock: making the pool: %w", err)
	}
	if l.onces, err = once.New(once.Config{
		Origin: l.started, Lease: l.keys.Lease, CacheBytes: l.resultBytes, Store: recordStore{l.records},
		Waiters: &l.waiters, Tasks: &l.tasks, OnStart: l.renewer.start, OnIdle: l.progressed, Transactions: l.records.transactions(),
	}); err != nil {
		return fmt.Errorf("tierlock: making the result cache: %w", err)
	}
	return nil
}

// Logger returns the logger of [WithLogger], for code that is built on a Locker.
func (l *Locker) Logger() *slog.Logger { return l.logger }

// clock reads the monotonic clock.
func (l *Locker) clock() time.Duration { return time.Since(l.started) }

// now describes the moment of an event on key. It is called under the key's mutex, so
// that no grant rests on an old reading.
func (l *Locker) now(key string) keylock.Now {
	return keylock.Now{Time: l.clock(), Outage: l.locks.Outage(key)}
}
