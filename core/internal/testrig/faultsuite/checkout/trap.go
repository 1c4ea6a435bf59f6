package checkout

import (
	"context"
	"database/sql/driver"
	"net/http"
)

// A trap stops one request at a point, if it has one, for as long as the monitor likes.
type trap struct {
	at      point
	monitor string // a URL
}

type trapKey struct{}

func trapFrom(ctx context.Context) trap {
	t, _ := ctx.Value(trapKey{}).(trap)
	return t
}

func (t trap) pass(p point) {
	if p != t.at {
		return
	}
	if response, err := http.Get(t.monitor); err == nil {
		response.Body.Close()
	}
}

// A trappingConnector has a request's trap on both sides of the driver's COMMIT.
type trappingConnector struct{ driver.Connector }

func (c trappingConnector) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := c.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	return trappingConn{conn.(fullConn)}, nil
}

// A fullConn has the methods that both drivers have.
type fullConn interface {
	driver.Conn
	driver.ConnBeginTx
	driver.ConnPrepareContext
	driver.ExecerContext
	driver.QueryerContext
	driver.NamedValueChecker
	driver.SessionResetter
}

type trappingConn struct{ fullConn }

func (c trappingConn) BeginTx(ctx context.Context, opts driver.TxOptions) (driver.Tx, error) {
	tx, err := c.fullConn.BeginTx(ctx, opts)
	return trappingTx{tx, trapFrom(ctx)}, err
}

type trappingTx struct {
	driver.Tx
	trap trap
}

func (t trappingTx) Commit() error {
	t.trap.pass(beforeCommit)
	err := t.Tx.Commit()
	if err == nil {
		t.trap.pass(afterCommit)
	}
	return err
}
