package zklease

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/go-zookeeper/zk"

	"github.com/tierlock/tierlock/core"
)

// The methods in this file need the ticket's ioLock. A broken connection can stop
// them at any request, and they carry on from there when they are run again.

const anyVersion = -1

// acquireNode puts t in its queue unless it is there, and reports whether it
// is granted.
func (z *zkSession) acquireNode(ctx context.Context, t *ticket, c acquireCall) (core.AcquireResult, error) {
	if t.deleting { // It was being withdrawn.
		if err := z.remove(t); err != nil {
			return core.AcquireResult{}, err
		}
	}
	if t.gone {
		return core.AcquireResult{}, core.ErrLost
	}
	if err := z.confirmNode(t, c); err != nil {
		return core.AcquireResult{}, err
	}
	for t.node.path == "" {
		if err := z.stopReason(ctx); err != nil {
			return core.AcquireResult{}, err
		}
		if err := z.createNode(t, c, nil); err != nil {
			return core.AcquireResult{}, err
		}
	}
	// A waiting ticket reports an epoch below that of its coming grant, so that
	// the Locker can tell a notice of that grant from a stale one.
	waiting := core.AcquireResult{Epoch: t.node.epoch - 1}

	if t.node.sequence >= z.backend.maxSequence {
		if err := z.remove(t); err != nil || !t.alone {
			return waiting, err
		}
		return waiting, core.ErrLost // The queue has drained.
	}
	err := checkEpoch(t.node.epoch)
	if err == nil && !t.granted {
		err = z.checkPosition(t, c.Queue)
	}
	switch {
	case errors.Is(err, errors.ErrUnsupported):
		return waiting, errors.Join(err, z.remove(t))
	case err != nil:
		return waiting, err
	case t.granted:
		return core.AcquireResult{Granted: true, Epoch: t.node.epoch, Trace: t.trace}, nil
	case !c.Queue:
		return waiting, z.remove(t)
	}
	waiting.Notifies, waiting.Ahead, waiting.Trace = true, t.ahead, t.trace
	return waiting, nil
}

// confirmNode finds out whether t has a node, by a write that starts its lease.
func (z *zkSession) confirmNode(t *ticket, c acquireCall) error {
	if err := z.resolveCreate(t); err != nil || t.node.path == "" || !t.confirmed.Before(c.start) {
		return err
	}
	switch err := z.checkExists(t.node.path); {
	case err == nil:
		t.confirmed = c.start
	case errors.Is(err, zk.ErrNoNode):
		z.setNode(t, node{}, false)
	default:
		return err
	}
	return nil
}

// checkExists tests that a node exists. It passes through the leader and a quorum, as
// a write does. Sync would not: a leader that has been deposed still answers it.
func (z *zkSession) checkExists(path string) error {
	_, err := z.conn.Multi(&zk.CheckVersionRequest{Path: path, Version: anyVersion})
	return err
}

// touch changes nothing, but its result has the ID of the transaction that it
// is part of, and the length of the queue.
func touch(queue string) *zk.SetDataRequest {
	return &zk.SetDataRequest{Path: queue, Version: anyVersion}
}

// namePrefix starts the name of any node that t has.
func (z *zkSession) namePrefix(t *ticket) string {
	if t.permits != nil {
		return permitPrefix(z.sessionID, t.id.ID)
	}
	return ticketPrefix(t.shared, z.sessionID, t.id.ID)
}

func (z *zkSession) createRequest(t *ticket, c acquireCall) *zk.CreateRequest {
	name := z.namePrefix(t)
	if t.permits != nil {
		name += t.permits.label
	}
	return &zk.CreateRequest{
		Path:  t.queue + "/" + name,
		Data:  []byte(c.Trace),
		Acl:   z.backend.acl,
		Flags: zk.FlagEphemeralSequential,
	}
}

// createNode tries to give t a node. It returns nil without one if the queue came or
// went meanwhile. If old is not nil, the same transaction deletes it.
func (z *zkSession) createNode(t *ticket, c acquireCall, old *ticket) error {
	var results []zk.MultiResponse
	var err error
	if old == nil {
		if err := z.createQueue(t, c); !errors.Is(err, zk.ErrNodeExists) {
			return err
		}
		results, err = z.conn.Multi(z.createRequest(t, c), touch(t.queue))
	} else {
		results, err = z.conn.Multi(z.createRequest(t, c), &zk.DeleteRequest{Path: old.node.path, Version: anyVersion}, touch(t.queue))
		old.deleting = !changedNothing(err)
	}
	switch {
	case errors.Is(err, zk.ErrNoNode):
		return nil
	case err != nil:
		t.creating = !changedNothing(err)
		return err
	case old != nil:
		z.forget(old)
	}
	stat := results[len(results)-1].Stat
	t.confirmed, t.alone = c.start, stat.NumChildren == 1
	return z.recordNode(t, path.Base(results[0].String), stat.Mzxid, t.alone)
}

// createQueue makes a key's node with t in it. That takes one transaction, because
// the servers never remove a container that has not had a child.
func (z *zkSession) createQueue(t *ticket, c acquireCall) error {
	_, err := z.conn.Multi(&zk.CreateRequest{Path: t.queue, Acl: z.backend.acl, Flags: zk.FlagContainer}, z.createRequest(t, c))
	t.creating = !changedNothing(err)
	switch {
	case errors.Is(err, zk.ErrNoNode):
		return z.makePath(z.base)
	case err != nil && !errors.Is(err, zk.ErrAPIError):
		return err
	}
	// The client cannot decode the result for a container, and reports success
	// as ErrAPIError. The queue shows what happened.
	if err := z.findNode(t); err != nil {
		return err
	}
	if t.node.path == "" && err != nil {
		return fmt.Errorf("creating %s: %w", t.queue, err)
	}
	t.confirmed = c.start
	return nil
}

