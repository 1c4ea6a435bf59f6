package main

import (
	"context"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/tierlock/tierlock/examples/internal/sale"
)

func printSetting(w io.Writer, s *sale.Sale, server redisServer, plan sale.Plan) {
	fmt.Fprintf(w, "Flash sale: %s in stock, %s buyers, %d at a time.\n", commas(plan.Stock), commas(plan.Buyers), sale.AtOnce)
	fmt.Fprintf(w, "One buyer in %d double-clicks and another retries, each on a second process.\n", sale.Every)
	fmt.Fprintln(w, "Only the lock differs: every way runs the same handler, behind Idempotent.")
	if plan.Commit > 0 {
		fmt.Fprintf(w, "The books are in Redis. A sleep of %v stands in for a database's commit.\n", plan.Commit)
	}
	fmt.Fprintln(w)
	for _, shop := range s.Shops {
		fmt.Fprintf(w, "  %-9s %-23s process %d\n", shop.Framework, shop.URL, shop.PID)
	}
	fmt.Fprintf(w, "  %-9s %-23s %s\n\n", "Redis", s.Redis, server.origin)
	if server.caveat != "" {
		fmt.Fprintf(w, "%s\n\n", server.caveat)
	}
}

// runWithProgress draws a bar that only ever grows, and so suits a log too.
func runWithProgress(ctx context.Context, w io.Writer, s *sale.Sale, plan sale.Plan) (sale.Result, error) {
	const width = 40
	drawn := 0
	plan.Progress = func(done int) {
		for ; drawn < width*done/plan.Buyers; drawn++ {
			fmt.Fprint(w, "■")
		}
	}
	fmt.Fprintf(w, "  %-19s ", plan.Way)
	defer fmt.Fprintln(w)
	result, err := s.Run(ctx, plan)
	if err == nil {
		fmt.Fprintf(w, " %.1f s", result.Elapsed.Seconds())
	}
	return result, err
}

func printTable(w io.Writer, results []sale.Result) {
	row := func(name string, cell func(sale.Result) string) {
		fmt.Fprintf(w, "  %-28s", name)
		for _, r := range results {
			fmt.Fprintf(w, " %11s", cell(r))
		}
		fmt.Fprintln(w)
	}
	count := func(name string, n func(sale.Result) int) {
		row(name, func(r sale.Result) string { return commas(n(r)) })
	}
	heads := map[sale.Way][2]string{
		sale.NoLock: {"", "no lock"}, sale.PlainLock: {"plain", "Redis lock"},
		sale.Lock: {"tierlock's", "lock"}, sale.Batch: {"tierlock's", "batch"},
	}
	fmt.Fprintln(w)
	row("", func(r sale.Result) string { return heads[r.Way][0] })
	row("", func(r sale.Result) string { return heads[r.Way][1] })
	count("sold (orders)", func(r sale.Result) int { return r.Orders })
	count("oversold", sale.Result.Oversold)
	count("duplicate charges", func(r sale.Result) int { return r.DuplicateCharges })
	count("replayed answers", func(r sale.Result) int { return r.Replays })
	fmt.Fprintln(w)
	count("buyers per second", func(r sale.Result) int { return int(r.PerSecond()) })
	row("p99", func(r sale.Result) string { return fmt.Sprintf("%.0f ms", r.P99.Seconds()*1000) })
	fmt.Fprintln(w, "\n  Redis commands")
	count("  sent for the lock", func(r sale.Result) int { return r.Load.Lock })
	count("  sent for the books", func(r sale.Result) int { return r.Load.Books })
	count("  sent for idempotency", func(r sale.Result) int { return r.Load.Idempotency })
	count("  run, with those in scripts", func(r sale.Result) int { return r.Load.Run })
}

// commas writes a count as 12,345.
func commas(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%s,%03d", commas(n/1000), n%1000)
}

func millis(d time.Duration) string { return fmt.Sprintf("%.2f ms", d.Seconds()*1000) }

// serve keeps the shops open until ctx ends.
func serve(ctx context.Context, w io.Writer, s *sale.Sale) error {
	const stock = 500
	product, err := s.Offer(ctx, stock)
	if err != nil {
		return err
	}
	var ports []string
	for _, shop := range s.Shops {
		ports = append(ports, shop.URL[strings.LastIndex(shop.URL, ":")+1:])
	}
	fmt.Fprintf(w, `
The shops stay open, with %[1]d of product %[2]s. Press Ctrl-C to close them.

  Buy one from Gin. Retry on Echo, and get the same order back:
    curl -i -X POST -H 'X-Buyer: ada' -H 'Idempotency-Key: first' %[3]s/products/%[2]s/buy
    curl -i -X POST -H 'X-Buyer: ada' -H 'Idempotency-Key: first' %[4]s/products/%[2]s/buy

  Ask net/http what was sold:
    curl %[5]s/products/%[2]s

  Open %[3]s/debug/tierlock in a browser, and watch a crowd queue:
    curl -Z --parallel-max 20 --no-progress-meter -X POST -H 'X-Buyer: crowd' 'http://127.0.0.1:{%[6]s}/products/%[2]s/buy?delay=40ms&n=[1-40]'

  Send the same crowd to the batch, and it shares a few commits:
    curl -Z --parallel-max 20 --no-progress-meter -X POST -H 'X-Buyer: crowd' 'http://127.0.0.1:{%[6]s}/batch/products/%[2]s/buy?delay=40ms&n=[1-40]'

  The debug page as JSON:
    curl %[3]s/debug/tierlock
`, stock, product, s.Shops[0].URL, s.Shops[1].URL, s.Shops[2].URL, strings.Join(ports, ","))
	<-ctx.Done()
	return nil
}
