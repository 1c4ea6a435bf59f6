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

// The methods in this file need the ticket's turn. A broken connection can stop
// them at any request, and they carry on from there when they are run again.

const anyVersion = -1

// stand puts t in its queue unless it is there, and says where it stands.
func (l *link) stand(ctx context.Context, t *ticket, c claim) (core.AcquireResult, error) {
	if t.deleting { // It was being withdrawn.
		if err := l.remove(t); err != nil {
			return core.AcquireResult{}, err
		}
	}
	if t.gone {
		return core.AcquireResult{}, core.ErrLost
	}
	if err := l.confirm(t, c); err != nil {
		return core.AcquireResult{}, err
	}
	for t.node.path == "" {
		if err := l.over(ctx); err != nil {
			return core.AcquireResult{}, err
		}
		if err := l.join(t, c, nil); err != nil {
			return core.AcquireResult{}, err
		}
	}
	// Waiting, the ticket has had no grant from this node, and will have one.
	waiting := core.AcquireResult{Epoch: t.node.epoch - 1}

	if t.node.sequence >= l.backend.maxSequence {
		if err := l.remove(t); err != nil || !t.alone {
			return waiting, err
		}
		return waiting, core.ErrLost // The queue has drained.
	}
	err := checkEpoch(t.node.epoch)
	if err == nil && !t.granted {
		err = l.look(t, c.Queue)
	}
	switch {
	case errors.Is(err, errors.ErrUnsupported):
		return waiting, errors.Join(err, l.remove(t))
	case err != nil:
		return waiting, err
	case t.granted:
		return core.AcquireResult{Granted: true, Epoch: t.node.epoch, Trace: t.trace}, nil
	case !c.Queue:
		return waiting, l.remove(t)
	}
	waiting.Notifies, waiting.Trace = true, t.trace
	return waiting, nil
}

// confirm finds out whether t has a node, by a write that starts its lease.
func (l *link) confirm(t *ticket, c claim) error {
	if err := l.resolve(t); err != nil || t.node.path == "" || !t.proven.Before(c.start) {
		return err
	}
	switch err := l.check(t.node.path); {
	case err == nil:
		t.proven = c.start
	case errors.Is(err, zk.ErrNoNode):
		l.setNode(t, node{}, false)
	default:
		return err
	}
	return nil
}

// check tests that a node exists. It passes through the leader and a quorum, as
// a write does. Sync would not: a leader that has been deposed still answers it.
func (l *link) check(path string) error {
	_, err := l.conn.Multi(&zk.CheckVersionRequest{Path: path, Version: anyVersion})
	return err
}

// touch changes nothing, but its result has the ID of the transaction that it
// is part of, and the length of the queue.
func touch(queue string) *zk.SetDataRequest {
	return &zk.SetDataRequest{Path: queue, Version: anyVersion}
}

func (l *link) createRequest(t *ticket, c claim) *zk.CreateRequest {
	return &zk.CreateRequest{
		Path:  t.queue + "/" + ticketPrefix(t.shared, l.sessionID, t.id.ID),
		Data:  []byte(c.Trace),
		Acl:   l.backend.acl,
		Flags: zk.FlagEphemeralSequential,
	}
}

// join tries to give t a node. It returns nil without one if the queue came or
// went meanwhile. If old is not nil, the same transaction deletes it.
func (l *link) join(t *ticket, c claim, old *ticket) error {
	var results []zk.MultiResponse
	var err error
	if old == nil {
		if err := l.found(t, c); !errors.Is(err, zk.ErrNodeExists) {
			return err
		}
		results, err = l.conn.Multi(l.createRequest(t, c), touch(t.queue))
	} else {
		results, err = l.conn.Multi(l.createRequest(t, c), &zk.DeleteRequest{Path: old.node.path, Version: anyVersion}, touch(t.queue))
		old.deleting = !refused(err)
	}
	switch {
	case errors.Is(err, zk.ErrNoNode):
		return nil
	case err != nil:
		t.creating = !refused(err)
		return err
	case old != nil:
		l.forget(old)
	}
	stat := results[len(results)-1].Stat
	t.proven, t.alone = c.start, stat.NumChildren == 1
	return l.adopt(t, path.Base(results[0].String), stat.Mzxid, t.alone)
}

// found makes a key's node with t in it. That takes one transaction, because
// the servers never remove a container that has not had a child.
func (l *link) found(t *ticket, c claim) error {
	_, err := l.conn.Multi(&zk.CreateRequest{Path: t.queue, Acl: l.backend.acl, Flags: zk.FlagContainer}, l.createRequest(t, c))
	t.creating = !refused(err)
	switch {
	case errors.Is(err, zk.ErrNoNode):
		return l.makePath(l.base)
	case err != nil && !errors.Is(err, zk.ErrAPIError):
		return err
	}
	// The client cannot decode the result for a container, and reports success
	// as ErrAPIError. The queue shows what happened.
	if err := l.search(t); err != nil {
		return err
	}
	if t.node.path == "" && err != nil {
		return fmt.Errorf("creating %s: %w", t.queue, err)
	}
	t.proven = c.start
	return nil
}

