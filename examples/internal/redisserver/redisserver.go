// Package redisserver runs a throwaway redis-server for the examples.
package redisserver

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/examples/internal/child"
	"github.com/tierlock/tierlock/examples/internal/port"
)

// A Server listens on loopback, writes no file, and ends with this process.
type Server struct {
	Addr    string
	Version string

	process *child.Server
}

// Start runs the redis-server on PATH and waits until it answers.
// The error wraps [os/exec.ErrNotFound] if there is none.
func Start(ctx context.Context) (*Server, error) {
	free, release, err := port.Reserve()
	if err != nil {
		return nil, err
	}
	defer release()
	// The file is never written. Its random name keeps the server from loading
	// somebody's dump.rdb, and tells it from another Redis that took the port.
	name := rand.Text() + ".rdb"
	process, err := child.Keep("redis-server", "--bind", "127.0.0.1", "--port", free,
		"--save", "", "--dir", os.TempDir(), "--dbfilename", name, "--loglevel", "warning")
	if err != nil {
		return nil, err
	}
	s := &Server{Addr: "127.0.0.1:" + free, process: process}
	if err := s.await(ctx, name); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Server) await(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	for !s.answers(ctx, name) {
		select {
		case <-s.process.Done():
			return fmt.Errorf("redis-server ended at once: %s", s.process.Output())
		case <-ctx.Done():
			return fmt.Errorf("redis-server did not answer on %s: %w", s.Addr, ctx.Err())
		case <-time.After(10 * time.Millisecond):
		}
	}
	return nil
}

func (s *Server) answers(ctx context.Context, name string) bool {
	// go-redis would log each refused connection.
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", s.Addr)
	if err != nil {
		return false
	}
	_ = conn.Close()
	client := redis.NewClient(&redis.Options{Addr: s.Addr, MaxRetries: -1, ContextTimeoutEnabled: true})
	defer client.Close()
	s.Version = client.InfoMap(ctx, "server").Item("Server", "redis_version")
	return client.ConfigGet(ctx, "dbfilename").Val()["dbfilename"] == name
}

// Close ends the server and waits for that.
func (s *Server) Close() { s.process.Stop() }
