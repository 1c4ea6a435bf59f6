package sqllease

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
)

// An executor is a connection, or a transaction.
type executor interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
	PrepareContext(ctx context.Context, query string) (*sql.Stmt, error)
}

// largeBlob is the size from which a statement is worth a round trip to check its limit.
const largeBlob = 256 << 10

var errPacketTooLarge = errors.New("the statement would pass the server's limit")

// execOn runs a bound statement, and returns the number of rows that it changed.
//
// MySQL drops a connection that sends more than max_allowed_packet, which looks like an
// outage. So a large statement is first checked against its own connection's limit. A
// driver that interpolates may double a blob by escaping it, so one that fits only as it
// is goes in a prepared statement.
func (s *session) execOn(ctx context.Context, conn executor, text string, values []any) (int64, error) {
	var size int64
	for _, value := range values {
		if data, ok := value.([]byte); ok {
			size += int64(len(data))
		}
	}
	limit := s.maxStatement.Load()
	if s.dialect == &mysql && size >= largeBlob {
		if err := conn.QueryRowContext(ctx, "SELECT @@max_allowed_packet").Scan(&limit); err != nil {
			return 0, err
		}
	}
	switch {
	case s.dialect != &mysql || size == 0 || 2*size+statementRoom <= limit:
		return rowsAffected(conn.ExecContext(ctx, text, values...))
	case size+statementRoom > limit:
		return 0, fmt.Errorf("%w: %d bytes of data, and a limit of %d", errPacketTooLarge, size, limit)
	}
	prepared, err := conn.PrepareContext(ctx, text)
	if err != nil {
		return 0, err
	}
	defer prepared.Close()
	return rowsAffected(prepared.ExecContext(ctx, values...))
}

func rowsAffected(result sql.Result, err error) (int64, error) {
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}
