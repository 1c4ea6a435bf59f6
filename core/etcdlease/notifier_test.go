package etcdlease_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/internal/testrig/faultproxy"
)

func TestReleaseWakesOnlyTheNext(t *testing.T) {
	t.Parallel()
	m := startEtcd(t)
	s := open(t, m.client, longLease)
	s.holds(ticket(1))
	for range 3 { // asking again adds no watch
		for id := range uint64(5) {
			s.waits(ticket(id + 2))
		}
	}
	m.awaitWatches(t, 5)
	for id := uint64(1); id <= 5; id++ {
		s.release(ticket(id))
		s.isNotified(ticket(id + 1))
		s.holds(ticket(id + 1))
	}
	m.awaitWatches(t, 0)
	s.Close()
	if len(s.notices) > 0 {
		t.Errorf("a release also woke %+v", <-s.notices)
	}
}

func TestWatchMovesOnWhenThePredecessorQuits(t *testing.T) {
	t.Parallel()
	s := open(t, startEtcd(t).client, longLease)
	s.holds(ticket(1))
	s.waits(ticket(2))
	s.waits(ticket(3))
	s.release(ticket(2))
	s.isNotified(ticket(3))
	s.waits(ticket(3))
	s.release(ticket(1))
	s.isNotified(ticket(3))
	s.holds(ticket(3))
}

// A lock must not be granted on a lease that ran out during the wait.
func TestOwnershipIsCheckedAfterWaiting(t *testing.T) {
	t.Parallel()
	c := startEtcd(t).client
	others, waiter := open(t, c, longLease), open(t, c, longLease)
	others.holds(ticket(1))
	waiter.waits(ticket(1))
	must(c.Revoke(patiently(t), clientv3.LeaseID(stored(t, c)[1].Lease)))(t)
	others.release(ticket(1))
	others.holds(ticket(2))

	waiter.isNotified(ticket(1))
	waiter.waits(ticket(1))
	others.release(ticket(2))
	waiter.isNotified(ticket(1))
	waiter.holds(ticket(1))
}

// A pacedWatcher lets a test say when watches start, and know that they have.
type pacedWatcher struct {
	clientv3.Watcher
	start, started chan struct{}
}

func pace(c *clientv3.Client) pacedWatcher {
	w := pacedWatcher{c.Watcher, make(chan struct{}), make(chan struct{}, 10)}
	c.Watcher = w
	return w
}

func (w pacedWatcher) Watch(ctx context.Context, key string, opts ...clientv3.OpOption) clientv3.WatchChan {
	select {
	case <-w.start:
	case <-ctx.Done():
	}
	defer func() { w.started <- struct{}{} }()
	return w.Watcher.Watch(ctx, key, opts...)
}

func TestReleaseBeforeTheWatchStarts(t *testing.T) {
	t.Parallel()
	m := startEtcd(t)
	late := connect(t, m.addr)
	watcher := pace(late)
	holder, waiter := open(t, m.client, longLease), open(t, late, longLease)
	holder.holds(ticket(1))
	waiter.waits(ticket(1))
	holder.release(ticket(1))
	compact(t, m.client)
	close(watcher.start)
	waiter.isNotified(ticket(1))
	waiter.holds(ticket(1))
}

func TestWatchSurvivesCompaction(t *testing.T) {
	t.Parallel()
	m := startEtcd(t)
	proxy := faultproxy.Start(t, m.addr)
	remote := connect(t, proxy.Addr())
	watcher := pace(remote)
	close(watcher.start)
	holder, waiter := open(t, m.client, longLease), open(t, remote, longLease)
	holder.holds(ticket(1))
	waiter.waits(ticket(1))
	// A watch that is cut off resumes from history, which is then gone.
	cutOff := func(meanwhile func()) {
		<-watcher.started
		proxy.Refuse()
		m.awaitWatches(t, 0)
		meanwhile()
		compact(t, m.client)
		proxy.Heal()
		waiter.isNotified(ticket(1))
	}
	cutOff(func() {})
	waiter.waits(ticket(1))
	cutOff(func() { holder.release(ticket(1)) })
	waiter.holds(ticket(1))
}

// compact discards all of etcd's history so far.
func compact(t *testing.T, c *clientv3.Client) {
	t.Helper()
	var revision int64
	for i := range 3 {
		revision = must(c.Put(patiently(t), "filler", fmt.Sprint(i)))(t).Header.Revision
	}
	must(c.Compact(patiently(t), revision, clientv3.WithCompactPhysical()))(t)
}

func TestWaiterLearnsTheHoldersTrace(t *testing.T) {
	t.Parallel()
	s := open(t, startEtcd(t).client, longLease)
	must(s.Acquire(patiently(t), core.AcquireRequest{Ticket: ticket(1), Trace: "abc123"}))(t)
	s.waits(ticket(2))
	if got := s.ask(ticket(3)).Trace; got != "abc123" {
		t.Errorf("got trace %q, want the holder's", got)
	}
}

func TestCloseWhileEtcdIsSilent(t *testing.T) {
	t.Parallel()
	m := startEtcd(t)
	proxy := faultproxy.Start(t, m.addr)
	s := open(t, connect(t, proxy.Addr()), longLease)
	s.holds(ticket(1))
	s.waits(ticket(2))
	m.awaitWatches(t, 1)

	proxy.BlackHole()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err := s.Acquire(ctx, core.AcquireRequest{Ticket: ticket(3)})
	wantError(t, err, context.DeadlineExceeded)
	wantError(t, s.Close(), nil) // it waits for the watch and the abandoned request

	proxy.Heal()
	m.awaitWatches(t, 0)
	if n := len(stored(t, m.client)); n != 2 {
		t.Errorf("%d tickets are left after Close, want both", n)
	}
}
