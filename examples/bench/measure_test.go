package main

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/examples/bench/internal/board"
	"github.com/tierlock/tierlock/examples/bench/internal/report"
	"github.com/tierlock/tierlock/examples/bench/internal/stores"
)

func TestContendersAreInterleaved(t *testing.T) {
	var ran []int
	samples, err := interleave(3, 3, func(contender, round int) (report.Sample, error) {
		ran = append(ran, contender)
		return report.Sample{Rate: float64(10*contender + round)}, nil
	})
	if want := []int{0, 1, 2, 1, 2, 0, 2, 0, 1}; !slices.Equal(ran, want) || err != nil {
		t.Errorf("ran %v, %v; want %v", ran, err, want)
	}
	if want := []report.Sample{{Rate: 20}, {Rate: 21}, {Rate: 22}}; !slices.Equal(samples[2], want) {
		t.Errorf("the last contender has %v, want %v", samples[2], want)
	}
}

// scripted plays one goroutine, each of whose turns ends in the given phase.
func scripted(ctx context.Context, steps ...step) tally {
	b := new(board.Board)
	return repeat(ctx, b, func() (moment, error) {
		next := steps[0]
		steps = steps[1:]
		time.Sleep(next.wait)
		b.Advance(next.phase)
		return moment{now(), next.phase}, next.err
	})
}

type step struct {
	phase board.Phase
	wait  time.Duration
	err   error
}

func TestWhatATrialCounts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		quick := step{phase: board.Measuring, wait: ms}
		busy := scripted(t.Context(), slices.Concat(
			[]step{{phase: board.Warming, wait: time.Minute}},
			slices.Repeat([]step{quick}, 300),
			[]step{{board.Measuring, ms, errors.New("refused")}, {phase: board.Draining, wait: ms}})...)
		starved := scripted(t.Context(), append(slices.Repeat([]step{quick}, 100), step{phase: board.Draining, wait: time.Second})...)

		got := summarize([]tally{busy, starved}, 2*time.Second, usage{commands: 1000, cpu: 4 * ms}, 7)
		near := func(got, want time.Duration) bool { return got >= want && got <= want+want/100 }
		if !near(got.P99, ms) || !near(got.Worst, time.Second) {
			t.Errorf("p99 %v and worst %v, want 1ms and the 1s that ended after the trial", got.P99, got.Worst)
		}
		got.P99, got.Worst = 0, 0
		want := report.Sample{Rate: 200, Share: 0.5, Commands: 2.5, CPU: 10 * time.Microsecond, Errors: 1, FirstError: "refused", Overlaps: 7}
		if got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	})
}

func TestWitnessJudgesTheReadThatWasKept(t *testing.T) {
	for name, c := range map[string]struct {
		rerun bool
		want  int64
	}{"kept": {false, 1}, "run again": {true, 0}} {
		t.Run(name, func(t *testing.T) {
			server, err := stores.Start(t.Context(), stores.Redis)
			need(t, err)
			defer server.Close()
			w := &worker{
				order: order{Load: workload{Keys: 1, Reads: 100}}, board: new(board.Board),
				stock: redis.NewClient(&redis.Options{Addr: server.Addr}), keys: []string{"key"},
			}
			defer w.stock.Close()
			duringAWrite := func(_ context.Context, _ string, run section) error {
				w.board.Witnesses[0].Enter(0)
				err := run(0)
				w.board.Witnesses[0].Leave()
				if c.rerun {
					return run(0)
				}
				return err
			}
			_, err = w.newTurn(t.Context(), lock{read: duringAWrite}, 0)()
			if got := w.board.Overlaps(); got != c.want || err != nil {
				t.Errorf("%d overlaps, %v; want %d", got, err, c.want)
			}
		})
	}
}
