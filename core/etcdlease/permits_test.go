package etcdlease_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/internal/testrig/faultproxy"
)

// permits returns the request of a ticket under a limit of 3, before its first version.
func permits(id uint64) *core.PermitRequest {
	return &core.PermitRequest{Ticket: ticket(id), Turn: 1, Limit: 3}
}

func (s *session) setPermits(ctx context.Context, reqs ...core.PermitRequest) []core.PermitResult {
	return s.Session.(core.PermitSession).SetPermits(ctx, reqs)
}

// set sends req's next version.
func (s *session) set(req *core.PermitRequest, held, wanted int) core.PermitResult {
	s.t.Helper()
	req.Version, req.Held, req.Wanted = req.Version+1, held, wanted
	res := s.setPermits(patiently(s.t), *req)[0]
	wantError(s.t, res.Err, nil)
	return res
}

// gainsRoom waits for a notice for req's ticket. One for another ticket is a failure.
func (s *session) gainsRoom(req *core.PermitRequest) {
	s.t.Helper()
	select {
	case n := <-s.notices:
		if n != (core.Notice{Ticket: req.Ticket, Permits: true}) {
			s.t.Fatalf("got notice %+v, want one for the permits of ticket %d", n, req.Ticket.ID)
		}
	case <-patiently(s.t).Done():
		s.t.Fatalf("no notice for ticket %d", req.Ticket.ID)
	}
}

// Releases that run side by side keep a limit only while this holds.
func TestSemaphoreGolden(t *testing.T) {
	t.Parallel()
	c := startEtcd(t).client
	s := open(t, c, longLease, func(s *core.Settings) { s.Namespace, s.ID = "shop/eu", "00c0ffee00c0ffee" })
	const queue = "tierlock/v1/shop%2Feu/permits/stock:42/"
	const other = "000000000000000100000000000000aa,4,10,20,bb"
	req := &core.PermitRequest{Ticket: ticket(255), Version: 9, Turn: 15, Limit: 20, Trace: "abc123"}
	s.set(req, 0, 12)
	must(c.Put(patiently(t), queue+"ffffffffffffffff-1/0000000000000001", other))(t)
	if got := s.set(req, 2, 1); got.Ahead != 4 || got.Trace != "bb" {
		t.Errorf("before its move, the ticket got %+v", got)
	}
	req.Turn++
	if got := s.set(req, 2, 7); got.Ahead != 14 {
		t.Errorf("after its move, the ticket got %+v", got)
	}

	var got []string
	for _, kv := range stored(t, c) {
		got = append(got, fmt.Sprintf("%s = %s", kv.Key, kv.Value))
	}
	want := []string{
		queue + "ffffffffffffffff-1/0000000000000001 = " + other,
		queue + "00c0ffee00c0ffee-ff/0000000000000010 = 000000000000000c0000000000000001,2,7,20,abc123",
	}
	if !slices.Equal(got, want) {
		t.Errorf("etcd holds\n%q, want\n%q", got, want)
	}

	must(c.Put(patiently(t), queue+"later", "?"))(t)
	wantError(t, s.setPermits(patiently(t), *req)[0].Err, errors.ErrUnsupported)
}

func TestOnlyTicketsThatGainRoomAreWoken(t *testing.T) {
	t.Parallel()
	m := startEtcd(t)
	s := open(t, m.client, longLease)
	holder, next, far := permits(1), permits(2), permits(3)
	s.set(holder, 0, 3)
	m.awaitWatches(t, 0)
	s.set(next, 0, 5)
	s.set(far, 0, 1)
	m.awaitWatches(t, 2)

	await(t, "etcd's own last write", 1, func() int { return m.metric(t, "etcd_cluster_version") })
	writes := m.writes(t)
	if res := s.set(next, 0, 5); res.Ahead != 3 || !res.Notifies || m.writes(t) != writes {
		t.Errorf("asking again gave %+v, and made %d writes", res, m.writes(t)-writes)
	}
	holder.Turn++
	s.set(holder, 3, 1) // is never missing, so it makes no room
	s.set(holder, 2, 0)
	s.gainsRoom(next)
	s.set(next, 0, 0)
	s.gainsRoom(far)
	s.set(far, 0, 1)
	m.awaitWatches(t, 0)
	s.set(far, 0, 0)
	s.set(holder, 0, 0)
	s.Close()
	if len(s.notices) > 0 {
		t.Errorf("there was also the notice %+v", <-s.notices)
	}
	if kvs := stored(t, m.client); len(kvs) != 0 {
		t.Errorf("%q is left", kvs[0].Key)
	}
}

func TestPermitWatchEndsWithItsTicket(t *testing.T) {
	t.Parallel()
	m := startEtcd(t)
	late := connect(t, m.addr)
	watcher := pace(late)
	others, s := open(t, m.client, longLease), open(t, late, longLease)
	holder, waiter := permits(1), permits(1)
	others.set(holder, 0, 3)
	s.set(waiter, 0, 3)
	others.set(holder, 2, 0) // before the watch starts
	close(watcher.start)
	s.gainsRoom(waiter)

	m.awaitWatches(t, 1)
	must(m.client.Revoke(patiently(t), clientv3.LeaseID(stored(t, m.client)[1].Lease)))(t)
	m.awaitWatches(t, 0)
	waiter.Held, waiter.Wanted = 1, 0
	wantError(t, s.setPermits(patiently(t), *waiter)[0].Err, core.ErrLost)
}

func TestLatePermitsAreAnnounced(t *testing.T) {
	t.Parallel()
	m := startEtcd(t)
	proxy := faultproxy.Start(t, m.addr)
	s := open(t, connect(t, proxy.Addr()), longLease)
	s.set(permits(1), 0, 1)

	proxy.HoldReplies()
	req, failed := permits(2), make(chan error)
	req.Wanted = 1
	ctx, cancel := context.WithCancel(t.Context())
	go func() { failed <- s.setPermits(ctx, *req)[0].Err }()
	await(t, "the ticket", 2, func() int { return len(stored(t, m.client)) })
	cancel()
	wantError(t, <-failed, context.Canceled)
	proxy.Heal()
	s.gainsRoom(req)
}

func TestPermitsOfTheLongestKeysUnderThePrefix(t *testing.T) {
	t.Parallel()
	m, ctx := startEtcd(t, "--bcrypt-cost=4"), patiently(t)
	for _, user := range []string{"root", "shop"} {
		must(m.client.UserAdd(ctx, user, user))(t)
		must(m.client.RoleAdd(ctx, user))(t)
		must(m.client.UserGrantRole(ctx, user, user))(t)
	}
	must(m.client.RoleGrantPermission(ctx, "shop", "tierlock/", "tierlock0", clientv3.PermissionType(clientv3.PermReadWrite)))(t)
	must(m.client.AuthEnable(ctx))(t)
	s := open(t, connectAs(t, "shop", m.addr), longLease, func(s *core.Settings) { s.Namespace = strings.Repeat("\xff", 128) })

	reqs := make([]core.PermitRequest, 70)
	for i := range reqs {
		reqs[i] = *permits(uint64(i + 1))
		reqs[i].Ticket.Key, reqs[i].Wanted = fmt.Sprintf("%02d%s", i, strings.Repeat("\xff", core.MaxKeyLen-2)), 1
	}
	for _, res := range s.setPermits(ctx, reqs...) {
		wantError(t, res.Err, nil)
	}
	waiter := permits(100)
	waiter.Ticket.Key = reqs[0].Ticket.Key
	s.set(waiter, 0, 3)
	s.set(&reqs[0], 0, 0)
	s.gainsRoom(waiter)
}
