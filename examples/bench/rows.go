package main

import (
	"slices"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/tierlock/tierlock/examples/bench/internal/board"
	"github.com/tierlock/tierlock/examples/bench/internal/report"
	"github.com/tierlock/tierlock/examples/bench/internal/stores"
)

const ms = time.Millisecond

// A workload is what the processes of a trial do.
type workload struct {
	Processes  int
	Goroutines int // in each process
	// Keys is how many are picked from at random. 0 is a new key each time.
	Keys int
	// Stock puts a GET and a SET on a second Redis in the section.
	Stock bool
	// Sleep is spent in the section.
	Sleep time.Duration
	// Reads is the percentage of sections that only GET.
	Reads int
	// HTTP makes each process a Gin server, and its goroutines the clients.
	HTTP bool
	// Buy makes each turn a purchase from one row of PostgreSQL.
	Buy bool
	// Checkout spreads those purchases over Keys rows, and makes each happen exactly once. It needs HTTP.
	Checkout bool
	// Fleet, if set, replaces all of the above with one process of many Lockers.
	Fleet fleetLoad
	// Permits, if set, is the limit of a semaphore that takes the lock's place. Stock is then one GET.
	Permits int
}

// A row is a workload and the contenders that are compared on it.
type row struct {
	name, about string
	store       stores.Kind
	lag         time.Duration // added to each round trip to the store, and to the database of purchases
	load        workload
	contenders  []contender
	// stretch, if set, multiplies the duration of a trial that takes long to settle.
	stretch int
}

var (
	tierlock   = contender{Library: libTierlock, Role: report.Subject}
	shared     = contender{Library: libShared, Role: report.Subject}
	optimistic = contender{Library: libOptimistic, Role: report.Subject}
	exclusive  = contender{Library: libExclusive, Role: report.Peer}
	mutex      = contender{Library: libMutex, Role: report.Limit}
	turns      = contender{Library: libTurns, Role: report.Yardstick}
	rwMutex    = contender{Library: libRWMutex, Role: report.Limit}

	hot   = workload{Processes: 4, Goroutines: 64, Keys: 1}
	stock = workload{Processes: 4, Goroutines: 64, Keys: 1, Stock: true}
)

