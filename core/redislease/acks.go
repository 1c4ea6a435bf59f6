package redislease

import (
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
)

// replicaAcks is what [WithReplicaAcks] asks for.
type replicaAcks struct {
	replicas int
	timeout  time.Duration
}

// needsAcks reports whether o's caller may rely on a write that o makes.
func (o *op) needsAcks() bool {
	if o.verb == verbPermits {
		return o.ticket.ID != 0 // not a removal
	}
	return o.verb != verbRelease && o.verb != verbStamp && o.verb != verbValidate && o.verb != verbPeek && o.verb != verbList
}

// needAcks reports whether any of scripts draws an epoch, or has an op that needs acks.
func needAcks(scripts []*script) bool {
	return slices.ContainsFunc(scripts, func(sc *script) bool {
		return len(sc.ops) == 0 || slices.ContainsFunc(sc.ops, (*op).needsAcks)
	})
}

// check turns the epochs, grants, renewals, counts and swaps of scripts into errors,
// unless wait, the WAIT that followed them, says that enough replicas have them.
func (a *replicaAcks) check(wait *redis.Cmd, scripts []*script) {
	n, err := wait.Int()
	switch {
	case refusalOf(err) == refusedCommand:
		err = unsupported(err, "WithReplicaAcks needs WAIT: allow that command, or do without the option")
	case err != nil:
		err = fmt.Errorf("redislease: waiting for replicas: %w", err)
	case n < a.replicas:
		err = fmt.Errorf("redislease: %d of %d replicas acknowledged the write within %v", n, a.replicas, a.timeout)
	default:
		return
	}
	for _, sc := range scripts {
		if sc.err == nil && len(sc.ops) == 0 {
			sc.err = err
		}
		for _, o := range sc.ops {
			if o.err == nil && o.needsAcks() && (o.status == statusGranted || o.status == statusDone || o.status == statusCounted) {
				o.err = err
			}
		}
	}
}
