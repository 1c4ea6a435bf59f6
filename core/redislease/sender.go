package redislease

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// reportEvery is how often a busy server is asked again about its settings.
const reportEvery = time.Minute

// A sender turns batches into round trips.
type sender struct {
	client  redis.UniversalClient
	cluster clusterClient // client, if it is one
	acks    *replicaAcks
	names   names
	counter string
	lease   string // in milliseconds
	// reported is given each report on a server.
	reported func(policy string, mayPublish bool)

	// slotted says that a script's keys must share a slot. A proxy in front
	// of a cluster shows that only by refusing one.
	slotted atomic.Bool
}

// send implements [batcher.send].
func (s *sender) send(ctx context.Context, f *flight) {
	if s.slotted.Load() {
		s.sendSlotted(ctx, f)
		return
	}
	sc := &script{counter: s.counter, ops: make([]*op, len(f.calls))}
	for i, c := range f.calls {
		sc.ops[i] = &c.op
	}
	s.run(ctx, s.client, f, sc)
	if sc.refusedWith("CROSSSLOT") {
		s.slotted.Store(true)
		s.sendSlotted(ctx, f)
	}
}

// run runs scripts on f's server. It takes one round trip, and another if the
// server has forgotten the source.
func (s *sender) run(ctx context.Context, server redis.UniversalClient, f *flight, scripts ...*script) {
	for _, sc := range scripts {
		sc.down = &f.lane.down
	}
	var how manner
	if !f.lane.informed(f.started) {
		how = withSource | withReport
	}
	for len(scripts) > 0 {
		s.roundTrip(ctx, server, scripts, how)
		if err := scripts[0].err; err != nil {
			_, answered := errors.AsType[redis.Error](err)
			f.unreachable = !answered
		}
		if r := scripts[0].report; r != nil {
			f.lane.reported.Store(new(f.started))
			s.reported(r.text, r.number == 1)
		}
		var again []*script
		for i, sc := range scripts {
			// The script that carried the source never goes again, so this ends.
			if sc.refusedWith("NOSCRIPT") && (i > 0 || how&withSource == 0) {
				again = append(again, sc)
			}
		}
		// A server that has forgotten the source may be a new one.
		scripts, how = again, how|withSource|withReport
	}
}

// roundTrip sends scripts, the first in the given manner, and reads their replies.
func (s *sender) roundTrip(ctx context.Context, server redis.UniversalClient, scripts []*script, how manner) {
	wait := s.acks != nil && mayPromise(scripts)
	if len(scripts) == 1 && !wait && how&withAsking == 0 {
		scripts[0].read(server.Process(ctx, scripts[0].command(ctx, &s.lease, how)))
		return
	}

	pipe := server.Pipeline()
	if how&withAsking != 0 {
		pipe.Do(ctx, "asking")
	}
	for _, sc := range scripts {
		_ = pipe.Process(ctx, sc.command(ctx, &s.lease, how)) // only queues it
		how = 0
	}
	var acked *redis.Cmd
	if wait { // WAIT covers the writes of its own connection
		acked = pipe.Do(ctx, "wait", s.acks.replicas, s.acks.timeout.Milliseconds())
	}
	_, _ = pipe.Exec(ctx) // each command keeps its error
	for _, sc := range scripts {
		sc.read(sc.cmd.Err())
	}
	if wait {
		s.checkAcks(acked, scripts)
	}
}

func mayPromise(scripts []*script) bool {
	for _, sc := range scripts {
		if len(sc.ops) == 0 { // it draws an epoch
			return true
		}
		for _, o := range sc.ops {
			if o.mayPromise() {
				return true
			}
		}
	}
	return false
}

// checkAcks takes back what scripts promised, if too few replicas have it.
func (s *sender) checkAcks(acked *redis.Cmd, scripts []*script) {
	n, err := acked.Int()
	switch {
	case err != nil:
		err = fmt.Errorf("redislease: waiting for replicas: %w", err)
	case n < s.acks.replicas:
		err = fmt.Errorf("redislease: %d of %d replicas acknowledged the write within %v", n, s.acks.replicas, s.acks.timeout)
	default:
		return
	}
	for _, sc := range scripts {
		if sc.err == nil && len(sc.ops) == 0 {
			sc.err = err
		}
		for _, o := range sc.ops {
			if o.promised() {
				o.err = err
			}
		}
	}
}
