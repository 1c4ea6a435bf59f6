package etcdlease

import (
	"context"
	"slices"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/tierlock/tierlock/core"
)

// A permitWatch follows a semaphore for a ticket that waits. Any other ticket can make
// room, so it keeps a copy of the queue, and sends a notice only when one has.
type permitWatch struct {
	last core.PermitRequest // guarded by notifier.mu
	stop context.CancelFunc
}

// watchesPermits reports whether req repeats the last request of a ticket that waits.
func (n *notifier) watchesPermits(req core.PermitRequest) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	w := n.permits[req.Ticket]
	if w == nil {
		return false
	}
	req.Version, req.Trace = w.last.Version, w.last.Trace
	return req == w.last
}

// watchPermits sends a notice whenever req's ticket gains room after revision. The watch
// ends by itself when the ticket goes, or on a failure. The next poll starts a new one.
func (n *notifier) watchPermits(names names, req core.PermitRequest, revision int64) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if w := n.permits[req.Ticket]; w != nil {
		w.last = req
		return
	}
	if n.ctx.Err() != nil {
		return
	}
	ctx, stop := context.WithCancel(clientv3.WithRequireLeader(n.ctx))
	w := &permitWatch{last: req, stop: stop}
	n.permits[req.Ticket] = w
	n.running.Go(func() {
		missed := n.followPermits(ctx, names, req.Ticket, revision) && ctx.Err() == nil
		stop()
		n.mu.Lock()
		if n.permits[req.Ticket] == w {
			delete(n.permits, req.Ticket)
		}
		n.mu.Unlock()
		if missed {
			n.notify(core.Notice{Ticket: req.Ticket, Permits: true})
		}
	})
}

func (n *notifier) unwatchPermits(t core.Ticket) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if w := n.permits[t]; w != nil {
		w.stop()
		delete(n.permits, t)
	}
}

// followPermits runs a watch until it ends, and reports whether events were missed.
// As in awaitDeletion, it starts at the present, and one read covers the gap.
func (n *notifier) followPermits(ctx context.Context, names names, t core.Ticket, revision int64) (missed bool) {
	own := names.permitTicket(t)
	var sem semaphore
	for resp := range n.client.Watch(ctx, names.semaphore(t.Key), clientv3.WithPrefix(), clientv3.WithCreatedNotify()) {
		if resp.CompactRevision != 0 {
			return true
		}
		gained := false
		if resp.Created {
			read, err := n.client.Txn(ctx).Then(names.readSemaphore(t.Key)).Commit()
			if err == nil {
				sem, err = parseSemaphore(read.Responses[0].GetResponseRange().GetKvs())
			}
			if err != nil {
				return false
			}
			gained, revision = read.Header.Revision > revision, read.Header.Revision
		}
		// The two events of a move share a revision, and count as one.
		for events := resp.Events; len(events) > 0; {
			at := events[0].Kv.ModRevision
			size := slices.IndexFunc(events, func(e *clientv3.Event) bool { return e.Kv.ModRevision != at })
			if size < 0 {
				size = len(events)
			}
			if at > revision {
				var more bool
				var err error
				if sem, more, err = applyRevision(sem, own, events[:size]); err != nil {
					return false
				}
				gained, revision = gained || more, at
			}
			events = events[size:]
		}
		i := sem.find(own)
		if i < 0 {
			return false
		}
		if gained && sem.room(i) > 0 && ctx.Err() == nil {
			n.notify(core.Notice{Ticket: t, Permits: true})
		}
	}
	return false
}

// applyRevision returns the semaphore after the events of one revision, and whether
// others gave more room to the ticket whose key starts with own.
func applyRevision(sem semaphore, own string, events []*clientv3.Event) (_ semaphore, gained bool, err error) {
	i := sem.find(own)
	if i < 0 {
		return sem, false, nil
	}
	before, byOthers := sem.room(i), true
	for _, event := range events {
		if sem, err = sem.apply(event); err != nil {
			return nil, false, err
		}
		byOthers = byOthers && !strings.HasPrefix(string(event.Kv.Key), own)
	}
	return sem, byOthers && sem.room(sem.find(own)) > before, nil
}
