package redislease

import (
	"context"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// reportEvery is how often a busy server is asked again about its settings.
	reportEvery = time.Minute
	// maxResends is how many more connections a script tries if its own fails.
	maxResends = 3
)

// A node is one Redis server, as a session knows it.
type node struct {
	// master is the client of a cluster's master. It is nil in the default node,
	// which stands for the session's own client.
	master *redis.Client
	// reportedAt is when the server last reported on its settings.
	reportedAt atomic.Pointer[time.Time]
	// down says that the last batch to finish did not reach the server.
	down atomic.Bool
}

// A sender turns a batch of ops into round trips.
type sender struct {
	client   redis.UniversalClient
	cluster  clusterClient // client, if it is one
	shards   *shardMap     // nil unless it is
	acks     *replicaAcks
	names    names
	counter  string
	program  *program
	warnings *warnings

	// bySlot says that a script's keys must share a slot. A proxy in front
	// of a cluster shows that only by refusing a script.
	bySlot atomic.Bool
}

// send gives each op an answer or a redirect, and reports whether n was reached.
func (s *sender) send(ctx context.Context, n *node, ops []*op) (reached bool) {
	if !s.bySlot.Load() {
		sc := &script{counter: s.counter, ops: ops}
		if reached = s.run(ctx, s.client, n, sc); !sc.refusedWith("CROSSSLOT") {
			return reached
		}
		s.bySlot.Store(true)
	}
	return s.sendBySlot(ctx, n, ops)
}

// run runs scripts on n through client, and reports whether n was reached. It takes
// one round trip, unless the server has forgotten the source or a connection fails.
func (s *sender) run(ctx context.Context, client redis.UniversalClient, n *node, scripts ...*script) (reached bool) {
	var flags sendFlags
	if at := n.reportedAt.Load(); at == nil || time.Since(*at) > reportEvery {
		flags = withSource | withReport
	}
	reached = true
	for resends := 0; len(scripts) > 0; resends++ {
		s.roundTrip(ctx, client, scripts, flags)
		first := scripts[0]
		if reached = first.err == nil; !reached {
			_, reached = errors.AsType[redis.Error](first.err)
		}
		if first.report != nil {
			n.reportedAt.Store(new(time.Now()))
			s.warnings.checkServer(first.report.text, first.report.number == 1)
		}

		var again []*script
		for i, sc := range scripts {
			hadSource := i == 0 && flags&withSource != 0
			if sc.refusedWith("NOSCRIPT") && !hadSource ||
				badConnection(sc.err) && resends < maxResends && !n.down.Load() && ctx.Err() == nil {
				again = append(again, sc)
			}
		}
		// Either failure may mean that the server is a new one.
		scripts, flags = again, withSource|withReport
	}
	return reached
}

// badConnection reports whether err may be the fault of one connection: it broke,
// or it leads to a master that has become a replica. A failed dial is not such an
// error, because go-redis has dialled several times by then.
func badConnection(err error) bool {
	if err == nil {
		return false
	}
	if netErr, ok := errors.AsType[*net.OpError](err); ok {
		return netErr.Op == "read" || netErr.Op == "write"
	}
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || redis.IsReadOnlyError(err)
}

// roundTrip sends scripts, the first with flags, and reads their replies.
func (s *sender) roundTrip(ctx context.Context, client redis.UniversalClient, scripts []*script, flags sendFlags) {
	wait := s.acks != nil && needAcks(scripts)
	if sc := scripts[0]; len(scripts) == 1 && !wait && flags&withAsking == 0 {
		if err := client.Process(ctx, sc.command(ctx, s.program, flags)); err != nil {
			sc.fail(err)
		} else {
			sc.readReply()
		}
		return
	}

	pipe := client.Pipeline()
	if flags&withAsking != 0 {
		pipe.Do(ctx, "asking")
	}
	for _, sc := range scripts {
		_ = pipe.Process(ctx, sc.command(ctx, s.program, flags)) // only queues it
		flags = 0
	}
	var acked *redis.Cmd
	if wait { // WAIT covers the writes of its own connection
		acked = pipe.Do(ctx, "wait", s.acks.replicas, s.acks.timeout.Milliseconds())
	}
	_, _ = pipe.Exec(ctx) // each command keeps its error
	for _, sc := range scripts {
		sc.readReply()
	}
	if wait {
		s.acks.check(acked, scripts)
	}
}
