package main

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"

	"github.com/tierlock/tierlock/examples/bench/internal/board"
)

var origin = time.Now()

// now reads only the monotonic clock, at half the cost of time.Now.
func now() time.Duration { return time.Since(origin) }

// A moment is when a section began, and how far the trial had come by then.
type moment struct {
	at    time.Duration
	phase board.Phase
}

// A turn waits for a lock and runs one section.
type turn func() (began moment, err error)

// A tally is what some goroutines did.
type tally struct {
	// Sections began while the trial was measuring.
	Sections int64
	// Waits are in nanoseconds. They include those that ended after the
	// trial, or a lock could hide the waiters that it starved.
	Waits      *hdrhistogram.Snapshot
	Errors     int64
	FirstError string
	// Succeeded counts the turns that had no error, in every phase.
	Succeeded int64
}

func newHistogram() *hdrhistogram.Histogram { return hdrhistogram.New(1, int64(time.Hour), 2) }

func sum(tallies []tally) tally {
	var total tally
	waits := newHistogram()
	for _, t := range tallies {
		total.Sections += t.Sections
		total.Succeeded += t.Succeeded
		total.Errors += t.Errors
		total.FirstError = cmp.Or(total.FirstError, t.FirstError)
		waits.Merge(hdrhistogram.Import(t.Waits))
	}
	total.Waits = waits.Export()
	return total
}

// drive has each of n goroutines take turns until the trial drains. Each keeps
// its own tally, so counting does not slow a fast lock.
func drive(ctx context.Context, b *board.Board, n int, newTurn func(ctx context.Context, goroutine int) turn) tally {
	tallies := make([]tally, n)
	var wg sync.WaitGroup
	for i := range tallies {
		wg.Go(func() {
			ctx, cancel := context.WithCancel(ctx) // its own, as a request has
			defer cancel()
			tallies[i] = repeat(ctx, b, newTurn(ctx, i))
		})
	}
	wg.Wait()
	return sum(tallies)
}

func repeat(ctx context.Context, b *board.Board, take turn) tally {
	var t tally
	waits := newHistogram()
	for b.Phase() < board.Draining && ctx.Err() == nil {
		asked := now()
		began, err := take()
		if err == nil {
			t.Succeeded++
		} else {
			t.Errors++
			t.FirstError = cmp.Or(t.FirstError, err.Error())
			began = moment{now(), b.Phase()}
		}
		if began.phase == board.Measuring {
			if !b.Counted.Load() {
				b.Counted.Store(true)
			}
			if err == nil {
				t.Sections++
			}
		}
		if began.phase >= board.Measuring {
			_ = waits.RecordValue(int64(min(began.at-asked, time.Hour))) // in range
		}
	}
	t.Waits = waits.Export()
	return t
}

// until polls for done, which may depend on another process.
func until(ctx context.Context, done func() bool) error {
	for !done() {
		if err := sleep(ctx, 2*ms); err != nil {
			return err
		}
	}
	return nil
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}
