// Package etcdlease keeps the locks of a [core.Locker] in etcd.
//
// Locks and the order of fencing tokens survive restarts and the loss of any
// minority of the members. Exclusive and shared locks, semaphores and optimistic
// reads work. The records of [core.Locker.Once] are not kept here: give the Locker
// another store for them with [core.WithRecords].
//
// A lease is at least 2 seconds. The keys of a process that dies are freed
// after the lease and a tenth, rounded up to whole seconds, and later if etcd
// elects a leader meanwhile, since it then starts every lease afresh.
//
// Every lock adds to etcd's history, so the cluster needs compaction turned on.
package etcdlease

import (
	"errors"
	"fmt"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/tierlock/tierlock/core"
)

const (
	// minLease is the shortest that etcd times with its default settings.
	minLease = 2 * time.Second
	maxLease = 365 * 24 * time.Hour
)

// A Backend is an etcd cluster to pass to [core.New].
type Backend struct {
	client *clientv3.Client
	prefix string
}

// An Option changes a [Backend].
type Option func(*Backend)

// WithPrefix puts every key under prefix, in place of "tierlock/". Lockers
// share locks only if their prefixes are the same.
func WithPrefix(prefix string) Option {
	return func(b *Backend) { b.prefix = prefix }
}

// New returns a back end on the cluster that c talks to. It does no I/O. The
// client stays the caller's, to close after the Lockers that use it.
func New(c *clientv3.Client, opts ...Option) *Backend {
	b := &Backend{client: c, prefix: "tierlock/"}
	for _, opt := range opts {
		opt(b)
	}
	return b
}

// Open implements [core.Backend].
func (b *Backend) Open(settings core.Settings) (core.Session, error) {
	if b.client == nil {
		return nil, errors.New("etcdlease: the client is nil")
	}
	if settings.Lease < minLease || settings.Lease > maxLease {
		return nil, fmt.Errorf("etcdlease: cannot time a lease of %v: it must be between %v and a year", settings.Lease, minLease)
	}
	return &session{
		kv:       b.client,
		names:    newNames(b.prefix, settings),
		leases:   newLeasePool(b.client, settings),
		notifier: newNotifier(b.client, settings),
		acquires: make(chan struct{}, maxAcquires),
	}, nil
}
