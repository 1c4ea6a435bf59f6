package etcdlease

import (
	"context"
	"sync"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/tierlock/tierlock/core"
)

// waits watches the one blocker of each waiting ticket, so that a release wakes
// only those whose turn it may be. The watches share the client's connection.
type waits struct {
	client  *clientv3.Client
	notify  func(core.Notice)
	running sync.WaitGroup

	mu      sync.Mutex
	tickets map[core.Ticket]watch // nil once closed
}

type watch struct {
	blocker int64           // its create revision
	ctx     context.Context // ends with the watch
	stop    context.CancelFunc
}

func newWaits(client *clientv3.Client, settings core.Settings) *waits {
	return &waits{client: client, notify: settings.Notify, tickets: map[core.Ticket]watch{}}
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
	if ws.tickets == nil {
		return
	}
	if w, ok := ws.tickets[t]; ok {
		if w.blocker == st.blocker.CreateRevision && w.ctx.Err() == nil {
			return
		}
		w.stop()
	}
	// A member that is cut off from the others would otherwise just stay silent.
	ctx, stop := context.WithCancel(clientv3.WithRequireLeader(context.Background()))
	ws.tickets[t] = watch{blocker: st.blocker.CreateRevision, ctx: ctx, stop: stop}
	ws.running.Go(func() {
		gone := ws.await(ctx, st)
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
	for _, w := range ws.tickets {
		w.stop()
	}
	ws.tickets = nil
	ws.mu.Unlock()
	ws.running.Wait()
}
