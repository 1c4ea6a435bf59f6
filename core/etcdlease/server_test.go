package etcdlease_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/tierlock/tierlock/core/internal/testrig/testserver"
)

// A member is one real etcd server.
type member struct {
	*testserver.Process
	addr   string
	client *clientv3.Client // of this member alone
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
		members[i] = member{addr: addr, client: connect(tb, addr), Process: testserver.Start(tb, testserver.Command{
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
		m.Command.Ready = func(ctx context.Context) error {
			_, err := m.client.Get(ctx, "ready")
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
	return connectAs(tb, "", addrs...)
}

// connectAs logs in as user, whose password is the same.
func connectAs(tb testing.TB, user string, addrs ...string) *clientv3.Client {
	tb.Helper()
	c, err := clientv3.New(clientv3.Config{
		Endpoints: addrs,
		Username:  user,
		Password:  user,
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

// metric adds up the samples of the server's own metrics that contain all parts.
func (m member) metric(tb testing.TB, parts ...string) int {
	tb.Helper()
	resp, err := http.Get("http://" + m.addr + "/metrics")
	if err != nil {
		tb.Fatal(err)
	}
	defer resp.Body.Close()
	sum := 0.0
	for line := range strings.Lines(string(must(io.ReadAll(resp.Body))(tb))) {
		if line[0] != '#' && !slices.ContainsFunc(parts, func(p string) bool { return !strings.Contains(line, p) }) {
			sum += must(strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndex(line, " "):]), 64))(tb)
		}
	}
	return int(sum)
}

// calls counts the requests other than streams that the server has had.
func (m member) calls(tb testing.TB) int {
	return m.metric(tb, "grpc_server_started_total", `"unary"`)
}

// writes counts the requests that went to the server's disk.
func (m member) writes(tb testing.TB) int {
	return int(must(m.client.Status(patiently(tb), m.addr))(tb).RaftIndex)
}

func (m member) awaitWatches(t *testing.T, n int) {
	t.Helper()
	await(t, "watches", n, func() int { return m.metric(t, "mvcc_watcher_total") })
}
