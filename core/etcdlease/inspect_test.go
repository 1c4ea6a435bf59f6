package etcdlease_test

import (
	"context"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/etcdlease"
	"github.com/tierlock/tierlock/core/internal/testrig/testhealth"
)

func TestHealth(t *testing.T) {
	t.Parallel()
	m := startEtcd(t)
	_ = testhealth.Check(t, etcdlease.New(connect(t, m.addr)), m.Kill, m.Start)
}

func TestANameIsWrittenOnce(t *testing.T) {
	t.Parallel()
	m, ctx := startEtcd(t), patiently(t)
	s := open(t, m.client, longLease, func(s *core.Settings) { s.Namespace, s.ID = "shop/eu", "00c0ffee00c0ffee" })
	store := func() clientv3.LeaseID {
		t.Helper()
		wantError(t, s.Session.(core.InstanceSession).SetInstance(ctx, "web-1", time.Hour), nil)
		kvs := stored(t, m.client)
		if len(kvs) != 1 || string(kvs[0].Key) != "tierlock/v1/shop%2Feu/instance/00c0ffee00c0ffee" || string(kvs[0].Value) != "web-1" {
			t.Fatalf("etcd holds %v", kvs)
		}
		return clientv3.LeaseID(kvs[0].Lease)
	}
	lease, writes := store(), m.writes(t)
	if store(); m.writes(t) != writes {
		t.Errorf("prolonging a name took %d writes", m.writes(t)-writes)
	}
	must(m.client.Revoke(ctx, lease))(t)
	store()
}

func TestWithNoPermissionForNames(t *testing.T) {
	t.Parallel()
	m, root := startWithUsers(t)
	ctx := patiently(t)
	must(root.RoleRevokePermission(ctx, "shop", "tierlock/", "tierlock0"))(t)
	must(root.RoleGrantPermission(ctx, "shop", "tierlock/v1/shop/lock/", "tierlock/v1/shop/t", readWrite))(t)
	l := must(core.New("shop", etcdlease.New(connectAs(t, "shop", m.addr)), core.WithLease(longLease), core.WithStoreTimeout(longLease)))(t)
	wantError(t, l.Do(ctx, key, func(ctx context.Context) error {
		places, err := l.Queue(ctx, key)
		if len(places) != 1 || !places[0].Granted || len(places[0].Instance) != 16 || places[0].Instance == l.Snapshot().Instance {
			t.Errorf("the queue is %+v, want the holder's session ID", places)
		}
		return err
	}), nil)
	if health := l.Snapshot().Backend; !health.Available || health.LastError != "" {
		t.Errorf("the health is %+v", health)
	}
	wantError(t, l.Close(ctx), nil)
}
