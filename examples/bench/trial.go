package main

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"

	"github.com/tierlock/tierlock/examples/bench/internal/board"
	"github.com/tierlock/tierlock/examples/bench/internal/ledger"
	"github.com/tierlock/tierlock/examples/bench/internal/report"
	"github.com/tierlock/tierlock/examples/internal/child"
)

// patience is how long waiters have to finish once a trial is over.
const patience = 15 * time.Second

const boardFile = "tierlock-board-"

// A trial runs one contender once, in new processes.
type trial struct {
	order    // Index, Namespace and Board are filled in by run
	duration time.Duration
	meter    *meter         // nil unless the contender uses Redis
	books    *ledger.Ledger // nil unless the load is purchases

	baselineProgram string

	board   *board.Board
	workers []*child.Process
	outputs []*bytes.Buffer
}

func (t trial) run(ctx context.Context) (report.Sample, error) {
	if t.Load.Fleet != "" {
		return t.runFleet(ctx)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, 2*t.duration+3*patience, errors.New("the workers are stuck"))
	defer cancel()
	if t.Contender.Role == report.Limit {
		t.Load.Processes, t.Load.Goroutines = 1, t.Load.Processes*t.Load.Goroutines
	}
	defer t.stop()
	if err := t.start(ctx); err != nil {
		return report.Sample{}, err
	}

	t.board.Advance(board.Warming)
	var tallies []tally
	var clients sync.WaitGroup
	if t.Load.HTTP {
		clients.Go(func() { tallies = shop(ctx, t.board, t.Load) })
	}
	elapsed, used, err := t.measure(ctx)
	t.board.Advance(board.Draining)
	clients.Wait()
	if err == nil && !t.Load.HTTP {
		tallies, err = t.collect(ctx)
	}
	if err := cmp.Or(context.Cause(ctx), err); err != nil {
		return report.Sample{}, err
	}
	sample := summarize(tallies, elapsed, used, t.board.Overlaps())
	if t.Load.Permits > 0 {
		sample.MostInside = t.board.Room.Most()
		sample.InUse = float64(t.board.Room.Used.Load()) / float64(elapsed) / float64(t.Load.Permits)
	}
	if t.books == nil {
		return sample, nil
	}
	total := sum(tallies)
	sold := total.Succeeded
	sample.RoundTrips = float64(t.board.RoundTrips.Load()) / float64(max(total.Sections, 1))
	commits, err := t.books.Audit(ctx, sold)
	sample.PerCommit = float64(sold) / float64(max(commits, 1))
	return sample, err
}

// start returns when every worker is ready.
func (t *trial) start(ctx context.Context) error {
	file, err := os.CreateTemp("", boardFile)
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	defer file.Close()
	if t.board, err = board.Map(file.Name()); err != nil {
		return err
	}
	o := t.order
	o.Board, o.Namespace = file.Name(), "bench"+rand.Text()[:8]
	for o.Index = range t.Load.Processes {
		arg, err := json.Marshal(o)
		if err != nil {
			return err
		}
		output := new(bytes.Buffer)
		process, err := t.startWorker(string(arg), output)
		if err != nil {
			return err
		}
		t.workers, t.outputs = append(t.workers, process), append(t.outputs, output)
		o.Profile = "" // one worker's is enough
	}
	ready := func() bool { return t.board.Arrived() == len(t.workers) }
	if err := until(ctx, func() bool { return ready() || slices.ContainsFunc(t.workers, ended) }); err != nil {
		return err
	}
	if !ready() {
		return errors.New("a worker failed to start")
	}
	return nil
}

func (t *trial) startWorker(arg string, output io.Writer) (*child.Process, error) {
	if t.Contender.Role == report.Baseline {
		return child.StartProgram(t.baselineProgram, workerRole, arg, output, os.Stderr)
	}
	return child.Start(workerRole, arg, output, os.Stderr)
}

func ended(p *child.Process) bool {
	select {
	case <-p.Done():
		return true
	default:
		return false
	}
}

func (t *trial) stop() {
	var wg sync.WaitGroup
	for _, process := range t.workers {
		wg.Go(process.Stop)
	}
	wg.Wait()
	if t.board != nil {
		_ = t.board.Unmap() // fails only for memory that is not mapped
	}
}

// measure lets the workers warm up, and then counts for the trial's duration,
// or until there is something to count.
func (t *trial) measure(ctx context.Context) (time.Duration, usage, error) {
	if err := sleep(ctx, warmUp(t.duration)); err != nil {
		return 0, usage{}, err
	}
	before, err := t.meter.read(ctx)
	if err != nil {
		return 0, usage{}, err
	}
	began := now()
	t.board.Advance(board.Measuring)
	if err := sleep(ctx, t.duration); err != nil {
		return 0, usage{}, err
	}
	if err := until(ctx, t.board.Counted.Load); err != nil {
		return 0, usage{}, err
	}
	after, err := t.meter.read(ctx)
	t.board.Advance(board.Draining)
	return now() - began, usage{after.commands - before.commands, after.cpu - before.cpu}, err
}

func warmUp(duration time.Duration) time.Duration { return duration / 4 }

func (t *trial) collect(ctx context.Context) ([]tally, error) {
	tallies := make([]tally, len(t.workers))
	for i, process := range t.workers {
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-process.Done():
		}
		if err := json.Unmarshal(t.outputs[i].Bytes(), &tallies[i]); err != nil {
			return nil, fmt.Errorf("worker %d ended without a tally: %w", i, err)
		}
	}
	return tallies, nil
}

func summarize(processes []tally, elapsed time.Duration, used usage, overlaps int64) report.Sample {
	total := sum(processes)
	waits := hdrhistogram.Import(total.Waits)
	s := report.Sample{
		Rate:       float64(total.Sections) / elapsed.Seconds(),
		P99:        time.Duration(waits.ValueAtQuantile(99)),
		Worst:      time.Duration(waits.Max()),
		Errors:     total.Errors,
		FirstError: total.FirstError,
		Overlaps:   overlaps,
	}
	if total.Sections == 0 {
		return s
	}
	least := total.Sections
	for _, p := range processes {
		least = min(least, p.Sections)
	}
	s.Share = float64(least) * float64(len(processes)) / float64(total.Sections)
	s.Commands = float64(used.commands) / float64(total.Sections)
	s.CPU = used.cpu / time.Duration(total.Sections)
	return s
}
