// Package redislease keeps tierlock's queues and records in Redis or Valkey:
// one server, a Sentinel group or a Cluster.
//
// A lock excludes other processes, and a record stops a second run, only while
// Redis keeps what it has acknowledged. That takes maxmemory-policy noeviction,
// and no restart or failover that loses writes; [WithReplicaAcks] makes such a
// failover less likely. Fencing tokens keep rising through both, unless the
// server's clock steps back by more than the outage lasted.
//
// Calls that are made at the same time share a round trip, and a call that is
// alone goes at once. A Locker borrows connections from the client's pool, and
// opens one more, for wake-ups, while it waits for other processes.
package redislease

// A request goes down through session.go, which makes it an op; batcher.go,
// which puts the ops of each lane in batches; and sender.go, which runs a batch as a script.
// lua/main.lua is where the script starts on an op.

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/core"
)

// Backend is a [core.Backend] with every optional ability. Any number of
// Lockers may share one.
type Backend struct {
	client redis.UniversalClient
	prefix string
	bySlot bool
	acks   *replicaAcks // nil unless asked for
}

// An Option changes how a [Backend] uses Redis. [core.New] reports a bad value.
type Option func(*Backend)

// WithPrefix puts prefix before the name of every key and channel, as an ACL such
// as "~shop:* &shop:*" requires. A new prefix is a new set of locks and records:
// processes exclude each other only if they have the same one.
//
// In a cluster, a prefix with a hash tag, such as "{shop}:", puts all keys in one slot.
func WithPrefix(prefix string) Option {
	return func(b *Backend) { b.prefix = prefix }
}

// WithKeysBySlot keeps the keys of each script within one hash tag, for a proxy that
// shards by them. A cluster's client does not need it, nor does a proxy that refuses
// a script for its slots in words that the back end knows. One that sends a script
// wherever its first key is, without a check, is not safe without it.
func WithKeysBySlot() Option {
	return func(b *Backend) { b.bySlot = true }
}

// WithReplicaAcks makes every grant, renewal and Once record wait until that
// many replicas have it. If they don't within timeout, the call fails as in an
// outage: the lock is not acquired, the handler does not start. A release never
// fails for want of replicas.
//
// Keep timeout below the client's ReadTimeout and [core.WithStoreTimeout].
func WithReplicaAcks(replicas int, timeout time.Duration) Option {
	return func(b *Backend) { b.acks = &replicaAcks{replicas, timeout} }
}

// New returns a back end on c, which may have any options and stays the
// caller's: close it after the Lockers. New does no I/O. [core.New] refuses a
// [redis.Ring] and a [redis.MultiDBClient], which switch between servers that
// know nothing of each other's locks, and also a client that wraps one of them.
func New(c redis.UniversalClient, opts ...Option) *Backend {
	b := &Backend{client: c}
	for _, opt := range opts {
		opt(b)
	}
	return b
}

// Open implements [core.Backend].
func (b *Backend) Open(settings core.Settings) (core.Session, error) {
	if err := b.check(); err != nil {
		return nil, err
	}
	s := newSession(b, settings)
	if s.shards != nil {
		return clusterSession{s}, nil
	}
	return s, nil
}

func (b *Backend) check() error {
	client := reflect.ValueOf(b.client)
	if isNil(client) {
		return errors.New("redislease: the Redis client is nil")
	}
	if mover := keyMover(client, 0); mover != nil {
		return fmt.Errorf("redislease: a %v moves keys to another server when it thinks that one is down, "+
			"which would let two holders in; use one server, Sentinel or Cluster: %w", mover, errors.ErrUnsupported)
	}
	if _, tag, _ := strings.Cut(b.prefix, "{"); strings.HasPrefix(tag, "}") {
		return fmt.Errorf("redislease: WithPrefix(%q) has an empty hash tag, which would scatter keys that must share a slot", b.prefix)
	}
	if b.acks == nil {
		return nil
	}
	if b.acks.replicas < 1 || b.acks.timeout < time.Millisecond {
		return fmt.Errorf("redislease: WithReplicaAcks(%d, %v) needs at least 1 replica and 1ms", b.acks.replicas, b.acks.timeout)
	}
	switch b.client.(type) {
	case clusterClient, serverClient:
		return nil
	default:
		return fmt.Errorf("redislease: WithReplicaAcks cannot tell which server a %T writes to; "+
			"pass a *redis.Client or *redis.ClusterClient: %w", b.client, errors.ErrUnsupported)
	}
}
