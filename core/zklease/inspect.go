package zklease

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/tierlock/tierlock/core"
)

var (
	_ core.InstanceSession    = (*session)(nil)
	_ core.PermitQueueSession = (*session)(nil)
)

const (
	// tracedTickets is how many of a queue's tickets have their traces read, at a request each.
	tracedTickets = 32
	// maxReads bounds one call's requests in flight.
	maxReads = 32
)

// withSession runs op, which is about no ticket of this session's, and is safe to run twice.
func withSession[T any](ctx context.Context, s *session, op func(*zkSession) (T, error)) (result T, err error) {
	for ctx.Err() == nil {
		z, err := s.usable()
		if err != nil {
			return result, wrap(err)
		}
		result, err = runCancellable(ctx, z, func() (result T, err error) {
			err = z.retry(ctx, time.Time{}, func() (err error) {
				result, err = op(z)
				return err
			})
			return result, err
		}, nil)
		if !errors.Is(err, core.ErrLost) { // if the zkSession has ended, the next will do
			return result, wrap(err)
		}
	}
	return result, ctx.Err()
}

// A listed is what the name of a ticket's node says, with its place in the queue.
type listed struct {
	core.QueuedTicket
	name  string
	place int64
}

func (s *session) Queue(ctx context.Context, key string) ([]core.QueuedTicket, error) {
	return withSession(ctx, s, func(z *zkSession) ([]core.QueuedTicket, error) {
		return z.list(queuePath(z.base, key), func(name string) (listed, error) {
			e, err := parseEntry(name)
			return listed{core.QueuedTicket{Shared: e.shared}, name, int64(e.sequence)}, err
		})
	})
}

func (s *session) PermitQueue(ctx context.Context, key string) ([]core.QueuedTicket, error) {
	return withSession(ctx, s, func(z *zkSession) ([]core.QueuedTicket, error) {
		return z.list(semaphorePath(z.base, key), func(name string) (listed, error) {
			e, err := parsePermitEntry(name)
			return listed{core.QueuedTicket{Held: e.held, Wanted: e.wanted}, name, e.place}, err
		})
	})
}

func (z *zkSession) list(queue string, parse func(name string) (listed, error)) ([]core.QueuedTicket, error) {
	// A server may lag behind the one that took another process's ticket.
	if _, err := z.conn.Sync(queue); err != nil {
		return nil, err
	}
	names, _, err := z.conn.Children(queue)
	if err != nil && !errors.Is(err, zk.ErrNoNode) {
		return nil, err
	}
	entries := make([]listed, len(names))
	for i, name := range names {
		if entries[i], err = parse(name); err != nil {
			return nil, err
		}
	}
	slices.SortFunc(entries, func(a, b listed) int { return cmp.Compare(a.place, b.place) })

	tickets, traced := make([]core.QueuedTicket, len(entries)), make([]string, 0, tracedTickets)
	for i, e := range entries {
		e.Session = strings.Split(e.name, "-")[1]
		e.Own = e.Session == z.name()
		if tickets[i] = e.QueuedTicket; i < tracedTickets {
			traced = append(traced, queue+"/"+e.name)
		}
	}
	data, err := z.readAll(traced)
	for i := range data {
		tickets[i].Trace = parseTrace([]byte(data[i]))
	}
	return tickets, err
}

// name is the session's ID, as in the names of its nodes.
func (z *zkSession) name() string { return fmt.Sprintf("%016x", z.sessionID) }

// SetInstance makes one node for each zkSession, which lasts as long as its tickets can.
func (s *session) SetInstance(ctx context.Context, name string, keep time.Duration) error {
	_, err := withSession(ctx, s, func(z *zkSession) (struct{}, error) {
		if keep == 0 {
			return struct{}{}, z.removeName()
		}
		return struct{}{}, z.storeName(name)
	})
	return err
}

func (z *zkSession) removeName() error {
	z.named.Store(false)
	if err := z.conn.Delete(instancePath(z.base, z.name()), anyVersion); !errors.Is(err, zk.ErrNoNode) {
		return err
	}
	return nil
}

func (z *zkSession) storeName(name string) error {
	if z.named.Load() {
		return nil
	}
	node := instancePath(z.base, z.name())
	_, err := z.conn.Create(node, []byte(name), zk.FlagEphemeral, z.backend.acl)
	if errors.Is(err, zk.ErrNoNode) {
		if err := z.makePath(path.Dir(node)); err != nil {
			return err
		}
		_, err = z.conn.Create(node, []byte(name), zk.FlagEphemeral, z.backend.acl)
	}
	if err != nil && !errors.Is(err, zk.ErrNodeExists) {
		return err
	}
	z.named.Store(true)
	return nil
}

func (s *session) Instances(ctx context.Context, _ string, sessions []string) ([]string, error) {
	nodes := make([]string, len(sessions))
	for i, id := range sessions {
		nodes[i] = instancePath(s.base, escape(id))
	}
	return withSession(ctx, s, func(z *zkSession) ([]string, error) {
		if _, err := z.conn.Sync(z.base); err != nil {
			return nil, err
		}
		return z.readAll(nodes)
	})
}

// readAll returns the data of each node, or "" for one that is gone or may not be read.
func (z *zkSession) readAll(nodes []string) ([]string, error) {
	data, errs := make([]string, len(nodes)), make([]error, maxReads)
	var wg sync.WaitGroup
	for first := range min(maxReads, len(nodes)) {
		wg.Go(func() {
			for i := first; i < len(nodes) && errs[first] == nil; i += maxReads {
				value, _, err := z.conn.Get(nodes[i])
				if data[i] = string(value); !errors.Is(err, zk.ErrNoNode) && !errors.Is(err, zk.ErrNoAuth) {
					errs[first] = err
				}
			}
		})
	}
	wg.Wait()
	return data, cmp.Or(errs...)
}
