package redislease

import (
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// A lane is a kind of op that has a queue, batches and connections of its own at each
// node, so that it never waits for another kind.
type lane uint8

const (
	laneTickets  lane = iota // of locks and semaphores
	laneRenewals             // of claims
	laneRecords              // small, as far as is known
	laneBacklog              // records that a script left unread, after reading large ones
	lanePayloads             // known to be large
	lanes
)

const (
	// A record of more than smallRecord bytes travels only on lanePayloads. Redis can
	// tell a record's size only by reading it, so a claim that meets one is sent twice.
	smallRecord = 32 << 10
	// A batch is kept small enough not to hold up Redis's other clients. One op may
	// exceed maxBatchBytes, and is then alone. lua/record.lua bounds replies likewise.
	maxBatchOps   = 512
	maxBatchBytes = 256 << 10
	// maxBatches bounds the batches on one lane that somebody waits for.
	// The client's pool bounds those that everybody has abandoned.
	maxBatches = 8
)

// laneLimits has the most ops in a batch, and the most batches that somebody waits for.
var laneLimits = [lanes]struct{ ops, batches int }{
	laneTickets:  {maxBatchOps, maxBatches},
	laneRenewals: {maxBatchOps, maxBatches},
	laneRecords:  {maxBatchOps, maxBatches},
	laneBacklog:  {32, batchesUnderWay}, // most of a longer batch would be left unread again
	lanePayloads: {maxBatchOps, batchesUnderWay},
}

func (o *op) lane() lane {
	switch {
	case !o.verb.onRecord():
		return laneTickets
	case o.expected+len(o.args[0])+len(o.args[1]) > smallRecord:
		return lanePayloads
	case o.renewsClaim():
		return laneRenewals
	case o.status == statusUnread:
		return laneBacklog
	default:
		return laneRecords
	}
}

// renewsClaim reports whether a swap would replace a record with itself.
func (o *op) renewsClaim() bool { return o.verb != verbPeek && o.args[0] == o.args[1] }

// nodeQueues are the queues of one node, by lane.
type nodeQueues [lanes]nodeQueue

func newNodeQueues(master *redis.Client) *nodeQueues {
	queues, reportedAt := new(nodeQueues), new(atomic.Pointer[time.Time])
	for i := range queues {
		q := &queues[i]
		q.master, q.reportedAt, q.lane, q.wake = master, reportedAt, lane(i), make(chan struct{}, 1)
	}
	return queues
}

func (queues *nodeQueues) master() *redis.Client { return queues[0].master }