// makePath creates a persistent node, and only those ancestors that it lacks.
func (z *zkSession) makePath(node string) error {
	_, err := z.conn.Create(node, nil, zk.FlagPersistent, z.backend.acl)
	if errors.Is(err, zk.ErrNoNode) && node != "/" {
		if err := z.makePath(path.Dir(node)); err != nil {
			return err
		}
		_, err = z.conn.Create(node, nil, zk.FlagPersistent, z.backend.acl)
	}
	if errors.Is(err, zk.ErrNodeExists) {
		return nil
	}
	return err
}

// resolveCreate finds the node of a create whose reply was lost, if it made one.
func (z *zkSession) resolveCreate(t *ticket) error {
	if !t.creating {
		return nil
	}
	// This server may not have applied the create yet. After a write it has,
	// or else the create will be refused, as the session has moved.
	if err := z.checkExists(t.queue); err != nil && !errors.Is(err, zk.ErrNoNode) {
		return err
	}
	return z.findNode(t)
}

// findNode looks for t's node by its name.
func (z *zkSession) findNode(t *ticket) error {
	queue, stat, err := z.conn.Children(t.queue)
	if err != nil && !errors.Is(err, zk.ErrNoNode) {
		return err
	}
	prefix := z.namePrefix(t)
	i := slices.IndexFunc(queue, func(name string) bool { return strings.HasPrefix(name, prefix) })
	if i < 0 {
		t.creating = false
		return nil
	}
	t.alone = len(queue) == 1
	// The first ticket of a queue is as old as the queue.
	first := queue[i] == prefix+"0000000000"
	if !first {
		if _, stat, err = z.conn.Get(t.queue + "/" + queue[i]); errors.Is(err, zk.ErrNoNode) {
			t.creating = false
			return nil
		} else if err != nil {
			return err
		}
	}
	return z.recordNode(t, queue[i], stat.Czxid, first)
}

func (z *zkSession) recordNode(t *ticket, name string, epoch int64, granted bool) error {
	n := node{path: t.queue + "/" + name, epoch: epoch}
	var err error
	if t.permits != nil {
		n.permits, err = parsePermitEntry(name)
	} else {
		n.queueEntry, err = parseEntry(name)
	}
	n.name = name // a node whose name does not parse must still be removed
	t.creating = false
	z.setNode(t, n, granted && err == nil && t.permits == nil)
	return err
}

// checkPosition grants t if nothing blocks it. Otherwise, if watch is set, it watches
// the blocker. A server that lags can't grant too early: it has t's node, so
// it has every node that is ahead.
func (z *zkSession) checkPosition(t *ticket, watch bool) error {
	for {
		queue, _, err := z.conn.Children(t.queue)
		if err != nil && !errors.Is(err, zk.ErrNoNode) {
			return err
		}
		if !slices.Contains(queue, t.node.name) {
			z.setNode(t, node{}, false)
			return core.ErrLost
		}
		t.alone = len(queue) == 1
		blocker, ahead, err := t.node.blocker(queue)
		t.ahead = ahead
		switch {
		case err != nil:
			return err
		case blocker == "":
			z.setNode(t, t.node, true)
			return nil
		case !watch:
			return nil
		}
		if err := z.watch(t, t.queue+"/"+blocker); !errors.Is(err, zk.ErrNoNode) {
			return err
		}
	}
}

// remove deletes t's node, if it has one, and forgets t.
func (z *zkSession) remove(t *ticket) error {
	if t.gone {
		return nil
	}
	z.markForRemoval(t)
	if err := z.resolveCreate(t); err != nil {
		return err
	}
	if t.node.path != "" {
		switch err := z.deleteNode(t); {
		case errors.Is(err, zk.ErrNoNode):
			t.missing = !t.deleting
			z.deleteIfEmpty(t.queue)
		case err != nil:
			t.deleting = t.deleting || !changedNothing(err)
			return err
		}
	}
	z.forget(t)
	return nil
}

// deleteNode deletes t's node, and the key's if that leaves it empty.
func (z *zkSession) deleteNode(t *ticket) error {
	own := &zk.DeleteRequest{Path: t.node.path, Version: anyVersion}
	if t.alone {
		_, err := z.conn.Multi(own, &zk.DeleteRequest{Path: t.queue, Version: anyVersion})
		if !errors.Is(err, zk.ErrNotEmpty) && !errors.Is(err, zk.ErrNoAuth) {
			return err
		}
	}
	results, err := z.conn.Multi(own, touch(t.queue))
	if err != nil {
		return err
	}
	if t.alone = results[1].Stat.NumChildren == 0; t.alone {
		z.deleteIfEmpty(t.queue)
	}
	return nil
}

// deleteIfEmpty deletes a key's node if it is empty. Should that fail, the servers
// remove it within a minute, as they do when its last ticket expires.
func (z *zkSession) deleteIfEmpty(queue string) {
	_ = z.conn.Delete(queue, anyVersion)
}
