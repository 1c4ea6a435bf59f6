package redislease

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// reportEvery is how often a busy server is asked again about its settings.
	reportEvery = time.Minute
	// maxResends is how many more connections a script tries if its own fails.
	maxResends = 3
	// leastSizeLimit is the lowest that a server's limits on a request's size can be.
	leastSizeLimit = 1_000_000
)

// A node is one Redis server, as one lane of a session knows it.
type node struct {
	// master is the client of a cluster's master. It is nil in the default node,
	// which stands for the session's own client.
	master *redis.Client
	// reportedAt is when the server last reported on its settings. Lanes share it.
	reportedAt *atomic.Pointer[time.Time]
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

// send gives each op an answer, and reports whether n was reached.
func (s *sender) send(ctx context.Context, n *node, ops []*op) (reached bool) {
	if !s.bySlot.Load() {
		sc := &script{counter: s.counter, ops: ops}
		if reached = s.run(ctx, s.client, n, sc); refusalOf(sc.err) != refusedSlots {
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
		flags = withReport
	}
	reached = true
	hangUps := 0 // on a large record, by a server that is up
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
			switch {
			case sc.err == nil:
			case sc.refusedWith("NOSCRIPT") && !hadSource:
				again = append(again, sc)
			case len(sc.ops) > 1 && refusalOf(sc.err) == refusedKey:
				again = append(again, sc.split()...)
			case len(sc.ops) == 1 && sc.ops[0].size()-sc.ops[0].expected > leastSizeLimit && hungUp(sc.err):
				// A server hangs up on a request that is too large, often before it can say why.
				if reached = answersPing(ctx, client); !reached {
					break
				}
				if hangUps++; hangUps == 1 {
					again = append(again, sc)
				} else {
					sc.ops[0].err = sc.ops[0].tooLarge(sc.err)
				}
			case badConnection(sc.err) && resends < maxResends && !n.down.Load() && ctx.Err() == nil:
				again = append(again, sc)
			}
		}
		// A failure may mean that the server is a new one.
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

// hungUp reports whether the other side closed the connection.
func hungUp(err error) bool {
	return badConnection(err) && !redis.IsReadOnlyError(err) && !errors.Is(err, os.ErrDeadlineExceeded)
}

func answersPing(ctx context.Context, client redis.UniversalClient) bool {
	_, err := client.Pipelined(ctx, func(pipe redis.Pipeliner) error { return pipe.Ping(ctx).Err() })
	return err == nil || refusalOf(err) == refusedCommand
}

// poolIsBusy reports whether a command might have to wait for one of client's connections,
// which the application may keep for as long as it likes. go-redis has a second pool for
// pipelines, so a script then goes as one. It does not always, because that pool's
// connections take more memory, and double the attempts to dial a server that is down.
func poolIsBusy(client redis.UniversalClient) bool {
	stats := client.PoolStats()
	return stats.TotalConns > 0 && (stats.IdleConns == 0 || stats.PendingRequests > 0)
}

// roundTrip sends scripts, the first with flags, and reads their replies.
func (s *sender) roundTrip(ctx context.Context, client redis.UniversalClient, scripts []*script, flags sendFlags) {
	wait := s.acks != nil && needAcks(scripts)
	if sc := scripts[0]; len(scripts) == 1 && !wait && flags&withAsking == 0 && !poolIsBusy(client) {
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
