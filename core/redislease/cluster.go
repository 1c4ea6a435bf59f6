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

// sendSlotted sends l's node one pipeline, with a script for each bucket.
func (s *sender) sendSlotted(ctx context.Context, f *flight) {
	var (
		l        = f.lane
		scripts  []*script
		byBucket [buckets]*script
		mapErr   error
	)
	for _, c := range f.calls {
		if byBucket[c.bucket] == nil {
			node := l.node
			if s.cluster != nil && mapErr == nil {
				node, mapErr = s.cluster.MasterForKey(ctx, c.key)
			}
			if mapErr != nil {
				c.answer, f.unreachable = answer{err: mapErr}, true
				continue
			}
			if node != l.node {
				c.detour = node
				continue
			}
			byBucket[c.bucket] = &script{counter: s.names.bucketCounter(c.bucket)}
			scripts = append(scripts, byBucket[c.bucket])
		}
		byBucket[c.bucket].ops = append(byBucket[c.bucket].ops, &c.op)
	}

	server := s.client
	if l.node != nil {
		server = l.node
		// A master that doesn't answer may have been replaced.
		defer context.AfterFunc(ctx, s.reloadSlots)()
	}
	s.run(ctx, server, f, scripts...)

	for _, sc := range scripts {
		if sc.err != nil {
			s.reloadSlots()
		}
		if sc.misrouted() {
			for _, o := range sc.ops {
				o.resent = o.resent || sc.verbs.sent.Load() > 0
				s.sendAlone(ctx, o)
			}
		}
	}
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

// sendAlone runs o in scripts of one key each. For as long as a slot is moving,
// Redis refuses any other script unless all its keys exist on one side.
//
// The lock and the counter may then be on servers whose clocks differ. So a
// ticket first takes its turn, then draws an epoch, and then confirms that it
// still has that turn: the epochs of a key are drawn in the order of its grants.
func (s *sender) sendAlone(ctx context.Context, o *op) {
	s.follow(ctx, o.key, &script{ops: []*op{o}})
	if o.err != nil || o.status != statusDue {
		return
	}

	draw := &script{counter: s.names.bucketCounter(o.bucket)}
	if s.follow(ctx, draw.counter, draw); draw.err != nil {
		o.err = draw.err
		return
	}

	ticket, trace := o.args[0], o.args[1]
	if o.verb == verbYield {
		ticket, trace = o.args[3], o.args[4]
	}
	confirm := &op{key: o.key}
	confirm.set(verbConfirm, ticket, trace, strconv.FormatInt(draw.epoch, 10), strconv.FormatInt(o.number, 10))
	s.follow(ctx, o.key, &script{ops: []*op{confirm}})
	switch {
	case confirm.err != nil:
		o.err = confirm.err
	case confirm.status != statusGranted:
		o.err = errTurnMissed
	default:
		o.status, o.number, o.text = statusGranted, confirm.number, confirm.text
	}
}

// follow runs a script with one key, wherever that key is now.
func (s *sender) follow(ctx context.Context, key string, sc *script) {
	scripts := []*script{sc}
	if s.acks == nil || s.cluster == nil {
		s.roundTrip(ctx, s.client, scripts, withSource)
		return
	}

	// go-redis follows a redirect too, but would send WAIT somewhere else.
	node, err := s.cluster.MasterForKey(ctx, key)
	how := withSource
	for hops := 0; err == nil; hops++ {
		s.roundTrip(ctx, node, scripts, how)
		if !sc.refusedWith("MOVED ", "ASK ") || hops == maxRedirects {
			return
		}
		if how = withSource; sc.refusedWith("ASK ") {
			how |= withAsking
		}
		redirect := sc.err.Error()
		node, err = s.masterAt(ctx, redirect[strings.LastIndexByte(redirect, ' ')+1:])
	}
	sc.fail(err)
}

func (s *sender) masterAt(ctx context.Context, addr string) (*redis.Client, error) {
	var found atomic.Pointer[redis.Client]
	err := s.cluster.ForEachMaster(ctx, func(_ context.Context, node *redis.Client) error {
		if node.Options().Addr == addr || node.NodeAddress() == addr {
			found.Store(node)
		}
		return nil
	})
	if err == nil && found.Load() == nil {
		err = fmt.Errorf("redislease: cannot wait for the replicas of %s, which has no slot yet", addr)
	}
	return found.Load(), err
}
