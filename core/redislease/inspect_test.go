package redislease

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/internal/testrig/testhealth"
	"github.com/tierlock/tierlock/core/internal/testrig/testredis"
	"github.com/tierlock/tierlock/core/internal/testrig/testserver"
)

// An operator has a Locker beside one called web-1.
type operator struct {
	*core.Locker
	t   *testing.T
	web *core.Locker
}

func newOperator(t *testing.T, b *Backend) operator {
	l, _ := openLocker(t, b, core.WithLease(longLease))
	web, _ := openLocker(t, b, core.WithLease(longLease), core.WithInstance("web-1"))
	return operator{l, t, web}
}

// asksAbout has web-1 use some keys, which reach every master of a cluster, and makes each of an operator's calls.
func (o operator) asksAbout(prefix string) {
	t, ctx := o.t, o.t.Context()
	t.Helper()
	check(t, o.Ping(ctx))
	for i := range 12 {
		key := prefix + strconv.Itoa(i)
		check(t, o.web.Do(ctx, key, func(context.Context) error {
			testserver.Await(t, "the holder's name", func(ctx context.Context) error {
				places, err := o.Queue(ctx, key)
				if err == nil && !slices.Equal(places, []core.Place{{Instance: "web-1", Granted: true}}) {
					return fmt.Errorf("the queue is %+v", places)
				}
				return err
			})
			return nil
		}))
		_, _, err := o.web.Once(ctx, key, nil, returning([]byte("paid")))
		check(t, err)
		for _, want := range []core.RecordState{core.RecordDone, core.RecordAbsent} {
			if r, err := o.Inspect(ctx, key); r.State != want || err != nil {
				t.Fatalf("Inspect gave %+v, %v, want %v", r, err, want)
			}
			check(t, o.Forget(ctx, key))
		}
	}
}

func TestOperationsOnOneServer(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t, testredis.Config{})
	limit := func(patterns string) *redis.Client {
		server.Do(strings.Fields("ACL SETUSER tierlock reset on >PASSWORD +@all allchannels " + patterns)...)
		return asUser(t, server)
	}

	t.Run("prefix", func(t *testing.T) {
		newOperator(t, New(limit("~shop:*"), WithPrefix("shop:"))).asksAbout("k")
		nothingWasDenied(t, server)
		names, err := server.Admin.Keys(t.Context(), "shop:tierlock:v1:{00}:*:instance:????????????????").Result()
		if check(t, err); len(names) != 1 {
			t.Fatalf("the names are %q, want that of the one Locker which had tickets", names)
		}
		if value := server.Admin.Get(t.Context(), names[0]).Val(); !strings.HasPrefix(value, "1|") || !strings.HasSuffix(value, "|web-1") {
			t.Errorf("the name is stored as %q", value)
		}
	})

	t.Run("no permission for names", func(t *testing.T) {
		o := newOperator(t, New(limit("~tierlock:*:lock:* ~tierlock:*:epoch")))
		check(t, o.web.Do(t.Context(), "k", func(ctx context.Context) error {
			places, err := o.Queue(ctx, "k")
			if len(places) != 1 || !places[0].Granted || len(places[0].Instance) != 16 {
				t.Errorf("the queue is %+v, want the holder's session ID", places)
			}
			return err
		}))
		for _, l := range []*core.Locker{o.Locker, o.web} {
			if health := l.Snapshot().Backend; !health.Available || health.LastError != "" {
				t.Errorf("the health is %+v", health)
			}
		}
	})

	t.Run("foreign data", func(t *testing.T) {
		p, ctx := newPeer(t, server.Client()), t.Context()
		server.Do("SET", p.lockKey("k"), "2|later")
		if _, err := p.Queue(ctx, "k"); !errors.Is(err, errors.ErrUnsupported) {
			t.Errorf("Queue gave %v", err)
		}
		server.Do("SET", p.onceKey("k"), "2|later")
		res, err := p.Peek(ctx, "k")
		if !res.Found || len(res.Data) != 0 || err != nil {
			t.Errorf("Peek gave %+v, %v", res, err)
		}
		if swapped, err := p.SwapIdle(ctx, core.SwapRequest{Key: "k", New: []byte("free"), Keep: time.Hour}); swapped || err != nil {
			t.Errorf("SwapIdle gave %t, %v", swapped, err)
		}
	})

	t.Run("looking writes nothing", func(t *testing.T) {
		p, ctx := newPeer(t, server.Client()), t.Context()
		p.hold("seen")
		p.mustSwap("seen", "", "claim")
		before := server.Stat("rdb_changes_since_last_save")
		_, queueErr := p.Queue(ctx, "seen")
		_, namesErr := p.Instances(ctx, "seen", []string{p.id})
		_, peekErr := p.Peek(ctx, "seen")
		check(t, errors.Join(queueErr, namesErr, peekErr))
		if after := server.Stat("rdb_changes_since_last_save"); after != before || before == 0 {
			t.Errorf("Redis had made %d changes, and now %d", before, after)
		}
	})

	t.Run("frozen", func(t *testing.T) { _ = testhealth.Check(t, New(server.Client()), server.Pause, server.Resume) })
	t.Run("stopped", func(t *testing.T) { _ = testhealth.Check(t, New(server.Client()), server.Stop, server.Start) })
}

func TestOperationsWithSentinel(t *testing.T) {
	t.Parallel()
	group := testredis.StartSentinel(t, testredis.Config{})
	_ = testhealth.Check(t, New(group.Client()), group.Master.Kill, group.Failover)
	newOperator(t, New(group.Client())).asksAbout("k")
}

func TestOperationsInACluster(t *testing.T) {
	t.Parallel()
	cluster := testredis.StartCluster(t, testredis.Config{})
	for _, prefix := range []string{"", "{shop}:"} {
		newOperator(t, New(cluster.Client(), WithPrefix(prefix))).asksAbout("k")
	}
	master := cluster.Masters[1]
	err := testhealth.Check(t, New(cluster.Client()), master.Kill, master.Start)
	if !strings.Contains(fmt.Sprint(err), "shard "+master.Addr) {
		t.Errorf("Ping gave %v, which does not name the master %s", err, master.Addr)
	}
}
