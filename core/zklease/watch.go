package zklease

import (
	"context"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/tierlock/tierlock/core"
)

// A watch is on a node that tickets wait for, or on the children of a semaphore's.
// The client can't take one back, and keeps a channel for each until it fires, so a node
// is watched only once however many tickets come and go. zkSession.mu guards it.
type watch struct {
	armed   bool
	trace   string
	tickets map[*ticket]struct{}
}

// watch arranges for recheck to run on t when a node is deleted or, for a semaphore,
// when its children change. It needs t's ioLock, and returns [zk.ErrNoNode] if the node
// is gone already.
func (z *zkSession) watch(t *ticket, path string) error {
	// The event may come before GetW returns, so t is registered first.
	z.mu.Lock()
	t.unwatchLocked()
	w := z.watches[path]
	if w == nil {
		w = &watch{tickets: make(map[*ticket]struct{})}
		z.watches[path] = w
	}
	w.tickets[t], t.watch = struct{}{}, w
	armed, trace := w.armed, w.trace
	z.mu.Unlock()
	if armed {
		t.trace = trace
		return nil
	}

	var data []byte
	var err error
	if t.permits != nil {
		_, _, _, err = z.conn.ChildrenW(path)
	} else {
		data, _, _, err = z.conn.GetW(path)
	}

	z.mu.Lock()
	defer z.mu.Unlock()
	if err != nil {
		t.unwatchLocked()
		if !w.armed && len(w.tickets) == 0 && z.watches[path] == w {
			delete(z.watches, path)
		}
		return err
	}
	t.trace = parseTrace(data)
	w.armed, w.trace = true, t.trace
	return nil
}

func (z *zkSession) unwatch(t *ticket) {
	z.mu.Lock()
	defer z.mu.Unlock()
	t.unwatchLocked()
}

func (t *ticket) unwatchLocked() {
	if t.watch != nil {
		delete(t.watch.tickets, t)
		t.watch = nil
	}
}

// onEvent runs on the client's goroutines, and must not block.
func (z *zkSession) onEvent(event zk.Event) {
	if event.Type != zk.EventNodeDeleted && event.Type != zk.EventNodeDataChanged && event.Type != zk.EventNodeChildrenChanged {
		return
	}
	z.mu.Lock()
	defer z.mu.Unlock()
	w := z.watches[event.Path]
	if w == nil || z.ctx.Err() != nil {
		return
	}
	delete(z.watches, event.Path)
	for t := range w.tickets {
		if !t.unwanted {
			z.tasks.Go(func() { z.recheck(t) })
		}
	}
}

// recheck tells the Locker that t is granted, or watches the next ticket ahead.
// The grant lasts as long as the ticket's latest Acquire promised. For a semaphore's
// ticket, it tells the Locker if there is more room.
func (z *zkSession) recheck(t *ticket) {
	ctx, cancel := context.WithTimeout(z.ctx, z.Lease)
	defer cancel()
	notice, gained := core.Notice{Ticket: t.id, Permits: t.permits != nil}, false
	err := z.withIOLock(ctx, t, time.Time{}, func() (err error) {
		if t.gone || t.deleting || t.node.path == "" {
			return nil
		}
		if notice.Permits {
			gained, err = z.recountPermits(t)
			return err
		}
		err = z.checkPosition(t, true)
		if err == nil && t.granted {
			notice.Epoch, notice.Trace = t.node.epoch, t.trace
		}
		return err
	})
	z.mu.Lock()
	wanted := !t.unwanted && time.Now().Before(t.expires)
	z.mu.Unlock()
	// After an error the notice has no epoch, so the Locker asks.
	if wanted && (notice.Epoch != 0 || gained || err != nil) && z.ctx.Err() == nil {
		z.Notify(notice)
	}
}
