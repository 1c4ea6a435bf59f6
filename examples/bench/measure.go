package main

import (
	"context"
	"fmt"
	"io"
	"net/url"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/klauspost/cpuid/v2"

	"github.com/tierlock/tierlock/examples/bench/internal/report"
)

// measure runs one row, on servers that no other row has used.
func measure(ctx context.Context, r row, c config, progress io.Writer) (*report.Result, error) {
	var s servers
	defer s.close()
	if err := s.start(ctx, r); err != nil {
		return nil, err
	}
	c.duration *= time.Duration(max(1, r.stretch))
	samples, err := interleave(len(r.contenders), c.rounds, func(i, round int) (report.Sample, error) {
		t := trial{order: s.order, duration: c.duration, books: s.books, baselineProgram: c.baselineProgram}
		if t.Contender = r.contenders[i]; t.Contender.usesStore() {
			t.meter = s.meter
		}
		name := t.Contender.name()
		fmt.Fprintf(progress, "%s, round %d of %d: %s (%s)\n", r.name, round+1, c.rounds, name, t.Contender.settings())
		if c.profiles != "" {
			t.Profile = filepath.Join(c.profiles, r.name+"-"+url.PathEscape(name)+".pprof")
		}
		if err := s.reset(ctx); err != nil {
			return report.Sample{}, err
		}
		sample, err := t.run(ctx)
		if err != nil {
			return sample, fmt.Errorf("%s: %w", name, err)
		}
		return sample, nil
	})
	if err != nil {
		return nil, err
	}
	result := &report.Result{
		Hardware: hardware(), Server: strings.Join(s.versions, " and "), Date: time.Now().UTC().Format(time.DateOnly),
		Rounds: c.rounds, Duration: c.duration, Metered: s.meter != nil, Witnessed: r.load.Keys > 0 && !r.load.Buy,
	}
	for i, c := range r.contenders {
		result.Lines = append(result.Lines, report.Line{Name: c.name(), Settings: c.settings(), Role: c.Role, Samples: samples[i]})
	}
	return result, nil
}

// interleave runs each of n contenders once per round. Each round starts with
// the next one, so that a machine which drifts favours none of them.
func interleave(n, rounds int, run func(contender, round int) (report.Sample, error)) ([][]report.Sample, error) {
	samples := make([][]report.Sample, n)
	for round := range rounds {
		for step := range n {
			i := (round + step) % n
			sample, err := run(i, round)
			if err != nil {
				return nil, err
			}
			samples[i] = append(samples[i], sample)
		}
	}
	return samples, nil
}

func hardware() string {
	return strings.TrimSpace(fmt.Sprintf("%d cores of %s, %s/%s, %s",
		runtime.NumCPU(), cpuid.CPU.BrandName, runtime.GOOS, runtime.GOARCH, runtime.Version()))
}
