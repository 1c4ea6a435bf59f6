package core

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tierlock/tierlock/core/internal/hooks"
	"github.com/tierlock/tierlock/core/internal/pool"
	"github.com/tierlock/tierlock/core/internal/quietlog"
	"github.com/tierlock/tierlock/core/internal/tasks"
)

// never is a time on a Locker's clock that does not come.
const never = time.Duration(math.MaxInt64)

// A Locker stands for one process in the store's queues. It is safe for
// concurrent use, and a service needs only one.
//
// Lock order: a shard's mutex comes before any other, and two shards' are never
// held at once. No mutex is held during a call to the store that can block.
type Locker struct {
	config
	hookExport
	started time.Time // the origin of the clock that now reads

	locks   *store
	records *store // the same as locks, unless WithRecords says otherwise

	table   table
	pool    *pool.Pool[usage]
	onces   onceTable
	keeper  keeper
	waiters atomic.Int64
	tickets atomic.Uint64 // the latest ticket ID

	tracing tracing
	metrics metrics
	recent  recentWaits
	quiet   quietlog.Limiter

	closing   atomic.Bool
	abandoned atomic.Bool     // Close has left tickets to expire
	drained   chan struct{}   // tells Close to look again at what is left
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
	l := &Locker{config: c, started: time.Now(), drained: make(chan struct{}, 1)}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	l.hookExport = hooks.NewExport(batchHooks{l})
	l.table.init(l)
	l.tracing.init(c.tracers)
	if err := l.open(b); err != nil {
		return nil, errors.Join(err, l.stop())
	}
	return l, nil
}

// open makes the parts that stop must undo.
func (l *Locker) open(b Backend) (err error) {
	if l.locks, err = l.openStore(b); err != nil {
		return err
	}
	l.records = l.locks
	if l.recordBackend != nil {
		if l.records, err = l.openStore(l.recordBackend); err != nil {
			return err
		}
		if l.records.recorder == nil {
			return fmt.Errorf("tierlock: WithRecords: a %T keeps no records: %w", l.recordBackend, errors.ErrUnsupported)
		}
	}
	if l.pool, err = pool.New[usage](int64(l.poolSize), int64(l.poolSize)); err != nil {
		return fmt.Errorf("tierlock: making the pool: %w", err)
	}
	if err := l.onces.init(l.resultBytes); err != nil {
		return fmt.Errorf("tierlock: making the result cache: %w", err)
	}
	return l.metrics.init(l)
}

// Logger returns the logger of [WithLogger], for code that is built on a Locker.
func (l *Locker) Logger() *slog.Logger { return l.logger }

// now reads the monotonic clock. Every time that the package keeps as a
// Duration is on this clock.
func (l *Locker) now() time.Duration { return time.Since(l.started) }

// after adds d to t without overflowing.
func after(t, d time.Duration) time.Duration { return t + min(d, never-t) }

// sleep waits for d, and reports false if the Locker shut down first.
func (l *Locker) sleep(d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-l.ctx.Done():
		return false
	}
}

// log writes a line unless that would flood the log.
func (l *Locker) log(level slog.Level, message string, attrs ...slog.Attr) {
	l.quiet.Log(l.logger, level, message, append(attrs, slog.String("namespace", l.namespace))...)
}
