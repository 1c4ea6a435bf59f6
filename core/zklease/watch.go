package zklease

import (
	"context"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/tierlock/tierlock/core"
)

// A watch is on a node that tickets wait for. The client can't take one back,
// and keeps a channel for each until it fires, so a node is watched only once
// however many tickets come and go behind it. link.mu guards it.
type watch struct {
	armed   bool
	trace   string
	tickets map[*ticket]struct{}
}

// watch has t looked at again when a node goes. It needs t's turn, and returns
// [zk.ErrNoNode] if the node is gone already.
func (l *link) watch(t *ticket, path string) error {
	// The event may come before GetW returns, so t signs up first.
	l.mu.Lock()
	t.unwatchLocked()
	w := l.watches[path]
	if w == nil {
		w = &watch{tickets: make(map[*ticket]struct{})}
		l.watches[path] = w
	}
	w.tickets[t], t.watch = struct{}{}, w
	armed, trace := w.armed, w.trace
	l.mu.Unlock()
	if armed {
		t.trace = trace
		return nil
	}

	data, _, _, err := l.conn.GetW(path)

	l.mu.Lock()
	defer l.mu.Unlock()
	if err != nil {
		t.unwatchLocked()
		if !w.armed && len(w.tickets) == 0 && l.watches[path] == w {
			delete(l.watches, path)
		}
		return err
	}
	t.trace = parseTrace(data)
	w.armed, w.trace = true, t.trace
	return nil
}

func (t *ticket) unwatchLocked() {
	if t.watch != nil {
		delete(t.watch.tickets, t)
		t.watch = nil
	}
}

// onEvent runs on the client's goroutines, and must not block.
func (l *link) onEvent(event zk.Event) {
	if event.Type != zk.EventNodeDeleted && event.Type != zk.EventNodeDataChanged {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	w := l.watches[event.Path]
	if w == nil || l.ctx.Err() != nil {
		return
	}
	delete(l.watches, event.Path)
	for t := range w.tickets {
		if !t.doomed {
			l.tasks.Go(func() { l.advance(t) })
		}
	}
}

// advance tells the Locker that t is granted, or watches the next ticket ahead.
// The grant lasts as long as the ticket's latest Acquire promised.
func (l *link) advance(t *ticket) {
	ctx, cancel := context.WithTimeout(l.ctx, l.Lease)
	defer cancel()
	notice := core.Notice{Ticket: t.id}
	err := l.inTurn(ctx, t, time.Time{}, func() error {
		if t.gone || t.deleting || t.node.path == "" {
			return nil
		}
		err := l.look(t, true)
		if err == nil && t.granted {
			notice.Epoch, notice.Trace = t.node.epoch, t.trace
		}
		return err
	})
	l.mu.Lock()
	wanted := !t.doomed && time.Now().Before(t.expires)
	l.mu.Unlock()
	// After an error the notice has no epoch, so the Locker asks.
	if wanted && (notice.Epoch != 0 || err != nil) && l.ctx.Err() == nil {
		l.Notify(notice)
	}
}
