package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/examples/bench/internal/board"
	"github.com/tierlock/tierlock/examples/bench/internal/stores"
	"github.com/tierlock/tierlock/examples/internal/child"
)

// This file is the process that has a fleet's Lockers. It is copied into the tree of a
// baseline, so it enters its role by itself, and uses only what the release has.

const fleetRole = "fleet"

func init() { child.Play(fleetRole, runFleet) }

// A fleetLoad is what each Locker of a fleet does.
type fleetLoad string

const (
	fleetOnce fleetLoad = "once" // takes the key once
	fleetLoop fleetLoad = "loop" // takes it again and again
	fleetWait fleetLoad = "wait" // waits for it in vain
)

const (
	fleetKey     = "hot"
	fleetSection = time.Millisecond
	// fleetWaves is how many groups the Lockers arrive in. Each begins when the store has
	// queued the one before it, so that there is an order of arrival to check.
	fleetWaves = 10
	// These bound a trial on a store that cannot keep up, whose callers count as refused.
	wavePatience, fleetPatience = time.Second, 20 * time.Second
)

type fleetOrder struct {
	Load      fleetLoad
	Lockers   int
	Store     stores.Store
	Namespace string
	Window    time.Duration // for which a load that does not end by itself is measured
}

type fleetTally struct {
	Elapsed, CPU       time.Duration
	Commands, Sections int64 // within Elapsed, as CPU is
	Visits             []visit
	Errors, Overlaps   int64
	FirstError         string
}

// A visit is one call of Lock that got the key.
type visit struct {
	Called, Granted time.Duration
	// Queued is when the store first answered, so the ticket had its place by then.
	Queued time.Duration
}

type fleet struct {
	fleetOrder
	meter *meter
	board board.Board // for its witness

	mu    sync.Mutex
	tally fleetTally
}

func runFleet(ctx context.Context, arg string) error {
	f := new(fleet)
	if err := json.Unmarshal([]byte(arg), &f.fleetOrder); err != nil {
		return err
	}
	if f.Store.Kind == stores.Redis {
		f.meter = &meter{redis.NewClient(&redis.Options{Addr: f.Store.Addr, ReadTimeout: time.Minute})}
	}
	members := make([]*member, 1+f.Lockers)
	for i := range members {
		var err error
		if members[i], err = f.join(ctx); err != nil {
			return fmt.Errorf("connecting Locker %d of %d: %w", i, f.Lockers, err)
		}
	}
	tally, err := f.run(ctx, members[0], members[1:])
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(tally)
}

// run has the members queue behind holder, and measures what follows.
func (f *fleet) run(ctx context.Context, holder *member, members []*member) (fleetTally, error) {
	guard, err := holder.locker.Lock(ctx, fleetKey)
	if err != nil {
		return fleetTally{}, err
	}
	before, err := f.read(ctx)
	if err != nil {
		return fleetTally{}, err
	}
	var running sync.WaitGroup
	for wave := range fleetWaves {
		f.arrive(ctx, members[wave*len(members)/fleetWaves:(wave+1)*len(members)/fleetWaves], &running)
	}
	if f.Load != fleetWait {
		f.note(guard.Unlock())
	}
	if f.Load == fleetOnce {
		running.Wait()
	} else {
		time.Sleep(f.Window / 3)
		if before, err = f.read(ctx); err != nil {
			return fleetTally{}, err
		}
		time.Sleep(f.Window)
	}
	after, err := f.read(ctx)

	f.mu.Lock()
	defer f.mu.Unlock()
	t := f.tally
	t.Elapsed, t.CPU, t.Commands = after.at-before.at, after.cpu-before.cpu, after.commands-before.commands
	t.Sections, t.Overlaps = after.sections-before.sections, f.board.Overlaps()
	return t, err
}

// arrive starts a wave of members, and waits until each has been queued or refused.
func (f *fleet) arrive(ctx context.Context, wave []*member, running *sync.WaitGroup) {
	arrivals := make(chan struct{}, len(wave))
	for _, m := range wave {
		m.arrived = sync.OnceFunc(func() { arrivals <- struct{}{} })
		running.Go(func() { f.work(ctx, m) })
	}
	late := time.After(wavePatience)
	for range wave {
		select {
		case <-arrivals:
		case <-late:
			return
		}
	}
}

func (f *fleet) work(ctx context.Context, m *member) {
	for again := true; again; again = f.Load == fleetLoop && ctx.Err() == nil {
		err := f.take(ctx, m)
		f.note(err)
		m.arrived()
		if err != nil && f.Load == fleetLoop {
			time.Sleep(100 * time.Millisecond) // as a client would before it retries
		}
	}
}

func (f *fleet) take(ctx context.Context, m *member) error {
	m.queued.Store(0)
	called := now()
	guard, err := m.locker.Lock(ctx, fleetKey, core.Wait(fleetPatience+2*f.Window))
	if err != nil {
		return err
	}
	witness := &f.board.Witnesses[0]
	witness.Enter(guard.Token())
	f.mu.Lock()
	f.tally.Visits = append(f.tally.Visits, visit{Called: called, Queued: time.Duration(m.queued.Load()), Granted: now()})
	f.mu.Unlock()
	time.Sleep(fleetSection)
	witness.Leave()
	return guard.Unlock()
}

func (f *fleet) note(err error) {
	if err != nil {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.tally.Errors++
		f.tally.FirstError = cmp.Or(f.tally.FirstError, err.Error())
	}
}

type reading struct {
	usage
	at       time.Duration
	sections int64
}

func (f *fleet) read(ctx context.Context) (reading, error) {
	used, err := f.meter.read(ctx)
	f.mu.Lock()
	defer f.mu.Unlock()
	return reading{used, now(), int64(len(f.tally.Visits))}, err
}

// A member is a Locker with a client of its own, as a process has.
type member struct {
	core.Backend
	locker  *core.Locker
	queued  atomic.Int64 // the Queued of its current visit, or 0
	arrived func()
}

// join returns a member that has connected, by taking another key.
func (f *fleet) join(ctx context.Context) (*member, error) {
	backend, err := newBackend(ctx, f.Store)
	if err != nil {
		return nil, err
	}
	m := &member{Backend: backend, arrived: func() {}}
	if m.locker, err = core.New(f.Namespace, m, core.WithLogger(slog.New(slog.DiscardHandler))); err != nil {
		return nil, err
	}
	guard, err := m.locker.Lock(ctx, "warm-up")
	if err != nil {
		return nil, err
	}
	return m, guard.Unlock()
}

func (m *member) Open(settings core.Settings) (core.Session, error) {
	session, err := m.Backend.Open(settings)
	return keepName(watchedSession{session, m}), err
}

// keepName has a session go on storing its process's name. A baseline has no such ability.
var keepName = func(s watchedSession) core.Session { return s }

// A watchedSession hides the optional abilities, of which a lone exclusive caller uses only that one.
type watchedSession struct {
	core.Session
	member *member
}

func (s watchedSession) Acquire(ctx context.Context, req core.AcquireRequest) (core.AcquireResult, error) {
	result, err := s.Session.Acquire(ctx, req)
	if err == nil && s.member.queued.CompareAndSwap(0, int64(now())) {
		s.member.arrived()
	}
	return result, err
}
