package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tierlock/tierlock/core/internal/testrig/testserver"
)

// A stage is a point in a batch's transaction at which a test can stop it.
type stage string

const beforeCommit, inCommit stage = "before_commit", "in_commit"

// gates makes each newcomer's order wait, at each stage, for an advisory lock that
// is named after the two.
const gates = `
CREATE FUNCTION pass_gate() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
	PERFORM pg_advisory_xact_lock(hashtextextended(TG_NAME || NEW.reference, 0));
	RETURN NULL;
END $$;
CREATE TRIGGER before_commit AFTER INSERT ON orders
	FOR EACH ROW WHEN (NEW.buyer LIKE 'newcomer%') EXECUTE FUNCTION pass_gate();
CREATE CONSTRAINT TRIGGER in_commit AFTER INSERT ON orders INITIALLY DEFERRED
	FOR EACH ROW WHEN (NEW.buyer LIKE 'newcomer%') EXECUTE FUNCTION pass_gate()`

// A stopped batch holds the key, and waits inside PostgreSQL.
type stopped struct {
	purchase               // one of those in it
	code     <-chan string // of that purchase's answer
	release  func()
}

// stopBatch sends a newcomer to n, and stops its batch. It reports false if the
// newcomer was answered first.
func (f *fleet) stopBatch(n *node, at stage, patience time.Duration) (s stopped, ok bool) {
	ctx, p, code := f.t.Context(), f.newcomer(), make(chan string, 1)
	gate, err := f.pool.Begin(ctx)
	must(f.t, err)
	s = stopped{p, code, func() { _ = gate.Rollback(ctx) }} // the second time, it does nothing
	f.t.Cleanup(s.release)
	_, err = gate.Exec(ctx, `SELECT pg_advisory_xact_lock(hashtextextended($1, 0))`, string(at)+p.reference)
	must(f.t, err)

	f.callers.Go(func() { code <- f.call(n, p, patience) })
	blocked := fmt.Sprintf(`SELECT count(*) FROM pg_stat_activity WHERE %d = ANY(pg_blocking_pids(pid))`, gate.Conn().PgConn().PID())
	testserver.Await(f.t, "the batch to reach its gate", func(context.Context) error {
		if ok = f.number(blocked) > 0; ok || len(code) > 0 {
			return nil
		}
		return errors.New("it has not")
	})
	if !ok {
		s.release()
	}
	return s, ok
}