// refused reports whether err proves that a transaction changed nothing.
func refused(err error) bool {
	return errors.Is(err, zk.ErrNoNode) || errors.Is(err, zk.ErrNodeExists) || errors.Is(err, zk.ErrNotEmpty) ||
		errors.Is(err, zk.ErrNoAuth) || errors.Is(err, zk.ErrInvalidACL)
}

// makePath creates a persistent node, and only those ancestors that it lacks.
func (l *link) makePath(node string) error {
	_, err := l.conn.Create(node, nil, zk.FlagPersistent, l.backend.acl)
	if errors.Is(err, zk.ErrNoNode) && node != "/" {
		if err := l.makePath(path.Dir(node)); err != nil {
			return err
		}
		_, err = l.conn.Create(node, nil, zk.FlagPersistent, l.backend.acl)
	}
	if errors.Is(err, zk.ErrNodeExists) {
		return nil
	}
	return err
}

// resolve finds the node of a create whose reply was lost, if it made one.
func (l *link) resolve(t *ticket) error {
	if !t.creating {
		return nil
	}
	// This server may not have applied the create yet. After a write it has,
	// or else the create will be refused, as the session has moved.
	if err := l.check(t.queue); err != nil && !errors.Is(err, zk.ErrNoNode) {
		return err
	}
	return l.search(t)
}

// search looks for t's node by its name.
func (l *link) search(t *ticket) error {
	queue, stat, err := l.conn.Children(t.queue)
	if err != nil && !errors.Is(err, zk.ErrNoNode) {
		return err
	}
	prefix := ticketPrefix(t.shared, l.sessionID, t.id.ID)
	i := slices.IndexFunc(queue, func(name string) bool { return strings.HasPrefix(name, prefix) })
	if i < 0 {
		t.creating = false
		return nil
	}
	t.alone = len(queue) == 1
	// The first ticket of a queue is as old as the queue.
	first := queue[i] == prefix+"0000000000"
	if !first {
		if _, stat, err = l.conn.Get(t.queue + "/" + queue[i]); errors.Is(err, zk.ErrNoNode) {
			t.creating = false
			return nil
		} else if err != nil {
			return err
		}
	}
	return l.adopt(t, queue[i], stat.Czxid, first)
}

func (l *link) adopt(t *ticket, name string, epoch int64, granted bool) error {
	p, err := parsePlace(name)
	p.name = name // even so, the node must be removed
	t.creating = false
	l.setNode(t, node{p, t.queue + "/" + name, epoch}, granted && err == nil)
	return err
}

// look grants t if it is its turn, and otherwise may watch the ticket that it
// waits for. A server that lags can't grant too early: it has t's node, so it
// has every node that is ahead.
func (l *link) look(t *ticket, watch bool) error {
	for {
		queue, _, err := l.conn.Children(t.queue)
		if err != nil && !errors.Is(err, zk.ErrNoNode) {
			return err
		}
		if !slices.Contains(queue, t.node.name) {
			l.setNode(t, node{}, false)
			return core.ErrLost
		}
		t.alone = len(queue) == 1
		blocker, err := t.node.blocker(queue)
		switch {
		case err != nil:
			return err
		case blocker == "":
			l.setNode(t, t.node, true)
			return nil
		case !watch:
			return nil
		}
		if err := l.watch(t, t.queue+"/"+blocker); !errors.Is(err, zk.ErrNoNode) {
			return err
		}
	}
}

// remove deletes t's node, if it has one, and forgets t.
func (l *link) remove(t *ticket) error {
	if t.gone {
		return nil
	}
	l.doom(t)
	if err := l.resolve(t); err != nil {
		return err
	}
	if t.node.path != "" {
		switch err := l.leave(t); {
		case errors.Is(err, zk.ErrNoNode):
			t.missing = !t.deleting
			l.prune(t.queue)
		case err != nil:
			t.deleting = t.deleting || !refused(err)
			return err
		}
	}
	l.forget(t)
	return nil
}

// leave deletes t's node, and the key's if that leaves it empty.
func (l *link) leave(t *ticket) error {
	own := &zk.DeleteRequest{Path: t.node.path, Version: anyVersion}
	if t.alone {
		_, err := l.conn.Multi(own, &zk.DeleteRequest{Path: t.queue, Version: anyVersion})
		if !errors.Is(err, zk.ErrNotEmpty) && !errors.Is(err, zk.ErrNoAuth) {
			return err
		}
	}
	results, err := l.conn.Multi(own, touch(t.queue))
	if err != nil {
		return err
	}
	if t.alone = results[1].Stat.NumChildren == 0; t.alone {
		l.prune(t.queue)
	}
	return nil
}

// prune deletes a key's node if it is empty. Should that fail, the servers
// remove it within a minute, as they do when its last ticket expires.
func (l *link) prune(queue string) {
	_ = l.conn.Delete(queue, anyVersion)
}
