// Package stores runs throwaway etcd, ZooKeeper, PostgreSQL and MySQL servers
// on loopback, and connects to them. Each keeps its default durability.
package stores

import (
	"bytes"
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"net"
	"strings"
	"time"

	_ "github.com/go-sql-driver/mysql" // the "mysql" driver
	"github.com/go-zookeeper/zk"
	_ "github.com/jackc/pgx/v5/stdlib" // the "pgx" driver
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/tierlock/tierlock/examples/internal/child"
	"github.com/tierlock/tierlock/examples/internal/port"
	"github.com/tierlock/tierlock/examples/internal/redisserver"
)

// A Kind is a kind of store.
type Kind string

// The kinds. MySQL is served by MariaDB.
const (
	Redis      Kind = "redis"
	Etcd       Kind = "etcd"
	ZooKeeper  Kind = "zookeeper"
	PostgreSQL Kind = "postgres"
	MySQL      Kind = "mysql"
)

// A Store is what another process needs in order to reach a server.
type Store struct {
	Kind Kind
	Addr string
}

// A Server ends with this process, and its files go with it.
type Server struct {
	Store
	// Version names the product too.
	Version string
	// Close ends the server and waits for that.
	Close func()
}

// Start runs a server and waits until it answers. The error wraps
// [os/exec.ErrNotFound] if it is not installed.
func Start(ctx context.Context, kind Kind) (*Server, error) {
	if kind == Redis {
		s, err := redisserver.Start(ctx)
		if err != nil {
			return nil, err
		}
		return &Server{Store{Redis, s.Addr}, "Redis " + s.Version, s.Close}, nil
	}
	var ports [2]string
	for i := range ports {
		free, release, err := port.Reserve()
		if err != nil {
			return nil, err
		}
		defer release()
		ports[i] = free
	}
	r, err := recipes[kind](ports)
	if err != nil {
		return nil, err
	}
	arg, err := json.Marshal(r)
	if err != nil {
		return nil, err
	}
	var output bytes.Buffer
	keeper, err := child.Start(keeperRole, string(arg), &output, &output)
	if err != nil {
		return nil, err
	}
	s := &Server{Store: Store{kind, "127.0.0.1:" + ports[0]}, Close: keeper.Stop}
	if s.Version, err = s.await(ctx, keeper); err != nil {
		s.Close()
		return nil, fmt.Errorf("%s did not start: %w\n%s", kind, err, &output)
	}
	return s, nil
}

func (s Store) await(ctx context.Context, keeper *child.Process) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	for {
		version, err := s.version(ctx)
		if err == nil {
			return version, nil
		}
		select {
		case <-keeper.Done():
			return "", err
		case <-ctx.Done():
			return "", fmt.Errorf("%w: %w", ctx.Err(), err)
		case <-time.After(50 * time.Millisecond):
		}
	}
}

func (s Store) version(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	switch s.Kind {
	case Etcd:
		client, err := s.Etcd()
		if err != nil {
			return "", err
		}
		defer client.Close()
		if _, err := client.Get(ctx, "needs a leader"); err != nil {
			return "", err
		}
		status, err := client.Status(ctx, s.Addr)
		if err != nil {
			return "", err
		}
		return "etcd " + status.Version, nil
	case ZooKeeper:
		return s.zooKeeperVersion()
	}
	db, err := s.SQL(1)
	if err != nil {
		return "", err
	}
	defer db.Close()
	var version string
	if err := db.QueryRowContext(ctx, "SELECT version()").Scan(&version); err != nil {
		return "", err
	}
	if s.Kind == MySQL {
		version, _, _ = strings.Cut(version, "-")
		return "MariaDB " + version, nil
	}
	return "PostgreSQL " + strings.Fields(version)[1], nil
}

func (s Store) zooKeeperVersion() (string, error) {
	conn, err := net.Dial("tcp", s.Addr)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(time.Second))
	if _, err := fmt.Fprint(conn, "srvr"); err != nil {
		return "", err
	}
	// A server that is not serving yet gives another answer.
	var version string
	if _, err := fmt.Fscanf(conn, "Zookeeper version: %s", &version); err != nil {
		return "", err
	}
	version, _, _ = strings.Cut(version, "-")
	return "ZooKeeper " + version, nil
}

// Etcd returns a client for an etcd store.
func (s Store) Etcd() (*clientv3.Client, error) {
	return clientv3.New(clientv3.Config{Endpoints: []string{s.Addr}, Logger: zap.NewNop()})
}

// ZooKeeper returns a connection to a ZooKeeper store.
func (s Store) ZooKeeper(session time.Duration) (*zk.Conn, error) {
	conn, _, err := zk.Connect([]string{s.Addr}, session, zk.WithLogInfo(false))
	return conn, err
}

// URL is how pgx reaches a PostgreSQL store. It ends in a query, which may be extended.
func (s Store) URL() string { return "postgres://bench@" + s.Addr + "/postgres?sslmode=disable" }

// SQL returns a pool of up to conns connections to a PostgreSQL or MySQL store.
func (s Store) SQL(conns int) (*sql.DB, error) {
	driver, source := "pgx", s.URL()
	if s.Kind == MySQL {
		// Without interpolation, each statement takes a second round trip.
		driver, source = "mysql", "root@tcp("+s.Addr+")/test?interpolateParams=true"
	}
	db, err := sql.Open(driver, source)
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(conns)
	db.SetMaxIdleConns(conns)
	return db, nil
}
