package etcdlease

import (
	"cmp"
	"context"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/tierlock/tierlock/core"
)

// waits owns the goroutines that send a session's notices. It watches the one
// blocker of each waiting ticket, so that a release wakes only those whose turn
// it may be. The watches share the client's connection.
type waits struct {
	client  *clientv3.Client
	notify  func(core.Notice)
	lease   time.Duration
	ctx     context.Context // ends with the session
	running sync.WaitGroup

	mu      sync.Mutex
	end     context.CancelFunc // under mu, so that no goroutine starts after it
	tickets map[core.Ticket]watch
}

type watch struct {
	blocker int64           // its create revision
	ctx     context.Context // ends with the watch
	stop    context.CancelFunc
}

func newWaits(client *clientv3.Client, settings core.Settings) *waits {
	ws := &waits{client: client, notify: settings.Notify, lease: settings.Lease, tickets: map[core.Ticket]watch{}}
	ws.ctx, ws.end = context.WithCancel(context.Background())
	return ws
}

// commit sends a transaction that may create t, and returns by the time ctx ends.
//
// Cancelling the request would not stop etcd from applying it, perhaps after
// the Locker's release, and t would then block its key for a lease. So the
// request runs on, and a late answer becomes a notice, on which the Locker
// releases t again.
func (ws *waits) commit(ctx context.Context, t core.Ticket, ops []clientv3.Op) (*clientv3.TxnResponse, error) {
	type answer struct {
		resp *clientv3.TxnResponse
		err  error
	}
	answered := make(chan answer) // unbuffered: the caller gets it or the notice is sent

	ws.mu.Lock()
	if err := cmp.Or(ctx.Err(), ws.ctx.Err()); err != nil {
		ws.mu.Unlock()
		return nil, err
	}
	request, cancel := context.WithCancel(ws.ctx)
	ws.running.Go(func() {
		defer cancel()
		resp, err := ws.client.Txn(request).Then(ops...).Commit()
		select {
		case answered <- answer{resp, err}:
		case <-ctx.Done():
			if err == nil {
				ws.notify(core.Notice{Ticket: t})
			}
		}
	})
	ws.mu.Unlock()

	select {
	case a := <-answered:
		return a.resp, a.err
	case <-ctx.Done():
		time.AfterFunc(ws.lease, cancel)
		return nil, ctx.Err()
	}
}

// has reports whether t was waiting when it was last seen.
func (ws *waits) has(t core.Ticket) bool {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	_, ok := ws.tickets[t]
	return ok
}

// follow sends a notice for t when the blocker in st may have gone.
func (ws *waits) follow(t core.Ticket, st standing) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if ws.ctx.Err() != nil {
		return
	}
	if w, ok := ws.tickets[t]; ok {
		if w.blocker == st.blocker.CreateRevision && w.ctx.Err() == nil {
			return
		}
		w.stop()
	}
	// A member that is cut off from the others would otherwise just stay silent.
	ctx, stop := context.WithCancel(clientv3.WithRequireLeader(ws.ctx))
	ws.tickets[t] = watch{blocker: st.blocker.CreateRevision, ctx: ctx, stop: stop}
	ws.running.Go(func() {
		gone := ws.await(ctx, st) && ctx.Err() == nil
		stop() // first, so that the Acquire which the notice prompts can watch again
		if gone {
			ws.notify(core.Notice{Ticket: t})
		}
	})
}

// await reports true when the blocker may have gone, and false if the watch
// ends or fails. Failing is quiet: a notice would bring the next attempt at
// once, and the Locker's next poll brings it soon enough.
func (ws *waits) await(ctx context.Context, st standing) bool {
	// The watch starts at the present, and one read covers the gap since st.
	// etcd serves a watch that starts in the past only every 100 ms, and not
	// at all after a compaction.
	name := string(st.blocker.Key)
	for resp := range ws.client.Watch(ctx, name, clientv3.WithFilterPut(), clientv3.WithCreatedNotify()) {
		if len(resp.Events) > 0 || resp.CompactRevision != 0 {
			return true // deleted, or history was compacted during a reconnection
		}
		if resp.Created && resp.Header.Revision > st.revision {
			there, err := ws.client.Txn(ctx).If(created(name, st.blocker.CreateRevision)).Commit()
			if err != nil || !there.Succeeded {
				return err == nil
			}
		}
	}
	return false
}

func (ws *waits) forget(t core.Ticket) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if w, ok := ws.tickets[t]; ok {
		w.stop()
		delete(ws.tickets, t)
	}
}

func (ws *waits) close() {
	ws.mu.Lock()
	ws.end()
	ws.mu.Unlock()
	ws.running.Wait()
}
