package sqllease

import (
	"cmp"
	"container/list"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"
)

var (
	errPoolOfOne = fmt.Errorf("a transaction would leave no connection for renewals: call SetMaxOpenConns with 2 or more (%w)", errors.ErrUnsupported)
	errPoolFull  = errors.New("an enclosing call has a transaction already, and the pool has no room for another")
)

// pools counts the transactions on each pool that has any. Backends may share a pool,
// so the count cannot be theirs.
var pools = struct {
	sync.Mutex
	of map[*sql.DB]*poolUse
}{of: make(map[*sql.DB]*poolUse)}

type poolUse struct {
	open    int
	waiters list.List // of chan struct{}, in order of arrival
}

// enterPool waits until one more transaction leaves a connection free. The pool's
// limit is read each time, since the application may change it.
func enterPool(ctx context.Context, db *sql.DB, mayWait bool) error {
	limit := db.Stats().MaxOpenConnections
	if limit == 1 {
		return errPoolOfOne
	}
	pools.Lock()
	p := pools.of[db]
	if p == nil {
		p = new(poolUse)
		pools.of[db] = p
	}
	admitted := make(chan struct{})
	place := p.waiters.PushBack(admitted)
	p.admitLocked(limit)
	pools.Unlock()

	if mayWait {
		select {
		case <-admitted:
			return nil
		case <-ctx.Done():
		}
	}
	pools.Lock()
	defer pools.Unlock()
	select {
	case <-admitted: // if ctx has ended too, the caller fails to begin, and leaves
		return nil
	default:
		p.waiters.Remove(place)
		return cmp.Or(ctx.Err(), errPoolFull)
	}
}

func leavePool(db *sql.DB) {
	limit := db.Stats().MaxOpenConnections
	pools.Lock()
	defer pools.Unlock()
	p := pools.of[db]
	p.open--
	if p.admitLocked(limit); p.open == 0 {
		delete(pools.of, db)
	}
}

// admitLocked leaves no waiter without a transaction to wait for. A limit of 0 is none.
func (p *poolUse) admitLocked(limit int) {
	for p.waiters.Len() > 0 && (limit == 0 || p.open < max(limit-1, 1)) {
		close(p.waiters.Remove(p.waiters.Front()).(chan struct{}))
		p.open++
	}
}
