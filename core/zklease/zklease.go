// Package zklease keeps tierlock's leases in ZooKeeper.
//
// It offers exclusive and shared locks and semaphores, which survive a restart
// of the servers and the loss of a minority of them. Fencing tokens come from
// ZooKeeper's transaction IDs, so they rise for as long as the ensemble keeps its data.
// It stores no records: for [core.Locker.Once], add [core.WithRecords].
// [core.Locker.ReadOptimistic] is not supported.
//
// Each Locker opens one ZooKeeper session, whose time-out is one and a half
// leases. That is how long the keys of a process that died stay locked. Every
// server must allow that time-out, between its minSessionTimeout and
// maxSessionTimeout. With ZooKeeper's usual tickTime of 2 s, leases from 2.7 s
// to 26.6 s fit. With one that does not fit, every call fails with an error
// that wraps [errors.ErrUnsupported] and says what to change.
package zklease

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/go-zookeeper/zk"

	"github.com/tierlock/tierlock/core"
)

// A Backend is a ZooKeeper ensemble, to be passed to [core.New]. It holds no
// connection: each Locker makes its own, and ends it when it is closed.
type Backend struct {
	servers     []string
	root        string
	acl         []zk.ACL
	credentials []credential
	dial        func(ctx context.Context, network, address string) (net.Conn, error)
	maxSequence int
}

type credential struct {
	scheme string
	secret []byte
}

// An Option configures a [Backend].
type Option func(*Backend)

// WithRoot sets the node under which everything is kept, "/tierlock" by
// default. It is created if it is missing. Lockers share locks only if they
// have the same root.
func WithRoot(path string) Option {
	return func(b *Backend) { b.root = path }
}

// WithAuth adds credentials to each session, such as the scheme "digest" with
// "user:password". It may be given more than once. See also [WithACL].
func WithAuth(scheme string, credentials []byte) Option {
	c := credential{scheme, slices.Clone(credentials)}
	return func(b *Backend) { b.credentials = append(b.credentials, c) }
}

// WithACL sets the access list of the nodes that are created. It must let every
// process that shares the locks read, write, create and delete. By default
// anyone may do anything.
func WithACL(acl []zk.ACL) Option {
	acl = slices.Clone(acl)
	return func(b *Backend) { b.acl = acl }
}

// WithDialer sets how servers are reached. For TLS, pass the DialContext method
// of a [crypto/tls.Dialer].
func WithDialer(dial func(ctx context.Context, network, address string) (net.Conn, error)) Option {
	return func(b *Backend) { b.dial = dial }
}

// New returns a back end on the ensemble that has these servers. Each is
// "host:port", a host alone for port 2181, or several of those with commas
// between them. Names are looked up anew for each connection.
//
// New does no I/O. [core.New] reports a bad argument.
//
// It does not take a [zk.Conn], because one does not tell what time-out the
// server granted, and cannot be closed without freeing its locks at once.
func New(servers []string, opts ...Option) *Backend {
	b := &Backend{
		servers:     slices.Clone(servers),
		root:        "/tierlock",
		acl:         zk.WorldACL(zk.PermAll),
		dial:        new(net.Dialer).DialContext,
		maxSequence: maxSequence,
	}
	for _, opt := range opts {
		opt(b)
	}
	return b
}

// Open implements [core.Backend].
func (b *Backend) Open(settings core.Settings) (core.Session, error) {
	servers, err := parseServers(b.servers)
	if err != nil {
		return nil, err
	}
	base, err := namespacePath(b.root, settings.Namespace)
	switch {
	case err != nil:
		return nil, err
	case len(b.acl) == 0:
		return nil, errors.New("zklease: WithACL needs at least one entry")
	case b.dial == nil:
		return nil, errors.New("zklease: WithDialer needs a function")
	case settings.Lease > maxLease:
		return nil, fmt.Errorf("zklease: a lease of %v is over ZooKeeper's limit of %v: %w", settings.Lease, maxLease, errors.ErrUnsupported)
	}
	return &session{config: config{
		Settings: settings,
		timing:   timingFor(settings.Lease),
		backend:  b,
		servers:  servers,
		base:     base,
	}}, nil
}

// parseServers returns each server as "host:port".
func parseServers(lists []string) ([]string, error) {
	var servers []string
	for server := range strings.SplitSeq(strings.Join(lists, ","), ",") {
		server = strings.TrimSpace(server)
		if server == "" {
			continue
		}
		if strings.Contains(server, "/") {
			return nil, fmt.Errorf("zklease: server %q must be host:port, with no scheme or path; set a path by WithRoot", server)
		}
		host, port, err := net.SplitHostPort(server)
		if err != nil {
			host, port = strings.Trim(server, "[]"), strconv.Itoa(zk.DefaultPort)
		}
		if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
			return nil, fmt.Errorf("zklease: server %q must have a port from 1 to 65535", server)
		}
		servers = append(servers, net.JoinHostPort(host, port))
	}
	if len(servers) == 0 {
		return nil, errors.New("zklease: no servers were given")
	}
	return servers, nil
}
