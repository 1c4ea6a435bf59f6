package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/examples/bench/internal/report"
	"github.com/tierlock/tierlock/examples/bench/internal/stores"
)

//go:embed overloadshop.go
var overloadShopSource []byte

const (
	overloadDuration = 8 * time.Second
	burstSize        = 150
)

var (
	offeredLoads = []float64{1, 2, 4, 10}
	patiences    = []time.Duration{700 * ms, 2000 * ms}
)

// A stall is one way to run the shop.
type stall struct {
	name    string
	program string // empty for this one
	order   outletOrder
}

// overload measures goodput against offered load, and then how tierlock refuses and recovers.
func overload(ctx context.Context, c config, out, progress io.Writer) error {
	result := report.Overload{Duration: c.duration, Loads: offeredLoads}
	if c.page != "" { // find out now if the results have nowhere to go
		if _, err := result.Render(c.page); err != nil {
			return err
		}
	}
	server, err := stores.Start(ctx, stores.Redis)
	if err != nil {
		return err
	}
	defer server.Close()
	ours := stall{name: "tierlock", order: outletOrder{Store: server.Store}}
	stalls := []stall{ours, {name: "plain Redis lock", order: outletOrder{Plain: true, Store: server.Store}}}
	if c.baseline != "" {
		dir, err := os.MkdirTemp("", "tierlock-baseline-")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		program, err := buildBaseline(ctx, c.baseline, dir)
		if err != nil {
			return fmt.Errorf("-baseline %s: %w", c.baseline, err)
		}
		stalls = append(stalls, stall{"tierlock " + c.baseline, program, ours.order})
	}

	for _, patience := range patiences {
		for _, s := range stalls {
			curve := report.Curve{Name: s.name, Patience: patience}
			for _, load := range offeredLoads {
				point, err := s.measure(ctx, load, c.duration, patience)
				if err != nil {
					return err
				}
				fmt.Fprintf(progress, "%s, %v, %g×: %.0f%%\n", s.name, patience, load, 100*point.Whole)
				curve.Points = append(curve.Points, point)
			}
			result.Curves = append(result.Curves, curve)
		}
	}
	if result.Refusals, err = ours.measureRefusals(ctx, c.duration); err != nil {
		return err
	}
	result.Hardware = hardware() + ", " + server.Version + ", on " + time.Now().Format(time.DateOnly)
	if fmt.Fprint(out, "\n", result.Text()); c.page == "" {
		return nil
	}
	return result.Write(c.page)
}

// measure runs one point from a cold start.
func (s stall) measure(ctx context.Context, load float64, d, patience time.Duration) (report.Point, error) {
	r, err := openRush(s.program, s.order)
	if err != nil {
		r.close()
		return report.Point{}, err
	}
	clients, leave := context.WithCancel(ctx)
	sent := r.stream(clients, load, d, patience)
	leave() // what ends later does not count
	r.close()
	return report.Point{Whole: goodput(sent, 0, d), End: goodput(sent, d-d/4, d)}, ctx.Err()
}

// measureRefusals runs the highest load for half of d, for d, and then without idempotency
// keys. Half the capacity follows, and then a burst.
func (s stall) measureRefusals(ctx context.Context, d time.Duration) (m report.Refusals, err error) {
	r, err := openRush(s.program, s.order)
	defer r.close()
	if err != nil {
		return m, err
	}
	load, patience := slices.Max(offeredLoads), slices.Min(patiences)
	var gauges [2]outletGauge
	for i, spell := range []time.Duration{d / 2, d} {
		r.stream(ctx, load, spell, patience)
		if gauges[i], err = r.gauge(ctx); err != nil {
			return m, err
		}
	}
	m = report.Refusals{
		Load: load, Count: len(gauges[1].InLock), InLock: p99(gauges[1].InLock), InAll: p99(gauges[1].InAll),
		HeapBefore: gauges[0].Heap, HeapAfter: gauges[1].Heap, Burst: burstSize,
	}

	// Without claims, every call to the store is for the lock.
	store := meter{redis.NewClient(&redis.Options{Addr: s.order.Store.Addr})}
	defer store.Close()
	r.keyless = true
	r.stream(ctx, load, d/8, patience) // until the last with a key has been saved
	before, beforeErr := store.scripts(ctx)
	counted := r.stream(ctx, load, d/4, patience)
	after, afterErr := store.scripts(ctx)
	if err := errors.Join(beforeErr, afterErr); err != nil {
		return m, err
	}
	r.keyless, m.LockCalls = false, after-before

	end := r.now()
	calm := r.stream(ctx, 0.5, d/4, patience)
	var burst []*errand
	for range burstSize {
		burst = append(burst, r.send(ctx, time.Minute))
	}
	r.clients.Wait()
	for _, e := range slices.Concat(counted, calm) {
		if e.status == http.StatusTooManyRequests {
			m.Last = max(m.Last, e.ended-end)
		}
	}
	m.Sold, m.Refused = answered(counted, http.StatusOK), answered(counted, http.StatusTooManyRequests)
	m.BurstServed = answered(burst, http.StatusOK)
	return m, ctx.Err()
}

func answered(sent []*errand, status int) (n int) {
	for _, e := range sent {
		if e.status == status {
			n++
		}
	}
	return n
}

func p99(times []time.Duration) time.Duration {
	if len(times) == 0 {
		return 0
	}
	slices.Sort(times)
	return times[(len(times)*99+99)/100-1]
}
