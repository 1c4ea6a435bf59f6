package sqllease

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"math/rand/v2"
	"time"

	"github.com/tierlock/tierlock/core"
)

// A statement is SQL that commits by itself, and how to run it.
type statement struct {
	template  string
	args      args
	unlimited bool // it does not count against WithMaxConns
	noRetry   bool // a conflict with another writer is returned, not retried
	// onLateResult, if set, is called when the statement ends after its caller left.
	onLateResult func()
}

// exec returns the number of rows that st changed.
func (s *session) exec(ctx context.Context, st statement) (int64, error) {
	if _, err := s.checkServer(ctx); err != nil {
		return 0, err
	}
	changed, err := run(ctx, s, st, func(ctx context.Context, conn *sql.Conn, text string, values []any) (int64, error) {
		return s.execOn(ctx, conn, text, values)
	})
	if changed > 0 {
		s.wrote.Store(true)
	}
	return changed, err
}

// query returns the rows of st. It reads to their end, as only then is a write
// that returns rows known to have committed.
func query[Row any](ctx context.Context, s *session, st statement, scan func(*sql.Rows, *Row) error) ([]Row, error) {
	if _, err := s.checkServer(ctx); err != nil {
		return nil, err
	}
	return run(ctx, s, st, func(ctx context.Context, conn *sql.Conn, text string, values []any) ([]Row, error) {
		rows, err := conn.QueryContext(ctx, text, values...)
		if err != nil {
			return nil, err
		}
		defer rows.Close()
		var all []Row
		for rows.Next() {
			var row Row
			if err := scan(rows, &row); err != nil {
				return nil, err
			}
			all = append(all, row)
		}
		return all, rows.Err()
	})
}

type sender[T any] func(ctx context.Context, conn *sql.Conn, text string, values []any) (T, error)

// run sends st until it succeeds or may have had an effect. A conflict with another
// writer has none, nor has a connection that was dead before it was used.
func run[T any](ctx context.Context, s *session, st statement, send sender[T]) (T, error) {
	text, values := s.bind(st.template, st.args)
	for tries := 1; ; tries++ {
		result, err := sendOnce(ctx, s, st, func(ctx context.Context, conn *sql.Conn) (T, error) {
			return send(ctx, conn, text, values)
		})
		switch kind := classify(err); {
		case err == nil:
			return result, nil
		case kind == conflicted && !st.noRetry, kind == unsent && tries < 3:
			if err = sleep(ctx, rand.N(100*time.Microsecond<<min(tries, 6))); err == nil {
				continue
			}
		}
		var none T
		return none, s.explain(err)
	}
}

// sendOnce calls use with a connection, and returns when ctx ends whatever the
// driver does.
//
// Nothing is sent once ctx has ended, but a statement in flight may run for up to
// a second more. Drivers cancel a statement by dropping its connection, so each
// cancelled call would cost the pool one, and nobody would learn when the
// statement had run.
func sendOnce[T any](ctx context.Context, s *session, st statement, use func(context.Context, *sql.Conn) (T, error)) (T, error) {
	var none T
	if s.ctx.Err() != nil {
		return none, core.ErrClosed
	}
	if err := s.slots.take(ctx, st); err != nil {
		return none, err
	}

	type outcome struct {
		value T
		err   error
	}
	done := make(chan outcome)
	sending, abort := context.WithCancel(s.ctx)
	go func() {
		defer abort()
		var o outcome
		conn, err := s.db.Conn(ctx)
		if o.err = err; err == nil {
			o.value, o.err = use(sending, conn)
			if classify(o.err) == readOnly {
				// After a failover, only a new connection finds the new primary.
				_ = conn.Raw(func(any) error { return driver.ErrBadConn })
			}
			conn.Close()
		}
		s.slots.free(st)
		select {
		case done <- o:
		case <-ctx.Done():
			// The caller returns on ctx too, and has not received o.
			if st.onLateResult != nil && err == nil && s.ctx.Err() == nil {
				st.onLateResult()
			}
		}
	}()

	select {
	case o := <-done:
		return o.value, o.err
	case <-ctx.Done():
		time.AfterFunc(min(s.settings.Lease/4, time.Second), abort)
		return none, ctx.Err()
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
