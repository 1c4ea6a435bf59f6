package main

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"net"
	"net/http"
	"strconv"
	"sync/atomic"

	"github.com/gin-gonic/gin"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/sqllease"
	"github.com/tierlock/tierlock/examples/bench/internal/board"
	"github.com/tierlock/tierlock/examples/bench/internal/ledger"
	"github.com/tierlock/tierlock/examples/bench/internal/report"
	"github.com/tierlock/tierlock/examples/bench/internal/stores"
	"github.com/tierlock/tierlock/ginlock"
	"github.com/tierlock/tierlock/middleware"
)

// The ways to make one transaction happen exactly once.
const (
	libTransaction     library = "transaction"      // tierlock's Idempotent, with WithTransaction
	libTransactionLock library = "transaction+lock" // and its Lock on the product
	libKeyTable        library = "key-table"        // a table of idempotency keys, written by hand
)

// With so many products no row is contended, so the cost of the key is not hidden.
var checkoutRow = row{
	name: "checkout", about: "exactly-once purchases of 1,000 products, through Gin", store: stores.Redis,
	load: workload{Processes: 4, Goroutines: 16, Keys: board.MaxKeys, Buy: true, HTTP: true, Checkout: true},
	// Each of the 64 connections must first be opened, and prepare its statements.
	stretch: 4,
	contenders: []contender{
		{Library: libTransaction, Role: report.Subject, Pool: 16},
		{Library: libTransactionLock, Role: report.Subject, Pool: 16},
		{Library: libKeyTable, Role: report.Peer, Pool: 16},
	},
}

func (w *worker) checkoutHandlers(ctx context.Context) (gin.HandlersChain, error) {
	db, err := w.openCountedDatabase()
	if err != nil {
		return nil, err
	}
	if w.Contender.Library == libKeyTable {
		return gin.HandlersChain{func(c *gin.Context) {
			fingerprint := sha256.Sum256([]byte(c.Request.Method + " " + c.Request.RequestURI))
			key := ledger.Key{Caller: c.GetHeader(buyerHeader), Key: c.GetHeader("Idempotency-Key"), Fingerprint: fingerprint[:]}
			body, err := ledger.Once(c.Request.Context(), db, key, func(tx *sql.Tx) (string, error) { return checkOut(c, tx) })
			respondWith(c, body, err)
		}}, nil
	}

	records := sqllease.New(db, sqllease.PostgreSQL)
	if err := records.CreateSchema(ctx); err != nil {
		return nil, err
	}
	locker, err := newLocker(ctx, w.Store, w.Namespace, core.WithRecords(records))
	if err != nil {
		return nil, err
	}
	handlers := gin.HandlersChain{ginlock.Idempotent(locker, middleware.Header(buyerHeader), middleware.Required(), middleware.WithTransaction())}
	if w.Contender.Library == libTransactionLock {
		handlers = append(handlers, ginlock.Lock(locker))
	}
	return append(handlers, func(c *gin.Context) {
		var body string
		tx, err := records.Tx(c)
		if err == nil {
			body, err = checkOut(c, tx)
		}
		respondWith(c, body, err)
	}), nil
}

// checkOut is the work, which is the same for each way. It returns the response.
func checkOut(c *gin.Context, tx *sql.Tx) (string, error) {
	product, err := strconv.Atoi(c.Param("id"))
	if err != nil {
		return "", err
	}
	buyer, err := strconv.ParseInt(c.GetHeader(buyerHeader), 10, 64)
	if err != nil {
		return "", err
	}
	order, err := ledger.CheckOut(c.Request.Context(), tx, product, buyer)
	return `{"order":` + strconv.FormatInt(order, 10) + `}`, err
}

func respondWith(c *gin.Context, body string, err error) {
	if err != nil {
		respond(c, err)
		return
	}
	c.Data(http.StatusOK, gin.MIMEJSON, []byte(body))
}

// openCountedDatabase returns a pool whose round trips are counted on the board.
func (w *worker) openCountedDatabase() (*sql.DB, error) {
	config, err := pgx.ParseConfig(w.Database.URL())
	if err != nil {
		return nil, err
	}
	dial := config.DialFunc
	config.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return &countedConn{Conn: conn, board: w.board}, nil
	}
	db := stdlib.OpenDB(*config)
	db.SetMaxOpenConns(w.Contender.Pool)
	db.SetMaxIdleConns(w.Contender.Pool)
	return db, nil
}

// A countedConn counts the times that the server speaks after the client has.
type countedConn struct {
	net.Conn
	board *board.Board
	asked atomic.Bool
}

func (c *countedConn) Write(p []byte) (int, error) {
	c.asked.Store(true)
	return c.Conn.Write(p)
}

func (c *countedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 && c.asked.Swap(false) && c.board.Phase() == board.Measuring {
		c.board.RoundTrips.Add(1)
	}
	return n, err
}
