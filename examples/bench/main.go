// Bench measures tierlock beside other Go locks, in separate processes and on
// real servers that it starts. It needs a Unix system.
//
//	go run .                    # every row
//	go run . -rows hot,cold     # some
//	go run . -sale              # the flash sale on each back end
//	go run . -overload          # goodput against offered load
//	go run . -h                 # the other flags
//
// It exits with status 1 if any lock let two holders in, or if the books of a sale
// do not balance. docs/performance.md explains the method.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"github.com/tierlock/tierlock/examples/bench/internal/report"
	"github.com/tierlock/tierlock/examples/internal/child"
	"github.com/tierlock/tierlock/examples/internal/sale"
)

func main() {
	playRoles()

	c, err := parse(os.Args[1:], os.Stdout)
	if errors.Is(err, flag.ErrHelp) {
		return
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	run := benchmark
	switch {
	case c.sales:
		run = sell
	case c.overload:
		run = overload
	}
	if err := run(ctx, c, os.Stdout, os.Stderr); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", cmp.Or(context.Cause(ctx), err))
		os.Exit(1)
	}
	stop()
}

// playRoles returns unless this process is a child of the benchmark.
func playRoles() {
	child.Play(workerRole, work)
	sale.Play(shopLocker)
}

// each calls fn for every row, and carries on past a failure or a missing server.
func each(ctx context.Context, rows []row, out io.Writer, fn func(row) error) error {
	var outcomes []error
	for _, r := range rows {
		switch err := fn(r); {
		case ctx.Err() != nil:
			return ctx.Err()
		case errors.Is(err, exec.ErrNotFound):
			fmt.Fprintf(out, "Skipped %s: %v\n", r.name, err)
		case err != nil:
			outcomes = append(outcomes, fmt.Errorf("%s: %w", r.name, err))
		default:
			outcomes = append(outcomes, nil)
		}
	}
	if len(outcomes) == 0 {
		return errors.New("nothing ran, because the servers are not installed")
	}
	return errors.Join(outcomes...)
}

func benchmark(ctx context.Context, c config, out, progress io.Writer) error {
	page, err := prepare(c)
	if err != nil {
		return err
	}
	if c.baseline != "" {
		dir, err := os.MkdirTemp("", "tierlock-baseline-")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		if c.baselineProgram, err = buildBaseline(ctx, c.baseline, dir); err != nil {
			return fmt.Errorf("-baseline %s: %w", c.baseline, err)
		}
	}
	var done []report.Row
	err = each(ctx, c.rows, out, func(r row) error {
		result, err := measure(ctx, r, c, progress)
		if err != nil {
			return err
		}
		measured := report.Row{Heading: r.heading(), Result: result}
		done = append(done, measured)
		fmt.Fprintf(out, "\n%s\n", measured.Section())
		if err := result.Excluded(); err != nil || page == nil {
			return err
		}
		return page.Update(measured)
	})
	if len(done) > 0 {
		fmt.Fprintf(out, "%s\n%s", report.Summary(done), report.Hardware(done))
	}
	return err
}

// prepare finds out now, not minutes later, if the results have nowhere to go.
func prepare(c config) (*report.Page, error) {
	if c.profiles != "" {
		return nil, os.MkdirAll(c.profiles, 0o755)
	}
	if c.page == "" {
		return nil, nil
	}
	return report.OpenPage(c.page, headings())
}

func headings() (all []report.Heading) {
	for _, r := range published {
		all = append(all, r.heading())
	}
	return all
}
