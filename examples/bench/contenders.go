package main

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/moby/locker"

	"github.com/tierlock/tierlock/examples/bench/internal/report"
	"github.com/tierlock/tierlock/examples/bench/internal/stores"
)

// lease is tierlock's default, which every peer gets too.
const lease = 10 * time.Second

// A section is the work done under a lock. The token is 0 if the lock has none.
type section func(token int64) error

// A lockFunc takes key, runs the section and frees the key.
type lockFunc func(ctx context.Context, key string, run section) error

// A lock may have a way of its own for readers.
type lock struct{ write, read lockFunc }

// A library is a lock's implementation.
type library string

const (
	libTierlock    library = "tierlock"
	libExclusive   library = "exclusive"  // tierlock, as the yardstick for the next two
	libShared      library = "shared"     // tierlock, with Shared for reads
	libOptimistic  library = "optimistic" // tierlock, with ReadOptimistic for reads
	libRedsync     library = "redsync"
	libRedislock   library = "redislock"
	libRueidislock library = "rueidislock"
	libEtcd        library = "concurrency.Mutex"
	libZooKeeper   library = "zk.Lock"
	libPostgreSQL  library = "pg_advisory_lock"
	libMySQL       library = "GET_LOCK"
	libMutex       library = "sync.Mutex"
	libTurns       library = "turns"
	libRWMutex     library = "sync.RWMutex"
)

// A client is a peer's way of talking to Redis.
type client string

const (
	goRedis        client = "go-redis"
	goRedisPiped   client = "go-redis AutoPipeline"
	rueidisPlain   client = "rueidis"
	rueidisDelayed client = "rueidis with MaxFlushDelay 20µs"
)

// A contender is a lock and its settings.
type contender struct {
	Library library
	Role    report.Role
	Client  client
	// Retry is the mean time between a polling lock's tries.
	Retry time.Duration
	// TwoTier puts a keyed mutex in front, so that one goroutine per process
	// and key contends at the store.
	TwoTier bool
	// Pool is how many connections each process has to the database of purchases.
	Pool int
	// Idempotent puts that middleware in front of a purchase over HTTP.
	Idempotent bool
	// Lockers is the size of a fleet.
	Lockers int

	commit string // whose workers it runs in, if it is a baseline
}

func (c contender) behindMutex() contender {
	c.TwoTier = true
	return c
}

func (c contender) name() string {
	switch {
	case c.TwoTier:
		return "two-tier"
	case c.Idempotent:
		return "idempotent"
	case c.commit != "":
		return report.BaselineName(string(c.Library), c.commit)
	}
	return string(c.Library)
}

func (c contender) settings() string {
	var parts []string
	switch {
	case c.Pool > 0:
		parts = append(parts, english.Plural(c.Pool, "connection", ""))
	case c.TwoTier:
		parts = append(parts, string(c.Library))
	case c.Role == report.Limit:
		return "one process"
	case c.Role == report.Yardstick:
		return "10 ms each, no store"
	case c.Client == "":
		return "defaults"
	}
	if c.Client != "" {
		parts = append(parts, string(c.Client))
	}
	if c.Retry > 0 {
		parts = append(parts, fmt.Sprint("retry ", c.Retry))
	}
	return strings.Join(parts, ", ")
}

func (c contender) usesStore() bool {
	return c.Role != report.Limit && c.Role != report.Yardstick && !c.queuesInDatabase() && c.Library != libTransaction
}

// open connects one process, in which up to that many goroutines will call the
// lock at once. The connections last until the process ends.
func (c contender) open(ctx context.Context, store stores.Store, namespace string, goroutines int) (lock, error) {
	switch c.Library {
	case libTierlock, libExclusive, libShared, libOptimistic:
		return openTierlock(ctx, c.Library, store, namespace)
	case libMutex:
		only := holding(new(sync.Mutex))
		return lock{only, only}, nil
	case libRWMutex:
		mu := new(sync.RWMutex)
		return lock{holding(mu), holding(mu.RLocker())}, nil
	}
	if c.TwoTier && store.Kind != stores.Redis {
		goroutines = 1 // these rows have one key
	}
	peer, err := peers[c.Library](ctx, c, store, goroutines)
	if c.TwoTier {
		peer = behindKeyedMutex(peer)
	}
	return lock{peer, peer}, err
}

var peers = map[library]func(context.Context, contender, stores.Store, int) (lockFunc, error){
	libRedsync:     openRedsync,
	libRedislock:   openRedislock,
	libRueidislock: openRueidislock,
	libEtcd:        openEtcdMutex,
	libZooKeeper:   openZKLock,
	libPostgreSQL:  openAdvisoryLock,
	libMySQL:       openGetLock,
}

func holding(mu sync.Locker) lockFunc {
	return func(_ context.Context, _ string, run section) error {
		mu.Lock()
		defer mu.Unlock()
		return run(0)
	}
}

func behindKeyedMutex(remote lockFunc) lockFunc {
	local := locker.New()
	return func(ctx context.Context, key string, run section) error {
		local.Lock(key)
		defer local.Unlock(key) //nolint:errcheck // fails only for a key that is not locked
		return remote(ctx, key, run)
	}
}
