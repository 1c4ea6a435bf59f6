package redislease

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

// maxRedirects is enough for a stale map of slots and then a migration.
const maxRedirects = 4

var errTurnMissed = errors.New("redislease: the ticket lapsed while its slot was moving")

// sendBySlot sends n one pipeline, with a script for each bucket, and marks
// the ops whose keys are on another node. It reports whether n was reached.
func (s *sender) sendBySlot(ctx context.Context, n *node, ops []*op) (reached bool) {
	var (
		scripts  []*script
		byBucket [buckets]*script
		mapErr   error
	)
	for _, o := range ops {
		if byBucket[o.bucket] == nil {
			master, err := n.master, mapErr
			if s.cluster != nil && err == nil {
				master, err = s.shards.lookUp(ctx, o)
			}
			if err != nil {
				if o.answer = (answer{err: err}); !masterFailed(err) {
					mapErr = err // and would be the same for every op
				}
				continue
			}
			if master != n.master {
				o.answer = answer{status: statusMoved}
				continue
			}
			byBucket[o.bucket] = &script{counter: s.names.bucketCounter(o.bucket)}
			scripts = append(scripts, byBucket[o.bucket])
		}
		byBucket[o.bucket].ops = append(byBucket[o.bucket].ops, o)
	}

	client := s.client
	if n.master != nil {
		client = n.master
		// A master that doesn't answer may have been replaced.
		defer context.AfterFunc(ctx, s.reloadSlots)()
	}
	reached = s.run(ctx, client, n, scripts...) && mapErr == nil

	for _, sc := range scripts {
		if sc.err != nil {
			s.reloadSlots()
		}
		if sc.misrouted() {
			for _, o := range sc.ops {
				s.sendToMovingSlot(ctx, o)
			}
		}
	}
	return reached
}

// reloadSlots has the client fetch the map of slots, in the background.
func (s *sender) reloadSlots() {
	if s.cluster != nil {
		s.cluster.ReloadState(context.Background())
	}
}

// misrouted reports whether the script's slot has moved, or is moving. A former
// master starts the script for a client that reads from replicas, and refuses its writes.
func (s *script) misrouted() bool {
	return s.refusedWith("MOVED ", "ASK ", "TRYAGAIN ", "READONLY ") ||
		(s.err != nil && strings.Contains(s.err.Error(), "non local key"))
}

// sendToMovingSlot runs o in scripts of one key each. While a slot is moving,
// Redis refuses any other script unless all its keys exist on one side.
//
// The lock and the counter may then be on servers whose clocks differ. So a
// ticket first takes its turn, then draws an epoch, and then confirms that it
// still has that turn: the epochs of a key are drawn in the order of its grants.
func (s *sender) sendToMovingSlot(ctx context.Context, o *op) {
	s.runWithRedirects(ctx, o.key, &script{ops: []*op{o}})
	if o.err != nil || o.status != statusDue {
		return
	}

	draw := &script{counter: s.names.bucketCounter(o.bucket)}
	if s.runWithRedirects(ctx, draw.counter, draw); draw.err != nil {
		o.err = draw.err
		return
	}

	ticket, trace := o.args[0], o.args[1]
	if o.verb == verbYield {
		ticket, trace = o.args[3], o.args[4]
	}
	confirm := &op{key: o.key}
	confirm.set(verbConfirm, ticket, trace, strconv.FormatInt(draw.epoch, 10), strconv.FormatInt(o.number, 10))
	s.runWithRedirects(ctx, o.key, &script{ops: []*op{confirm}})
	switch {
	case confirm.err != nil:
		o.err = confirm.err
	case confirm.status != statusGranted:
		o.err = errTurnMissed
	default:
		o.status, o.number, o.text = statusGranted, confirm.number, confirm.text
	}
}

// runWithRedirects runs a script with one key, wherever that key is now.
func (s *sender) runWithRedirects(ctx context.Context, key string, sc *script) {
	scripts := []*script{sc}
	if s.acks == nil || s.cluster == nil {
		s.roundTrip(ctx, s.client, scripts, withSource)
		return
	}

	// go-redis follows a redirect too, but would send WAIT somewhere else.
	master, err := s.cluster.MasterForKey(ctx, key)
	flags := withSource
	for hops := 0; err == nil; hops++ {
		s.roundTrip(ctx, master, scripts, flags)
		if !sc.refusedWith("MOVED ", "ASK ") || hops == maxRedirects {
			return
		}
		if flags = withSource; sc.refusedWith("ASK ") {
			flags |= withAsking
		}
		redirect := sc.err.Error()
		master, err = s.masterAt(ctx, redirect[strings.LastIndexByte(redirect, ' ')+1:])
	}
	sc.fail(err)
}

func (s *sender) masterAt(ctx context.Context, addr string) (*redis.Client, error) {
	var found atomic.Pointer[redis.Client]
	err := s.cluster.ForEachMaster(ctx, func(_ context.Context, master *redis.Client) error {
		if master.Options().Addr == addr || master.NodeAddress() == addr {
			found.Store(master)
		}
		return nil
	})
	if err == nil && found.Load() == nil {
		err = fmt.Errorf("redislease: cannot wait for the replicas of %s, which has no slot yet", addr)
	}
	return found.Load(), err
}
