// Flashsale sells one stock through three server processes, on Gin, Echo and
// net/http: first without tierlock, then with it. It needs nothing but Go.
//
//	go run ./examples/flashsale [--redis ADDR] [--serve]
//
// The exit status is 0 if the run with tierlock sold exactly the stock and
// charged nobody twice, 1 if not or if it could not be held, 2 for a bad
// command line, and 130 if it was interrupted.
//
// This folder only reports. The shops and buyers are in examples/internal/sale.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"github.com/alicebob/miniredis/v2"

	"github.com/tierlock/tierlock/examples/internal/redisserver"
	"github.com/tierlock/tierlock/examples/internal/sale"
)

func main() {
	sale.Play(sale.OnRedis)        // each shop is this program, started again
	signal.Ignore(syscall.SIGPIPE) // tidy up even when piped into head
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	status := run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	os.Exit(status)
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) (status int) {
	opts, err := parseFlags(args)
	if errors.Is(err, flag.ErrHelp) {
		fmt.Fprint(stdout, usage)
		return 0
	}
	if err != nil {
		fmt.Fprintf(stderr, "flashsale: %v\n\n%s", err, usage)
		return 2
	}

	switch err := hold(ctx, opts, stdout, stderr); {
	case err == nil:
		return 0
	case ctx.Err() != nil:
		fmt.Fprintln(stderr, "flashsale: interrupted")
		return 130
	case errors.Is(err, sale.ErrAddress):
		fmt.Fprintln(stderr, "flashsale: --redis:", err)
		return 2
	default:
		fmt.Fprintln(stderr, "flashsale:", err)
		return 1
	}
}

// hold opens the shops, runs the sale both ways, and reports.
func hold(ctx context.Context, opts options, w, stderr io.Writer) error {
	server, err := findRedis(ctx, opts.redis)
	if err != nil {
		return err
	}
	defer server.stop()
	s, err := sale.Open(ctx, sale.Config{Redis: server.address})
	if err != nil {
		return err
	}
	defer func() {
		if err := s.Close(); err != nil {
			fmt.Fprintln(stderr, "flashsale:", err)
		}
	}()
	printSetting(w, s, server.origin, opts.plan)

	bare, err := runWithProgress(ctx, w, s, opts.plan)
	if err != nil {
		return err
	}
	opts.plan.Guarded = true
	guarded, err := runWithProgress(ctx, w, s, opts.plan)
	if err != nil {
		return err
	}
	printTable(w, bare, guarded)
	if err := guarded.Check(); err != nil {
		return fmt.Errorf("the sale went wrong with tierlock on:\n%w", err)
	}
	fmt.Fprintf(w, "\nWith tierlock, exactly %s sold, and nobody paid twice.\n", commas(guarded.Orders))
	if err := printSlowest(ctx, w, s, guarded.Slowest); err != nil {
		return err
	}
	if opts.serve {
		return serve(ctx, w, s)
	}
	return nil
}

type redisServer struct {
	address string
	origin  string // for the reader
	stop    func()
}

// findRedis takes the Redis that was given, or else the best one that it can start.
func findRedis(ctx context.Context, given string) (redisServer, error) {
	if given != "" {
		return redisServer{given, "given by --redis", func() {}}, nil
	}
	started, err := redisserver.Start(ctx)
	if err == nil {
		return redisServer{started.Addr, "redis-server " + started.Version + " from PATH", started.Close}, nil
	}
	if !errors.Is(err, exec.ErrNotFound) {
		return redisServer{}, err
	}
	embedded, err := miniredis.Run()
	if err != nil {
		return redisServer{}, err
	}
	go func() {
		// Its ClockTTL would sort all the keys for every command.
		const tick = 100 * time.Millisecond
		for ; ctx.Err() == nil; time.Sleep(tick) {
			embedded.FastForward(tick)
		}
	}()
	return redisServer{embedded.Addr(), "embedded miniredis (no redis-server on PATH)", embedded.Close}, nil
}
