package etcdlease_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/tierlock/tierlock/core/internal/testserver"
)

// A member is one real etcd server.
type member struct {
	*testserver.Process
	addr string
}

// startCluster runs etcd with its default settings, apart from flags.
func startCluster(tb testing.TB, size int, flags ...string) []member {
	tb.Helper()
	path := testserver.Find(tb, "etcd")
	peers, cluster := make([]string, size), make([]string, size)
	for i := range size {
		peers[i] = "http://" + testserver.Addr(tb)
		cluster[i] = fmt.Sprintf("m%d=%s", i, peers[i])
	}
	members := make([]member, size)
	for i := range size {
		addr := testserver.Addr(tb)
		members[i] = member{addr: addr, Process: testserver.Start(tb, testserver.Command{
			Path: path,
			Args: append([]string{
				fmt.Sprintf("--name=m%d", i),
				"--data-dir=" + tb.TempDir(),
				"--listen-client-urls=http://" + addr,
				"--advertise-client-urls=http://" + addr,
				"--listen-peer-urls=" + peers[i],
				"--initial-advertise-peer-urls=" + peers[i],
				"--initial-cluster=" + strings.Join(cluster, ","),
			}, flags...),
		})}
	}
	// No member answers until most of them run.
	for _, m := range members {
		c := connect(tb, m.addr)
		m.Command.Ready = func(ctx context.Context) error {
			_, err := c.Get(ctx, "ready")
			return err
		}
		testserver.Await(tb, "etcd", m.Command.Ready)
	}
	return members
}

func startEtcd(tb testing.TB, flags ...string) member {
	tb.Helper()
	return startCluster(tb, 1, flags...)[0]
}

func connect(tb testing.TB, addrs ...string) *clientv3.Client {
	tb.Helper()
	c, err := clientv3.New(clientv3.Config{
		Endpoints: addrs,
		Logger:    zap.NewNop(),
		DialOptions: []grpc.DialOption{grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.6, MaxDelay: time.Second},
			MinConnectTimeout: 5 * time.Second,
		})},
	})
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { c.Close() })
	return c
}
