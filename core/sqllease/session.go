package sqllease

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tierlock/tierlock/core"
)

var _ interface {
	core.SharedSession
	core.YieldSession
	core.StampSession
	core.RecordSession
} = (*session)(nil)

// A session keeps nothing that safety depends on: every answer comes from a row.
type session struct {
	*Backend
	settings  core.Settings
	namespace []byte
	opened    time.Time

	// A ticket is written to last for ttl microseconds, a little more than
	// lease. While it has more than lease left, a repeated Acquire only reads.
	lease, ttl int64

	// waiting has the latest sighting for the ID of each ticket that is probably in its
	// queue, and so decides whether Acquire begins with a read or a write. For the
	// core.Ticket of a semaphore, it has a permitSighting.
	waiting sync.Map
	// storingHolders says that a SetPermits is using a connection without a slot.
	storingHolders atomic.Bool

	// maxStatement is in bytes, and 0 until the server's settings are checked.
	maxStatement atomic.Int64
	// failsFast says whether a claim can decline to wait for a row, and is nil until known.
	failsFast atomic.Pointer[bool]

	ctx     context.Context // ends at Close
	cancel  context.CancelFunc
	start   sync.Once // of the sweeper
	sweeper sync.WaitGroup
}

func newSession(b *Backend, settings core.Settings) *session {
	s := &session{
		Backend:   b,
		settings:  settings,
		namespace: []byte(settings.Namespace),
		opened:    time.Now(),
		lease:     ceilMicros(settings.Lease),
		ttl:       ceilMicros(settings.Lease + min(settings.Lease/16, 250*time.Millisecond)),
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s
}

// Close cancels the statements in flight, and does not wait for a driver that is
// slow to notice.
func (s *session) Close() error {
	s.cancel()
	s.start.Do(func() {})
	s.sweeper.Wait()
	return nil
}

// checkServer checks the server's settings before the session's first statement, and
// starts the sweeper. It returns the most bytes that a statement may have.
func (s *session) checkServer(ctx context.Context) (int64, error) {
	if limit := s.maxStatement.Load(); limit != 0 {
		return limit, nil
	}
	limit, err := run(ctx, s, statement{template: s.dialect.settings}, func(ctx context.Context, conn *sql.Conn, text string, _ []any) (limit int64, err error) {
		var autocommit bool
		var modes sql.NullString
		if err := conn.QueryRowContext(ctx, text).Scan(&autocommit, &limit, &modes); err != nil {
			return 0, err
		}
		if !autocommit {
			return 0, fmt.Errorf("autocommit is off, so no lease would be committed: set autocommit=1 in the DSN (%w)", errors.ErrUnsupported)
		}
		for mode := range strings.SplitSeq(modes.String, ",") {
			if mode == "ORACLE" || mode == "EMPTY_STRING_IS_NULL" {
				return 0, fmt.Errorf("sql_mode has %s, under which an empty queue would be NULL: set sql_mode without it in the DSN (%w)", mode, errors.ErrUnsupported)
			}
		}
		return limit, nil
	})
	if err != nil {
		return 0, err
	}
	s.maxStatement.Store(limit)
	s.start.Do(func() { s.sweeper.Go(s.sweepLoop) })
	return limit, nil
}
