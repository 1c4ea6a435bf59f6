// Flashsale sells one stock through three server processes, on Gin, Echo and
// net/http: with no lock, a plain Redis lock, tierlock's lock and tierlock's
// batch. It needs nothing but Go.
//
//	go run ./examples/flashsale [--redis ADDR] [--serve]
//
// The exit status is 0 if each way with a lock sold exactly the stock and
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
	"strings"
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

// hold opens the shops, runs the sale in each way, and reports.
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
	printSetting(w, s, server, opts.plan)

	if err := compare(ctx, w, s, opts.plan); err != nil {
		return err
	}
	if opts.serve {
		return serve(ctx, w, s)
	}
	return nil
}

// compare runs one plan in each way, and once more to show what Idempotent is for.
func compare(ctx context.Context, w io.Writer, s *sale.Sale, plan sale.Plan) error {
	var (
		results []sale.Result
		slowest strings.Builder
	)
	for _, plan.Way = range []sale.Way{sale.NoLock, sale.PlainLock, sale.Lock, sale.Batch} {
		result, err := runWithProgress(ctx, w, s, plan)
		if err == nil && plan.Way == sale.Lock {
			err = printSlowest(ctx, &slowest, s, result.Slowest) // before later spans push its own out
		}
		if err != nil {
			return err
		}
		results = append(results, result)
	}
	plan.NoKeys = true
	keyless, err := s.Run(ctx, plan)
	if err != nil {
		return err
	}

	printTable(w, results)
	for _, result := range results[1:] {
		if err := result.Check(); err != nil {
			return fmt.Errorf("the sale went wrong with %s:\n%w", result.Way, err)
		}
	}
	fmt.Fprintf(w, "\nWith either lock and with the batch, exactly %s sold, and nobody paid twice.\n", commas(results[sale.Batch].Orders))
	fmt.Fprintf(w, "In one more run of the batch, with no Idempotency-Key, %s buyers paid twice.\n", commas(keyless.DuplicateCharges))
	fmt.Fprint(w, slowest.String())
	return nil
}

type redisServer struct {
	address string
	origin  string // for the reader
	caveat  string
	stop    func()
}

// findRedis takes the Redis that was given, or else the best one that it can start.
func findRedis(ctx context.Context, given string) (redisServer, error) {
	if given != "" {
		return redisServer{address: given, origin: "given by --redis", stop: func() {}}, nil
	}
	started, err := redisserver.Start(ctx)
	if err == nil {
		return redisServer{address: started.Addr, origin: "redis-server " + started.Version + " from PATH", stop: started.Close}, nil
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
	return redisServer{
		address: embedded.Addr(), origin: "embedded miniredis (no redis-server on PATH)", stop: embedded.Close,
		caveat: "miniredis is much slower than Redis. Install redis-server to compare speeds.",
	}, nil
}
