package etcdlease_test

import (
	"fmt"
	"log/slog"
	"slices"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/etcdlease"
)

// Releases that run side by side exclude each other only while this holds.
func TestLayoutGolden(t *testing.T) {
	t.Parallel()
	c, ctx := startEtcd(t).client, patiently(t)
	settings := core.Settings{
		Namespace: "shop/eu", ID: "00c0ffee00c0ffee", Lease: longLease,
		Notify: func(core.Notice) {}, Logger: slog.Default(),
	}
	s := must(etcdlease.New(c).Open(settings))(t)
	defer s.Close()
	prefixed := must(etcdlease.New(c, etcdlease.WithPrefix("/apps/")).Open(settings))(t)
	defer prefixed.Close()

	writer := must(s.Acquire(ctx, core.AcquireRequest{Ticket: ticket(255), Trace: "abc123"}))(t)
	odd := core.Ticket{Key: "/a b%\x00\xff?é$&+=@~,;", ID: 1}
	reader := must(s.(core.SharedSession).AcquireShared(ctx, core.AcquireRequest{Ticket: odd}))(t)
	stamp := must(s.(core.StampSession).Stamp(ctx, "a/b"))(t)
	must(prefixed.Acquire(ctx, core.AcquireRequest{Ticket: ticket(1)}))(t)

	var got []string
	for _, kv := range stored(t, c) {
		got = append(got, fmt.Sprintf("%d %s = %s", kv.CreateRevision, kv.Key, kv.Value))
	}
	want := []string{
		"2 tierlock/v1/shop%2Feu/lock/stock:42/x/00c0ffee00c0ffee-ff = 0000000000000001abc123",
		"3 tierlock/v1/shop%2Feu/lock/%2Fa%20b%25%00%FF%3F%C3%A9$&+=@~%2C%3B/s/00c0ffee00c0ffee-1 = 0000000000000001",
		"4 tierlock/v1/shop%2Feu/stamp/a%2Fb = ",
		"5 /apps/v1/shop%2Feu/lock/stock:42/x/00c0ffee00c0ffee-1 = 0000000000000001",
	}
	if !slices.Equal(got, want) {
		t.Errorf("etcd holds\n%q, want\n%q", got, want)
	}
	if writer.Epoch != 4 || reader.Epoch != 7 || stamp != 4 {
		t.Errorf("got epochs %d and %d and stamp %d, want 4, 7 and 4", writer.Epoch, reader.Epoch, stamp)
	}

	// A ticket of a kind that a later release might add is waited for.
	must(c.Put(ctx, "tierlock/v1/shop%2Feu/lock/new/z/later", "?"))(t)
	if must(s.Acquire(ctx, core.AcquireRequest{Ticket: core.Ticket{Key: "new", ID: 2}, Queue: true}))(t).Granted {
		t.Error("a writer overtook a ticket that it did not understand")
	}
}

func TestNothingIsLeft(t *testing.T) {
	t.Parallel()
	m := startEtcd(t)
	s := open(t, m.client, shortLease)
	for i := range uint64(20) {
		held := core.Ticket{Key: fmt.Sprint(i), ID: i + 1}
		s.holds(held)
		_ = s.Release(patiently(t), core.ReleaseRequest{Ticket: held}) // on a slow machine it may have expired
	}
	if kvs := stored(t, m.client); len(kvs) != 0 {
		t.Fatalf("released keys left %q behind", kvs[0].Key)
	}

	s.holds(ticket(21))
	s.ask(ticket(22))
	must(s.Session.(core.StampSession).Stamp(patiently(t), "read"))(t)
	await(t, "keys to expire", 0, func() int { return len(stored(t, m.client)) })
	await(t, "leases to expire", 0, func() int { return len(must(m.client.Leases(patiently(t)))(t).Leases) })
	m.awaitWatches(t, 0)
}

func TestEtcdLeaseIsLongerByATenth(t *testing.T) {
	t.Parallel()
	c := startEtcd(t).client
	for lease, want := range map[time.Duration]int64{
		2 * time.Second: 3, 2999 * time.Millisecond: 4, 10 * time.Second: 11, time.Minute: 66,
	} {
		s := open(t, c, lease)
		s.holds(ticket(1))
		id := clientv3.LeaseID(stored(t, c)[0].Lease)
		if got := must(c.TimeToLive(patiently(t), id))(t).GrantedTTL; got != want {
			t.Errorf("a lease of %v is one of %d s in etcd, want %d s", lease, got, want)
		}
		s.release(ticket(1))
	}
}
