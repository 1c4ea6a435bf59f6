package main

import (
	"flag"
	"fmt"
	"io"
	"time"

	"github.com/tierlock/tierlock/examples/internal/sale"
)

var defaults = sale.Plan{Stock: 1000, Buyers: 3000, Commit: time.Millisecond}

// maxCommit lets a lock serve all who shop at once, well within their patience.
const maxCommit = 20 * time.Millisecond

var usage = fmt.Sprintf(`Usage: flashsale [flags]

Sells one stock through three processes in four ways: with no lock, a plain
Redis lock, tierlock's lock and tierlock's batch.

  --redis ADDR  use the Redis at host:port, or at a redis:// or rediss:// URL;
                the sale writes only keys of its own, and removes them
                (default: redis-server from PATH, or else embedded miniredis)
  --serve       keep the shops open afterwards, and print commands to try
  --stock N     items on sale (default %d)
  --buyers N    buyers, who want one item each (default %d)
  --commit D    how long a sale sleeps at its end, in place of a database's
                commit; 0 for not at all (default %v)
`, defaults.Stock, defaults.Buyers, defaults.Commit)

type options struct {
	redis string
	serve bool
	plan  sale.Plan
}

func parseFlags(args []string) (options, error) {
	var o options
	flags := flag.NewFlagSet("flashsale", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.StringVar(&o.redis, "redis", "", "")
	flags.BoolVar(&o.serve, "serve", false, "")
	flags.IntVar(&o.plan.Stock, "stock", defaults.Stock, "")
	flags.IntVar(&o.plan.Buyers, "buyers", defaults.Buyers, "")
	flags.DurationVar(&o.plan.Commit, "commit", defaults.Commit, "")
	switch err := flags.Parse(args); {
	case err != nil:
		return o, err
	case flags.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case o.plan.Stock < 1:
		return o, fmt.Errorf("--stock is %d, and must be at least 1", o.plan.Stock)
	case o.plan.Buyers < 1 || o.plan.Buyers > sale.MaxBuyers:
		return o, fmt.Errorf("--buyers is %d, and must be from 1 to %d", o.plan.Buyers, sale.MaxBuyers)
	case o.plan.Commit < 0 || o.plan.Commit > maxCommit:
		return o, fmt.Errorf("--commit is %v, and must be from 0s to %v", o.plan.Commit, maxCommit)
	}
	return o, nil
}
