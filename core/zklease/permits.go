package zklease

import (
	"cmp"
	"context"
	"errors"
	"math"
	"path"
	"slices"
	"sync"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/tierlock/tierlock/core"
)

var _ core.PermitSession = (*session)(nil)

// permitState is the part of a [ticket] that only a semaphore's has. Its ioLock guards it.
// Only its own session writes a ticket, one request at a time, so versions stay here.
type permitState struct {
	version uint64
	label   string // of the next node: see [permitLabel]
	limit   int
	room    int // for the permits that it wants, at the last count
}

func (s *session) SetPermits(ctx context.Context, reqs []core.PermitRequest) []core.PermitResult {
	const workers = maxCalls / 4
	start, results := time.Now(), make([]core.PermitResult, len(reqs))
	var wg sync.WaitGroup
	for first := range min(workers, len(reqs)) {
		wg.Go(func() {
			for i := first; i < len(reqs); i += workers {
				res, err := s.setPermits(ctx, reqs[i], start)
				results[i], results[i].Err = res, wrap(err)
			}
		})
	}
	wg.Wait()
	return results
}

func (s *session) setPermits(ctx context.Context, req core.PermitRequest, start time.Time) (core.PermitResult, error) {
	if req.Held > 0 || req.Wanted == 0 { // Neither creates a ticket.
		z, err := s.latest()
		switch {
		case err != nil:
			return core.PermitResult{}, err
		case z == nil || z.find(req.Ticket) == nil:
			return core.PermitResult{}, core.ErrLost
		case req.Held == 0:
			return core.PermitResult{}, z.release(ctx, z.find(req.Ticket))
		}
		return z.setPermits(ctx, req, start)
	}
	for ctx.Err() == nil {
		z, err := s.usable()
		if err != nil {
			return core.PermitResult{}, err
		}
		// As for a lock, a ticket that has expired starts again at the end of the queue.
		if res, err := z.setPermits(ctx, req, start); !errors.Is(err, core.ErrLost) {
			return res, err
		}
	}
	return core.PermitResult{}, ctx.Err()
}

// setPermits returns [core.ErrLost] if the ticket or the zkSession is gone.
func (z *zkSession) setPermits(ctx context.Context, req core.PermitRequest, start time.Time) (core.PermitResult, error) {
	c := acquireCall{AcquireRequest: core.AcquireRequest{Ticket: req.Ticket}, permits: true, start: start}
	return withTicket(ctx, z, c, func(t *ticket) (res core.PermitResult, err error) {
		if req.Version < t.permits.version {
			return core.PermitResult{Ahead: core.MaxPermits}, nil
		}
		t.permits.version, t.permits.limit = req.Version, req.Limit
		if err := z.storePermits(ctx, t, c, req); err != nil {
			return res, err
		}
		if req.Wanted == 0 {
			z.unwatch(t)
			return res, nil
		}
		if res, err = z.countPermits(t); errors.Is(err, errors.ErrUnsupported) && req.Held == 0 {
			err = errors.Join(err, z.remove(t))
		}
		return res, err
	})
}

// The methods from here on need the ticket's ioLock, like those of queue.go.

// storePermits gives t a node that says what req does, by a write that starts its lease.
func (z *zkSession) storePermits(ctx context.Context, t *ticket, c acquireCall, req core.PermitRequest) error {
	if t.deleting {
		if err := z.remove(t); err != nil {
			return err
		}
	}
	for !t.gone {
		if err := z.stopReason(ctx); err != nil {
			return err
		}
		if err := z.resolveCreate(t); err != nil {
			return err
		}
		old := t.node.permits
		t.permits.label = permitLabel(req, old)
		var err error
		switch {
		case t.node.path == "" && req.Held > 0:
			err = z.remove(t)
		case t.node.path == "":
			err = z.createNode(t, c, nil)
		case old.turn != req.Turn || old.held != req.Held || old.wanted != req.Wanted:
			err = z.replaceNode(t, c)
		default:
			if err = z.confirmNode(t, c); err == nil && t.node.path != "" {
				return nil
			}
		}
		if err != nil {
			return err
		}
	}
	return core.ErrLost
}

// replaceNode gives t a new node in place of the one that it has. It leaves t without
// one if that is gone.
func (z *zkSession) replaceNode(t *ticket, c acquireCall) error {
	results, err := z.conn.Multi(z.createRequest(t, c), &zk.DeleteRequest{Path: t.node.path, Version: anyVersion})
	switch {
	case errors.Is(err, zk.ErrNoNode):
		z.setNode(t, node{}, false)
		return nil
	case err != nil:
		t.creating = !changedNothing(err)
		return err
	}
	t.confirmed = c.start
	return z.recordNode(t, path.Base(results[0].String), 0, false)
}

// countPermits counts the permits ahead of t, and watches its queue if t lacks room for
// some that it wants. A server that lags can't count too few: it has t's node, so it has
// all that came before.
func (z *zkSession) countPermits(t *ticket) (core.PermitResult, error) {
	own := t.node.permits
	if own.place >= int64(z.backend.maxSequence) { // The queue must drain, so this turn gets nothing.
		z.unwatch(t)
		if own.held == 0 {
			if err := z.remove(t); err != nil || t.alone {
				return core.PermitResult{}, cmp.Or(err, core.ErrLost)
			}
		}
		return core.PermitResult{Ahead: math.MaxInt32}, nil
	}

	var queue []string
	err := z.watch(t, t.queue)
	if err == nil {
		queue, _, err = z.conn.Children(t.queue)
	}
	if err != nil && !errors.Is(err, zk.ErrNoNode) {
		return core.PermitResult{}, err
	}
	if !slices.Contains(queue, t.node.name) {
		z.setNode(t, node{}, false)
		z.unwatch(t)
		return core.PermitResult{}, core.ErrLost
	}
	ahead, err := own.ahead(queue)
	if err != nil {
		return core.PermitResult{}, err
	}
	t.alone, t.permits.room = len(queue) == 1, min(max(t.permits.limit-own.held-ahead, 0), own.wanted)
	waits := t.permits.room < own.wanted
	if !waits {
		z.unwatch(t)
	}
	return core.PermitResult{Ahead: ahead, Notifies: waits}, nil
}

// recountPermits runs when t's queue has changed, and reports whether t has gained room.
func (z *zkSession) recountPermits(t *ticket) (gained bool, err error) {
	if t.node.permits.wanted == 0 {
		return false, nil
	}
	before := t.permits.room
	if err := z.resolveCreate(t); err != nil {
		return false, err
	}
	_, err = z.countPermits(t)
	return t.permits.room > before, err
}
