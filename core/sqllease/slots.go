package sqllease

import (
	"context"
	"database/sql"
	"strings"
	"sync"
)

// slots bound a Backend's statements in flight. Those on records, which may be large, get
// only some of the slots, so that locks and renewals find a connection meanwhile.
type slots struct {
	all     chan struct{}
	records func() chan struct{}
}

func newSlots(db *sql.DB, maxConns int) *slots {
	// The pool's size is read at the first use, since it may be set after New.
	return &slots{make(chan struct{}, maxConns), sync.OnceValue(func() chan struct{} {
		n := maxConns
		if pool := db.Stats().MaxOpenConnections; pool > 0 {
			n = min(n, pool)
		}
		return make(chan struct{}, max(n*3/4, 1))
	})}
}

// take waits until st may be sent. Unless it fails, free must be called afterwards.
func (s *slots) take(ctx context.Context, st statement) error {
	if st.unlimited {
		return nil
	}
	if st.onRecords() {
		select {
		case s.records() <- struct{}{}:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	select {
	case s.all <- struct{}{}:
		return nil
	case <-ctx.Done():
		if st.onRecords() {
			<-s.records()
		}
		return ctx.Err()
	}
}

func (s *slots) free(st statement) {
	if st.unlimited {
		return
	}
	<-s.all
	if st.onRecords() {
		<-s.records()
	}
}

func (st statement) onRecords() bool { return strings.Contains(st.template, "$records") }
