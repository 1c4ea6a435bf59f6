package main

import (
	"bytes"
	"context"
	"crypto/rand"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"
	"time"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/examples/bench/internal/report"
	"github.com/tierlock/tierlock/examples/bench/internal/stores"
	"github.com/tierlock/tierlock/examples/internal/child"
)

// A fleet row compares tierlock with itself: its contenders are numbers of Lockers.
var fleetRows = []row{
	fleetRow("once", "each takes one key once, for 1 ms", stores.Redis, fleetOnce, 50, 1000, 2500),
	fleetRow("loop", "each takes it again and again", stores.Redis, fleetLoop, 50, 1000, 2500),
	fleetRow("wait", "each waits for a key that stays held", stores.Redis, fleetWait, 500),
	fleetRow("etcd", "fleet-loop, on etcd", stores.Etcd, fleetLoop, 50, 200),
	fleetRow("zookeeper", "fleet-loop, on ZooKeeper", stores.ZooKeeper, fleetLoop, 50, 200),
	fleetRow("postgres", "fleet-loop, on PostgreSQL", stores.PostgreSQL, fleetLoop, 50, 200),
	fleetRow("mysql", "fleet-loop, on MySQL or MariaDB", stores.MySQL, fleetLoop, 50, 200),
}

func fleetRow(name, about string, store stores.Kind, load fleetLoad, sizes ...int) row {
	r := row{name: "fleet-" + name, about: about, store: store, load: workload{Keys: 1, Fleet: load}}
	if load == fleetWait {
		r.stretch = 3 // a waiter that is far back polls twice in a lease, so the window must be a lease long
	}
	for _, n := range sizes {
		r.contenders = append(r.contenders, contender{Library: library(strconv.Itoa(n)), Role: report.Subject, Lockers: n})
	}
	return r
}

// This runs before fleetworker.go's init, since that file's name sorts later.
func init() {
	keepName = func(s watchedSession) core.Session {
		if named, ok := s.Session.(core.InstanceSession); ok {
			return namedSession{named, s}
		}
		return s
	}
}

type namedSession struct {
	core.InstanceSession
	watched watchedSession
}

func (s namedSession) Acquire(ctx context.Context, req core.AcquireRequest) (core.AcquireResult, error) {
	return s.watched.Acquire(ctx, req)
}

//go:embed fleetworker.go
var fleetWorkerSource []byte

// runFleet runs the trial of a fleet row, whose Lockers are all in one new process.
func (t trial) runFleet(ctx context.Context) (report.Sample, error) {
	window := 3 * t.duration
	ctx, cancel := context.WithTimeoutCause(ctx, 4*window+2*time.Minute, errors.New("the fleet is stuck"))
	defer cancel()
	if err := t.meter.allowClients(ctx); err != nil {
		return report.Sample{}, err
	}
	arg, err := json.Marshal(fleetOrder{t.Load.Fleet, t.Contender.Lockers, t.Store, "bench" + rand.Text()[:8], window})
	if err != nil {
		return report.Sample{}, err
	}
	var output bytes.Buffer
	var process *child.Process
	if t.Contender.Role == report.Baseline {
		process, err = child.StartProgram(t.baselineProgram, fleetRole, string(arg), &output, os.Stderr)
	} else {
		process, err = child.Start(fleetRole, string(arg), &output, os.Stderr)
	}
	if err != nil {
		return report.Sample{}, err
	}
	defer process.Stop()
	select {
	case <-ctx.Done():
		return report.Sample{}, context.Cause(ctx)
	case <-process.Done():
	}
	var tally fleetTally
	if err := json.Unmarshal(output.Bytes(), &tally); err != nil {
		return report.Sample{}, fmt.Errorf("the fleet ended without a tally: %w", err)
	}
	return tally.sample(), nil
}

// allowClients lets Redis take as many connections as the system allows it files.
func (m *meter) allowClients(ctx context.Context) error {
	if m == nil {
		return nil
	}
	var files syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files); err != nil {
		return err
	}
	return m.ConfigSet(ctx, "maxclients", fmt.Sprint(min(files.Cur, 50_000)-100)).Err()
}

func (t fleetTally) sample() report.Sample {
	s := report.Sample{
		Rate: float64(t.Sections) / t.Elapsed.Seconds(), OfCore: t.CPU.Seconds() / t.Elapsed.Seconds(),
		Errors: t.Errors, FirstError: t.FirstError, Overlaps: t.Overlaps, Overtaken: overtaken(t.Visits),
	}
	for _, v := range t.Visits {
		s.Worst = max(s.Worst, v.Granted-v.Called)
	}
	if t.Sections > 0 {
		s.Commands, s.CPU = float64(t.Commands)/float64(t.Sections), t.CPU/time.Duration(t.Sections)
	}
	return s
}

// overtaken counts the visits that were served after one which called Lock only when
// they had their place in the store's queue. The visits are in order of service.
func overtaken(visits []visit) (n int64) {
	var latestCall time.Duration
	for _, v := range visits {
		if v.Queued > 0 && v.Queued < latestCall {
			n++
		}
		latestCall = max(latestCall, v.Called)
	}
	return n
}
