package etcdlease_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/etcdlease"
)

func wantAdvice(t *testing.T, err, mark error, advice string) {
	t.Helper()
	if wantError(t, err, mark); !strings.Contains(err.Error(), advice) {
		t.Errorf("got error %v, want one that says %q", err, advice)
	}
}

func TestReleaseWorksWhenEtcdIsFull(t *testing.T) {
	t.Parallel()
	c := startEtcd(t, "--quota-backend-bytes=1000000").client
	s := open(t, c, longLease)
	s.holds(ticket(1))
	_, err := c.Put(patiently(t), "filler", strings.Repeat("x", 1000000))
	wantError(t, err, rpctypes.ErrNoSpace)

	_, err = open(t, c, longLease).Acquire(patiently(t), core.AcquireRequest{Ticket: ticket(1)})
	wantError(t, err, rpctypes.ErrNoSpace)
	wantAdvice(t, err, core.ErrDeclined, "disarm the alarm")
	s.release(ticket(1))
}

const readWrite = clientv3.PermissionType(clientv3.PermReadWrite)

// startWithUsers returns etcd, and root's client of it. The user "shop" has the default prefix.
func startWithUsers(t *testing.T, flags ...string) (member, *clientv3.Client) {
	m, ctx := startEtcd(t, append(flags, "--bcrypt-cost=4")...), patiently(t)
	for _, user := range []string{"root", "shop"} {
		must(m.client.UserAdd(ctx, user, user))(t)
		must(m.client.RoleAdd(ctx, user))(t)
		must(m.client.UserGrantRole(ctx, user, user))(t)
	}
	must(m.client.RoleGrantPermission(ctx, "shop", "tierlock/", "tierlock0", readWrite))(t)
	must(m.client.AuthEnable(ctx))(t)
	return m, connectAs(t, "root", m.addr)
}

func TestAccessToThePrefixIsEnough(t *testing.T) {
	t.Parallel()
	m, _ := startWithUsers(t)
	ctx, shop := patiently(t), connectAs(t, "shop", m.addr)
	s := open(t, shop, longLease)
	must(s.Session.(core.StampSession).Stamp(ctx, key))(t)
	held := s.holds(ticket(1))
	s.waits(ticket(2))
	if ahead := s.ask(ticket(3)).Ahead; ahead != 2 {
		t.Errorf("%d tickets are ahead of the third", ahead)
	}
	wantError(t, s.Renew(ctx, []core.RenewRequest{held})[0], nil)
	s.release(ticket(1))
	s.isNotified(ticket(2))
	s.holds(ticket(2))

	for advice, backend := range map[string]core.Backend{
		`write the prefix "other/v1/shop/"`: etcdlease.New(shop, etcdlease.WithPrefix("other/")),
		"check Username and Password":       etcdlease.New(m.client),
	} {
		l := must(core.New("shop", backend, core.WithLease(longLease), core.WithStoreTimeout(longLease)))(t)
		err := l.Do(ctx, key, func(context.Context) error { return errors.New("ran") }, core.LocalOnOutage())
		wantAdvice(t, err, errors.ErrUnsupported, advice)
		wantError(t, l.Close(ctx), nil)
	}
}

// A write costs a recent etcd a check of the user's permission for each key on its lease.
func TestThousandsOfKeysAsAUser(t *testing.T) {
	t.Parallel()
	m, root := startWithUsers(t)
	s, ctx := open(t, connectAs(t, "shop", m.addr), longLease), patiently(t)
	held := make([]core.RenewRequest, 3000)
	var wg sync.WaitGroup
	turns := make(chan struct{}, 50)
	for i := range held {
		turns <- struct{}{}
		wg.Go(func() {
			defer func() { <-turns }()
			ticket := core.Ticket{Key: fmt.Sprint(i), ID: uint64(i + 1)}
			res, err := s.Acquire(ctx, core.AcquireRequest{Ticket: ticket})
			if held[i] = (core.RenewRequest{Ticket: ticket, Epoch: res.Epoch}); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	wantError(t, errors.Join(s.Renew(ctx, held)...), nil)
	keys := map[int64]int{}
	for _, kv := range stored(t, root) {
		if keys[kv.Lease]++; keys[kv.Lease] > 100 {
			t.Fatal("a lease has over 100 keys")
		}
	}
}

func TestOneKeySpoilsNoBatch(t *testing.T) {
	t.Parallel()
	m, root := startWithUsers(t, "--max-txn-ops=16") // fewer than a batch has
	s, ctx := open(t, connectAs(t, "shop", m.addr), longLease), patiently(t)
	var held []core.RenewRequest
	for i := range uint64(40) {
		held = append(held, s.holds(core.Ticket{Key: fmt.Sprintf("%02d", i), ID: i + 1}))
	}
	wantError(t, errors.Join(s.Renew(ctx, held)...), nil)

	// These are semaphores, since etcd 3.4 checks no permission within a renewal's nested transaction.
	permits := s.Session.(core.PermitSession)
	var reqs []core.PermitRequest
	for i, key := range []string{"a", "b", "z"} {
		reqs = append(reqs, core.PermitRequest{Ticket: core.Ticket{Key: key, ID: uint64(100 + i)}, Version: 1, Wanted: 1, Limit: 1})
	}
	wantError(t, permits.SetPermits(ctx, reqs[1:2])[0].Err, nil)
	all := stored(t, root)
	semaphores, _, _ := strings.Cut(string(all[len(all)-1].Key), "/b/")
	must(root.RoleRevokePermission(ctx, "shop", "tierlock/", "tierlock0"))(t)
	must(root.RoleGrantPermission(ctx, "shop", "tierlock/", semaphores+"/c", readWrite))(t)
	results := permits.SetPermits(ctx, reqs)
	wantError(t, errors.Join(results[0].Err, results[1].Err), nil)
	wantAdvice(t, results[2].Err, errors.ErrUnsupported, "needs to read and write")
}
