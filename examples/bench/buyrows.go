package main

import (
	"github.com/tierlock/tierlock/examples/bench/internal/report"
	"github.com/tierlock/tierlock/examples/bench/internal/stores"
)

// The ways to buy, beside libRedislock around the transaction.
const (
	libBatch     library = "batch"      // tierlock's batch, around a read and a fenced write
	libBatchTx   library = "batch-tx"   // tierlock's batch, around the transaction
	libDo        library = "Do"         // tierlock's lock, around the transaction
	libForUpdate library = "FOR-UPDATE" // the transaction alone
	libStatement library = "statement"  // one conditional statement
	libYardstick library = "yardstick"  // a groupCommit, around the transaction
	libStepwise  library = "stepwise"   // the yardstick, with a round trip for each statement
)

// These run one transaction at a time in each process, so they can use only one connection.
var (
	fencedBatch = contender{Library: libBatch, Role: report.Subject, Pool: 1}
	txBatch     = contender{Library: libBatchTx, Role: report.Subject, Pool: 1}
	idempotent  = contender{Library: libBatch, Role: report.Subject, Pool: 1, Idempotent: true}
	do          = contender{Library: libDo, Role: report.Peer, Pool: 1}
	yardstick   = contender{Library: libYardstick, Role: report.Yardstick, Pool: 1}
	stepwise    = contender{Library: libStepwise, Role: report.Yardstick, Pool: 1}
)

func forUpdate(pool int) contender {
	return contender{Library: libForUpdate, Role: report.Peer, Pool: pool}
}

func statement(pool int) contender {
	return contender{Library: libStatement, Role: report.Peer, Pool: pool}
}

func (c contender) withPool(pool int) contender {
	c.Pool = pool
	return c
}

// pools are the sizes that -sweep tries, for the ways that queue in the database.
var pools = []int{1, 2, 4, 8, 16, 32}

func (c contender) queuesInDatabase() bool {
	return c.Library == libForUpdate || c.Library == libStatement || c.Library == libKeyTable
}

var crowd = workload{Processes: 4, Goroutines: 256, Keys: 1, Buy: true}

var buyRows = []row{
	{
		name: "buy", about: "purchases from one row", store: stores.Redis, load: crowd,
		contenders: []contender{fencedBatch, txBatch, yardstick, stepwise, statement(1), forUpdate(1), do,
			redislockOn(goRedis, 150*ms).withPool(1)},
	},
	{
		name: "buy-1ms", about: "buy, with Redis and PostgreSQL 1 ms away", store: stores.Redis, lag: ms, load: crowd,
		contenders: []contender{fencedBatch, txBatch, yardstick, stepwise, statement(1), forUpdate(1), do,
			redislockOn(goRedis, 150*ms).withPool(1)},
	},
	{
		name: "buy-http", about: "buy, as requests through Gin", store: stores.Redis,
		load:       workload{Processes: 4, Goroutines: 256, Keys: 1, Buy: true, HTTP: true},
		contenders: []contender{idempotent, fencedBatch, statement(1)},
	},
	{
		name: "buy-solo", about: "buy, with one buyer", store: stores.Redis,
		load:       workload{Processes: 1, Goroutines: 1, Keys: 1, Buy: true},
		contenders: []contender{txBatch, do, {Library: libStatement, Role: report.Yardstick, Pool: 1}},
	},
	checkoutRow,
}
