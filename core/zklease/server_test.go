package zklease

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/tierlock/tierlock/core/internal/testrig/testserver"
)

const zookeeperJar = "/usr/share/java/zookeeper.jar"

// anyLease are settings under which a server takes every lease of these tests.
var anyLease = []string{"tickTime=100", "maxSessionTimeout=600000"}

type server struct {
	*testserver.Process
	addr string
	data string
}

func startServer(tb testing.TB, settings ...string) *server {
	s := launchServer(tb, 0, settings...)
	s.await(tb)
	s.Command.Ready = s.ready
	return s
}

// launchServer does not wait for the server, which is one of an ensemble if it
// has an id.
func launchServer(tb testing.TB, id int, settings ...string) *server {
	java := testserver.Find(tb, "java")
	if _, err := os.Stat(zookeeperJar); err != nil {
		testserver.Missing(tb, zookeeperJar)
	}
	dir, port := tb.TempDir(), testserver.Port(tb)
	s := &server{addr: testserver.Loopback(port), data: filepath.Join(dir, "data")}
	config := fmt.Sprintf(`dataDir=%s
clientPortAddress=127.0.0.1
clientPort=%d
maxClientCnxns=0
admin.enableServer=false
4lw.commands.whitelist=srvr,wchp
preAllocSize=1024
forceSync=no
%s
`, s.data, port, strings.Join(settings, "\n"))
	must(tb, os.Mkdir(s.data, 0o700))
	must(tb, os.WriteFile(filepath.Join(dir, "zoo.cfg"), []byte(config), 0o600))
	main := "org.apache.zookeeper.server.ZooKeeperServerMain"
	if id != 0 {
		main = "org.apache.zookeeper.server.quorum.QuorumPeerMain"
		must(tb, os.WriteFile(filepath.Join(s.data, "myid"), fmt.Append(nil, id), 0o600))
	}
	s.Process = testserver.Start(tb, testserver.Command{Path: java, Dir: dir, Args: []string{
		"-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData",
		"-Dzookeeper.jmx.log4j.disable=true", "-Dznode.container.checkIntervalMs=500",
		"-cp", zookeeperJar, main, "zoo.cfg",
	}})
	return s
}

func (s *server) await(tb testing.TB) { testserver.Await(tb, "ZooKeeper to serve", s.ready) }

func (s *server) ready(ctx context.Context) error {
	_, err := s.mode(ctx)
	return err
}

// mode returns "standalone", "leader" or "follower".
func (s *server) mode(ctx context.Context) (string, error) {
	answer, err := s.ask(ctx, "srvr")
	_, rest, ok := strings.Cut(answer, "Mode: ")
	if !ok {
		return "", errors.Join(err, fmt.Errorf("not serving: %q", answer))
	}
	mode, _, _ := strings.Cut(rest, "\n")
	return mode, nil
}

// ask sends one of ZooKeeper's four-letter commands.
func (s *server) ask(ctx context.Context, command string) (string, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", s.addr)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	// A server that is starting may accept a connection and never answer.
	if err := conn.SetDeadline(time.Now().Add(2 * time.Second)); err != nil {
		return "", err
	}
	if _, err := io.WriteString(conn, command); err != nil {
		return "", err
	}
	answer, err := io.ReadAll(conn)
	return string(answer), err
}

// client returns a plain connection, such as an operator has.
func (s *server) client(tb testing.TB) *zk.Conn {
	conn, _, err := zk.Connect([]string{s.addr}, time.Minute, zk.WithLogger(slog.NewLogLogger(slog.DiscardHandler, slog.LevelDebug)))
	must(tb, err)
	tb.Cleanup(conn.Close)
	return conn
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}
