package etcdlease_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/etcdlease"
	"github.com/tierlock/tierlock/core/internal/testrig/faultproxy"
)

func TestOpenRefuses(t *testing.T) {
	t.Parallel()
	c := clientv3.NewCtxClient(t.Context())
	for _, lease := range []time.Duration{time.Second, 1999 * time.Millisecond, 1<<63 - 1} {
		_, err := etcdlease.New(c).Open(core.Settings{Lease: lease})
		if err == nil || !strings.Contains(err.Error(), lease.String()) || !strings.Contains(err.Error(), "between 2s and") {
			t.Errorf("a lease of %v: got error %v, want one that names it and the limit", lease, err)
		}
	}
	if _, err := etcdlease.New(nil).Open(core.Settings{Lease: longLease}); err == nil {
		t.Error("a nil client is accepted")
	}
}

func TestLeaseThatEtcdLengthensIsLogged(t *testing.T) {
	t.Parallel()
	// etcd grants no lease shorter than one and a half election timeouts.
	c := startEtcd(t, "--election-timeout=2500").client
	var log bytes.Buffer
	s := open(t, c, shortLease, func(s *core.Settings) { s.Logger = slog.New(slog.NewTextHandler(&log, nil)) })
	s.holds(ticket(1))
	if !strings.Contains(log.String(), "asked=3s granted=4s") {
		t.Errorf("got log %q, want a warning with both leases", &log)
	}
}

func TestRoundTrips(t *testing.T) {
	t.Parallel()
	m := startEtcd(t)
	s := open(t, m.client, longLease)
	await(t, "etcd's own last write", 1, func() int { return m.metric(t, "etcd_cluster_version") })
	costs := func(what string, calls, writes int, do func()) {
		t.Helper()
		writesBefore := m.writes(t)
		callsBefore := m.calls(t)
		do()
		if gotCalls, gotWrites := m.calls(t)-callsBefore, m.writes(t)-writesBefore; gotCalls != calls || gotWrites != writes {
			t.Errorf("%s: %d calls and %d writes, want %d and %d", what, gotCalls, gotWrites, calls, writes)
		}
	}
	costs("the first acquire", 2, 2, func() { s.holds(ticket(1)) })
	costs("a yield", 1, 1, func() {
		must(s.Session.(core.YieldSession).Yield(patiently(t), core.YieldRequest{
			Release: core.ReleaseRequest{Ticket: ticket(1)},
			Acquire: core.AcquireRequest{Ticket: ticket(2), Queue: true},
		}))(t)
	})
	costs("joining the queue", 1, 1, func() { s.waits(ticket(3)); m.awaitWatches(t, 1) })
	costs("a change of holder", 2, 1, func() { s.release(ticket(2)); s.isNotified(ticket(3)); s.holds(ticket(3)) })

	// The longest keys there are, to show that a batch fits in a request.
	var held []core.RenewRequest
	for i := range uint64(450) {
		k := fmt.Sprintf("%04d%s", i, strings.Repeat("\xff", core.MaxKeyLen-4))
		held = append(held, s.holds(core.Ticket{Key: k, ID: i + 4}))
	}
	costs("renewing 450 keys, on a lease for each batch", 10, 10, func() {
		for _, err := range s.Renew(patiently(t), held) {
			wantError(t, err, nil)
		}
	})
}

func TestOperatorBreaksALock(t *testing.T) {
	t.Parallel()
	c := startEtcd(t).client
	s := open(t, c, longLease)
	deleted := s.holds(ticket(1))
	must(c.Delete(patiently(t), string(stored(t, c)[0].Key)))(t)
	revoked := s.holds(ticket(2))
	must(c.Revoke(patiently(t), clientv3.LeaseID(stored(t, c)[0].Lease)))(t)

	for _, err := range s.Renew(patiently(t), []core.RenewRequest{deleted, revoked, {Ticket: ticket(9)}}) {
		wantError(t, err, core.ErrLost)
	}
	wantError(t, s.Release(patiently(t), core.ReleaseRequest{Ticket: ticket(2)}), core.ErrLost)
	s.holds(ticket(3)) // on a lease in place of the revoked one
}

// recorder keeps the latest transaction, to deliver it late as a network might.
type recorder struct {
	clientv3.KV
	last []clientv3.Op
}

type recordedTxn struct {
	clientv3.Txn
	r *recorder
}

func (r *recorder) Txn(ctx context.Context) clientv3.Txn { return recordedTxn{r.KV.Txn(ctx), r} }

func (txn recordedTxn) Then(ops ...clientv3.Op) clientv3.Txn {
	txn.r.last = ops
	return txn.Txn.Then(ops...)
}

func TestLateRequests(t *testing.T) {
	t.Parallel()
	m := startEtcd(t)
	c := connect(t, m.addr)
	sent := &recorder{KV: c.KV}
	c.KV = sent
	const lease = 4 * time.Second
	s := open(t, c, lease)
	leaseOfFirst := func() int64 { return stored(t, m.client)[0].Lease }

	live := core.Ticket{Key: "live", ID: 1}
	s.holds(live)
	first, lateAsk := leaseOfFirst(), sent.last
	s.holds(ticket(2))
	lateAcquire := sent.last
	s.release(ticket(2))
	await(t, "a newer lease", true, func() bool { s.holds(live); return leaseOfFirst() != first })

	// On a slow machine the first lease is gone by now, and etcd refuses these.
	for _, ops := range [][]clientv3.Op{lateAsk, lateAcquire} {
		if len(ops) == 0 {
			t.Fatal("no transaction was recorded")
		}
		if _, err := m.client.Txn(patiently(t)).Then(ops...).Commit(); err != nil {
			wantError(t, err, rpctypes.ErrLeaseNotFound)
		}
	}
	if leaseOfFirst() == first {
		t.Fatal("a late request moved a ticket back to an older lease")
	}
	await(t, "the ticket that arrived after its release to expire", 1, func() int {
		s.holds(live)
		return len(stored(t, m.client))
	})
}

func TestLostReply(t *testing.T) {
	t.Parallel()
	m := startEtcd(t)
	proxy := faultproxy.Start(t, m.addr)
	s := open(t, connect(t, proxy.Addr()), longLease)
	s.holds(core.Ticket{Key: "warm-up", ID: 1})

	proxy.HoldReplies()
	failed := make(chan error)
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		_, err := s.Acquire(ctx, core.AcquireRequest{Ticket: ticket(2)})
		failed <- err
	}()
	await(t, "the ticket", 2, func() int { return len(stored(t, m.client)) })
	cancel()
	wantError(t, <-failed, context.Canceled)
	proxy.Heal()
	s.isNotified(ticket(2)) // so a Locker that has released it meanwhile does so again

	res := must(s.Acquire(patiently(t), core.AcquireRequest{Ticket: ticket(2)}))(t)
	if kvs := stored(t, m.client); !res.Granted || len(kvs) != 2 || res.Epoch != 2*kvs[1].CreateRevision {
		t.Errorf("the second try got %+v, with %d tickets in etcd; want the first try's grant", res, len(kvs))
	}
}
