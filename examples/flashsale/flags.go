package main

import (
	"flag"
	"fmt"
	"io"

	"github.com/tierlock/tierlock/examples/internal/sale"
)

var defaults = sale.Plan{Stock: 1000, Buyers: 3000}

var usage = fmt.Sprintf(`Usage: flashsale [flags]

Sells one stock through three processes, without tierlock and then with it.

  --redis ADDR  use the Redis at host:port, or at a redis:// or rediss:// URL;
                the sale writes only keys of its own, and removes them
                (default: redis-server from PATH, or else embedded miniredis)
  --serve       keep the shops open afterwards, and print commands to try
  --stock N     items on sale (default %d)
  --buyers N    buyers, who want one item each (default %d)
`, defaults.Stock, defaults.Buyers)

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
	switch err := flags.Parse(args); {
	case err != nil:
		return o, err
	case flags.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case o.plan.Stock < 1:
		return o, fmt.Errorf("--stock is %d, and must be at least 1", o.plan.Stock)
	case o.plan.Buyers < 1 || o.plan.Buyers > sale.MaxBuyers:
		return o, fmt.Errorf("--buyers is %d, and must be from 1 to %d", o.plan.Buyers, sale.MaxBuyers)
	}
	return o, nil
}