// Each peer has the settings that -sweep found fastest for it in that row, of
// those that gave no errors. Where several were close, noise has chosen.
var redisRows = []row{
	{
		name: "hot", about: "one key, empty section", store: stores.Redis, load: hot,
		contenders: []contender{tierlock, redsyncOn(rueidisPlain, 150*ms), redislockOn(goRedis, 150*ms),
			rueidislockOn(rueidisPlain), redsyncOn(rueidisPlain, 2*ms).behindMutex(), mutex},
	},
	{
		name: "stock", about: "one key, GET and SET", store: stores.Redis, load: stock,
		contenders: []contender{tierlock, redsyncOn(rueidisPlain, 150*ms), redislockOn(goRedis, 150*ms),
			rueidislockOn(rueidisPlain), redsyncOn(goRedis, 2*ms).behindMutex(), turns, mutex},
	},
	{
		name: "stock-1ms", about: "stock, with the lock's Redis 1 ms away", store: stores.Redis, lag: ms, load: stock,
		contenders: []contender{tierlock, redsyncOn(rueidisPlain, 150*ms), redislockOn(goRedis, 150*ms),
			rueidislockOn(rueidisPlain), redsyncOn(rueidisPlain, 150*ms).behindMutex(), turns, mutex},
	},
	{
		name: "cold", about: "a new key each time", store: stores.Redis,
		load: workload{Processes: 4, Goroutines: 64},
		contenders: []contender{tierlock, redsyncOn(goRedisPiped, 150*ms), redislockOn(goRedisPiped, 150*ms),
			rueidislockOn(rueidisDelayed), redsyncOn(goRedisPiped, 150*ms).behindMutex()},
	},
	{
		name: "solo", about: "one goroutine, a new key each time", store: stores.Redis,
		load: workload{Processes: 1, Goroutines: 1},
		contenders: []contender{tierlock, redsyncOn(goRedis, 150*ms), redislockOn(goRedis, 150*ms),
			rueidislockOn(rueidisPlain), redislockOn(goRedis, 150*ms).behindMutex()},
	},
	{
		name: "solo-1ms", about: "solo, with Redis 1 ms away", store: stores.Redis, lag: ms,
		load: workload{Processes: 1, Goroutines: 1},
		contenders: []contender{tierlock, redsyncOn(goRedis, 150*ms), redislockOn(goRedis, 150*ms),
			rueidislockOn(rueidisPlain), redislockOn(goRedis, 150*ms).behindMutex()},
	},
	{
		name: "http", about: "stock, as requests through Gin", store: stores.Redis,
		load:       workload{Processes: 4, Goroutines: 64, Keys: 1, Stock: true, HTTP: true},
		contenders: []contender{tierlock, redsyncOn(rueidisPlain, 150*ms), mutex},
	},
	{
		// With 256 goroutines, one turn each would fill the whole trial.
		name: "slow", about: "one key, 5 ms section", store: stores.Redis,
		load: workload{Processes: 4, Goroutines: 16, Keys: 1, Sleep: 5 * ms},
		contenders: []contender{tierlock, redsyncOn(rueidisPlain, 10*ms), redislockOn(goRedis, 150*ms),
			rueidislockOn(rueidisPlain), redsyncOn(rueidisPlain, 2*ms).behindMutex(), mutex},
	},
	{
		name: "reads", about: "one key, 95% reads", store: stores.Redis,
		load:       workload{Processes: 4, Goroutines: 64, Keys: 1, Stock: true, Reads: 95},
		contenders: []contender{shared, optimistic, exclusive, rwMutex},
	},
	{
		name: "reads-spread", about: "1,000 keys, 95% reads", store: stores.Redis,
		load:       workload{Processes: 4, Goroutines: 64, Keys: board.MaxKeys, Stock: true, Reads: 95},
		contenders: []contender{shared, optimistic, exclusive},
	},
}

var storeRows = []row{
	hotOn(stores.Etcd, "etcd", libEtcd),
	hotOn(stores.ZooKeeper, "ZooKeeper", libZooKeeper),
	hotOn(stores.PostgreSQL, "PostgreSQL", libPostgreSQL),
	hotOn(stores.MySQL, "MySQL or MariaDB", libMySQL),
}

func hotOn(kind stores.Kind, product string, usual library) row {
	peer := contender{Library: usual, Role: report.Peer}
	return row{
		name: string(kind), about: "hot, on " + product, store: kind, load: hot,
		contenders: []contender{tierlock, peer, peer.behindMutex()},
	}
}

// control must fail: it shows that the witness can see a broken lock.
var control = row{
	name: "control", about: "a mutex in each process, which excludes no other", store: stores.Redis,
	load:       workload{Processes: 4, Goroutines: 4, Keys: 1, Sleep: 5 * ms},
	contenders: []contender{{Library: libMutex, Role: report.Peer}},
}

var published = slices.Concat(buyRows, redisRows, permitRows, storeRows, fleetRows)

// swept returns r with every candidate setting for each of its peers.
func (r row) swept() row {
	var all []contender
	for _, c := range r.contenders {
		switch {
		case c.queuesInDatabase():
			for _, pool := range pools {
				all = append(all, c.withPool(pool))
			}
		case c.Library == libSortedSet:
			all = append(all, sortedSetCandidates()...)
		case c.Client != "":
			for _, candidate := range candidates(r.load.Keys > 0, c.TwoTier) {
				if candidate.name() == c.name() {
					all = append(all, candidate.withPool(c.Pool))
				}
			}
		default:
			all = append(all, c)
		}
	}
	r.contenders = all
	return r
}

// heading is what a report knows of r before it has run.
func (r row) heading() report.Heading {
	return report.Heading{
		Name: r.name, About: r.about, Purchases: r.load.Buy, Fleet: r.load.Fleet != "", Permits: r.load.Permits > 0,
		Size: english.Plural(r.load.Processes, "process", "") + " × " + english.Plural(r.load.Goroutines, "goroutine", ""),
	}
}
