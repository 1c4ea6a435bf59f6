package etcdlease

import (
	"cmp"
	"context"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/tierlock/tierlock/core"
)

// A notifier owns the goroutines that send a session's notices. It watches the one
// blocker of each waiting ticket, so that a release wakes only those whose turn
// it may be. The watches share the client's connection.
type notifier struct {
	client  *clientv3.Client
	notify  func(core.Notice)
	lease   time.Duration
	ctx     context.Context // ends with the session
	running sync.WaitGroup

	mu      sync.Mutex
	end     context.CancelFunc // under mu, so that no goroutine starts after it
	tickets map[core.Ticket]watch
	permits map[core.Ticket]*permitWatch
}

type watch struct {
	blocker int64           // its create revision
	ctx     context.Context // ends with the watch
	stop    context.CancelFunc
}

func newNotifier(client *clientv3.Client, settings core.Settings) *notifier {
	n := &notifier{
		client: client, notify: settings.Notify, lease: settings.Lease,
		tickets: map[core.Ticket]watch{}, permits: map[core.Ticket]*permitWatch{},
	}
	n.ctx, n.end = context.WithCancel(context.Background())
	return n
}

// commit sends a transaction that may create tickets, and returns by the time ctx ends.
//
// Cancelling the request would not stop etcd from applying it, perhaps after
// the Locker's release, and a ticket would then block its key for a lease. So the
// request runs on, and after a late answer the late notices are sent, on which the
// Locker releases the tickets again.
func (n *notifier) commit(ctx context.Context, ops []clientv3.Op, late ...core.Notice) (*clientv3.TxnResponse, error) {
	type answer struct {
		resp *clientv3.TxnResponse
		err  error
	}
	answered := make(chan answer) // unbuffered: the caller gets it or the notice is sent

	n.mu.Lock()
	if err := cmp.Or(ctx.Err(), n.ctx.Err()); err != nil {
		n.mu.Unlock()
		return nil, err
	}
	request, cancel := context.WithCancel(n.ctx)
	n.running.Go(func() {
		defer cancel()
		resp, err := n.client.Txn(request).Then(ops...).Commit()
		select {
		case answered <- answer{resp, err}:
		case <-ctx.Done():
			if err == nil {
				for _, notice := range late {
					n.notify(notice)
				}
			}
		}
	})
	n.mu.Unlock()

	select {
	case a := <-answered:
		return a.resp, a.err
	case <-ctx.Done():
		time.AfterFunc(n.lease, cancel)
		return nil, ctx.Err()
	}
}

// isWaiting reports whether t was waiting when it was last seen.
func (n *notifier) isWaiting(t core.Ticket) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	_, ok := n.tickets[t]
	return ok
}

// watchBlocker sends a notice for t when the blocker in pos may have gone.
func (n *notifier) watchBlocker(t core.Ticket, pos position) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.ctx.Err() != nil {
		return
	}
	if w, ok := n.tickets[t]; ok {
		if w.blocker == pos.blocker.CreateRevision && w.ctx.Err() == nil {
			return
		}
		w.stop()
	}
	// A member that is cut off from the others would otherwise just stay silent.
	ctx, stop := context.WithCancel(clientv3.WithRequireLeader(n.ctx))
	n.tickets[t] = watch{blocker: pos.blocker.CreateRevision, ctx: ctx, stop: stop}
	n.running.Go(func() {
		gone := n.awaitDeletion(ctx, pos) && ctx.Err() == nil
		stop() // first, so that the Acquire which the notice prompts can watch again
		if gone {
			n.notify(core.Notice{Ticket: t})
		}
	})
}

// awaitDeletion reports true when the blocker may have gone, and false if the watch
// ends or fails. A failure sends no notice, since that would make the Locker
// retry in a tight loop. Its next poll starts a new watch.
func (n *notifier) awaitDeletion(ctx context.Context, pos position) bool {
	// The watch starts at the present, and one read covers the gap since pos.
	// etcd serves a watch that starts in the past only every 100 ms, and not
	// at all after a compaction.
	name := string(pos.blocker.Key)
	for resp := range n.client.Watch(ctx, name, clientv3.WithFilterPut(), clientv3.WithCreatedNotify()) {
		if len(resp.Events) > 0 || resp.CompactRevision != 0 {
			return true // deleted, or history was compacted during a reconnection
		}
		if resp.Created && resp.Header.Revision > pos.revision {
			exists, err := n.client.Txn(ctx).If(createdAt(name, pos.blocker.CreateRevision)).Commit()
			if err != nil || !exists.Succeeded {
				return err == nil
			}
		}
	}
	return false
}

func (n *notifier) unwatch(t core.Ticket) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if w, ok := n.tickets[t]; ok {
		w.stop()
		delete(n.tickets, t)
	}
}

func (n *notifier) close() {
	n.mu.Lock()
	n.end()
	n.mu.Unlock()
	n.running.Wait()
}
