package faultsuite

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tierlock/tierlock/core"
)

// A Use is a way in which a probe uses a key during a [Trouble].
type Use string

// The probes have keys of their own, so nothing but a trouble can make them fail.
const (
	Keep       Use = "keep a lock"   // that was taken before the trouble
	KeepPermit Use = "keep a permit" // likewise
	Take       Use = "take a lock"   // for which all workers compete
	Claim      Use = "run a Once"    // with a new key
	Replay     Use = "replay a Once" // that was finished before the trouble
)

const (
	// probeKeys is enough for every shard of a small cluster to have some.
	probeKeys     = 12
	probeInterval = 100 * time.Millisecond
)

// probes says how to start each Use. A start function returns once it is ready for the trouble.
var probes = []struct {
	use   Use
	needs Mode
	start func(*prober)
}{
	{Keep, Exclusive, (*prober).keep},
	{KeepPermit, Permit, (*prober).keep},
	{Take, Exclusive, (*prober).take},
	{Claim, Once, (*prober).claim},
	{Replay, Once, (*prober).replay},
}

// A prober runs one Use in one worker.
type prober struct {
	*worker
	use     Use
	prefix  string // of its keys; new for each trouble, and the same in all workers
	ended   <-chan struct{}
	running *sync.WaitGroup
	latest  *atomic.Int64 // the moment of the latest heartbeat
}

// startProbes returns when they are all ready. They run until end is called.
func (w *worker) startProbes(name string) (end func()) {
	var running, beating sync.WaitGroup
	var latest atomic.Int64
	ended, probesEnded := make(chan struct{}), make(chan struct{})
	latest.Store(int64(w.report("Heartbeat", Report{}).Now))
	beating.Go(func() {
		for last := false; !last; {
			last = sleepUnless(probesEnded, stallLength/10)
			latest.Store(int64(w.report("Heartbeat", Report{Asked: moment(latest.Load())}).Now))
		}
	})
	for _, p := range probes {
		if slices.Contains(w.Modes, p.needs) {
			p.start(&prober{w, p.use, fmt.Sprint(name, ":", p.use, ":"), ended, &running, &latest})
		}
	}
	return func() {
		close(ended)
		running.Wait()
		close(probesEnded)
		beating.Wait()
	}
}

// sleepUnless reports whether ended was closed.
func sleepUnless(ended <-chan struct{}, d time.Duration) bool {
	select {
	case <-ended:
		return true
	case <-time.After(d):
		return false
	}
}

func (p *prober) sharedKey(n int) string { return fmt.Sprint(p.prefix, n%probeKeys) }
func (p *prober) ownKey(n int) string    { return fmt.Sprint(p.prefix, p.Process, ":", n) }

// insist prepares a key. The store may still be recovering from the trouble before.
func insist(try func() error) {
	for try() != nil {
		time.Sleep(10 * tick)
	}
}

// record tells the monitor how a use of key went.
func (p *prober) record(key string, use func() error) {
	r := Report{Use: p.use, Keys: []string{key}, Asked: moment(p.latest.Load())}
	if err := use(); errors.Is(err, core.ErrLost) {
		r.Broken, r.Note = leaseLost, err.Error()
	} else if err != nil {
		r.Broken, r.Note = wronglyRefused, err.Error()
	}
	p.report("Probed", r)
}

// repeat starts a call at every interval, so one that hangs keeps no other from being
// made. A call that is not served within a lease has been refused.
func (p *prober) repeat(key func(n int) string, call func(ctx context.Context, key string) error) {
	p.running.Go(func() {
		for n := 0; !sleepUnless(p.ended, probeInterval); n++ {
			p.running.Go(func() {
				ctx, cancel := context.WithTimeout(context.Background(), p.Lease)
				defer cancel()
				p.record(key(n), func() error { return call(ctx, key(n)) })
			})
		}
	})
}

func (p *prober) keep() {
	for n := range probeKeys {
		var guard *core.Guard
		insist(func() (err error) {
			if p.use == KeepPermit {
				guard, err = p.locker.Acquire(context.Background(), p.ownKey(n), 1)
			} else {
				guard, err = p.locker.Lock(context.Background(), p.ownKey(n))
			}
			return err
		})
		p.running.Go(func() {
			p.record(p.ownKey(n), func() error {
				select {
				case <-guard.Lost():
					defer func() { p.running.Go(func() { _ = guard.Unlock() }) }()
					return core.ErrLost
				case <-p.ended:
					return guard.Unlock()
				}
			})
		})
	}
}

func (p *prober) take() {
	p.repeat(p.sharedKey, func(ctx context.Context, key string) error {
		guard, err := p.locker.Lock(ctx, key, core.Wait(p.Lease))
		if err != nil {
			return err
		}
		return guard.Unlock()
	})
}

// answer calls Once with a function whose result is its key.
func (p *prober) answer(ctx context.Context, key string, opts ...core.OnceOption) (replayed bool, err error) {
	result, replayed, err := p.locker.Once(ctx, key, nil, func(context.Context) ([]byte, error) { return []byte(key), nil }, opts...)
	if err == nil && string(result) != key {
		panic(fmt.Sprintf("Once(%q) gave %q", key, result))
	}
	return replayed, err
}

func (p *prober) claim() {
	p.repeat(p.ownKey, func(ctx context.Context, key string) error {
		_, err := p.answer(ctx, key)
		return err
	})
}

func (p *prober) replay() {
	key := func(n int) string { return p.ownKey(n % probeKeys) }
	for n := range probeKeys {
		insist(func() error {
			_, err := p.answer(context.Background(), key(n), core.Rerun())
			return err
		})
	}
	p.repeat(key, func(ctx context.Context, key string) error {
		replayed, err := p.answer(ctx, key)
		if err == nil && !replayed {
			panic(fmt.Sprintf("Once(%q) ran again", key))
		}
		return err
	})
}
