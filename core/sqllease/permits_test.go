package sqllease_test

import (
	"context"
	"errors"
	"regexp"
	"testing"
	"time"

	"github.com/tierlock/tierlock/core"
)

// goldenSemaphore is "permits:" and the SHA-256 of "4:shopk".
const goldenSemaphore = "permits:14478aeb835ce0f3cf9005ce492e30e27805cc94f3091adc0870d74e9d718357"

// permits returns the request of a ticket for "k" under a limit of 20, before its first version.
func permits(id uint64) *core.PermitRequest {
	return &core.PermitRequest{Ticket: core.Ticket{Key: "k", ID: id}, Turn: 1, Limit: 20}
}

// trySet sends req's next version.
func (p *process) trySet(ctx context.Context, req *core.PermitRequest, held, wanted int) core.PermitResult {
	req.Version, req.Held, req.Wanted = req.Version+1, held, wanted
	return p.abilities.(core.PermitSession).SetPermits(ctx, []core.PermitRequest{*req})[0]
}

func (p *process) set(req *core.PermitRequest, held, wanted int) core.PermitResult {
	p.t.Helper()
	result := p.trySet(p.t.Context(), req, held, wanted)
	must(p.t, result.Err)
	return result
}

// This pins what is stored, like the cases of format_test.go.
func semaphoreFormat1(t *testing.T, s *store) {
	p := openSession(t, s.backend(s.db), core.Settings{ID: goldenSession})
	holds := func(want string) {
		t.Helper()
		row := selectOne[string](s, `SELECT CONCAT(format, '|', queue, '|', epoch, '|', trace, '|', expires_at)
			FROM LOCKS WHERE namespace = '' AND name = '`+goldenSemaphore+`'`)
		if got := regexp.MustCompile(`\b[1-7]\d{15}\b`).ReplaceAllString(row, "TIME"); got != want {
			t.Errorf("the semaphore's row is\n%s, want\n%s", got, want)
		}
	}
	req := permits(42)
	req.Trace = "c0ffee"
	p.set(req, 0, 12)
	holds("1|0123456789abcdef-000000000000002a 00000000000000000001 00000000000000000001 00000 00012 TIME;|0|c0ffee|TIME")

	const other = "ffffffffffffffff-0000000000000002 00000000000000000001 00000000000000000001 00004 00010 8000000000000000;"
	const expired = "ffffffffffffffff-0000000000000001 00000000000000000001 00000000000000000001 00005 00000 1000000000000000;"
	s.exec(`UPDATE LOCKS SET queue = CONCAT(queue, '` + expired + other + `')`)
	req.Turn++
	if got := p.set(req, 2, 7); got.Ahead != 14 || got.AskWithin <= 0 {
		t.Errorf("got %+v, want 14 permits ahead", got)
	}
	holds("1|" + other + "0123456789abcdef-000000000000002a 00000000000000000002 00000000000000000002 00002 00007 TIME;|0|c0ffee|TIME")

	// As after a failover to a replica that missed the turn in which the permits were taken.
	forgotten := *req
	forgotten.Turn, forgotten.Taken = 10, 10
	if err := p.trySet(t.Context(), &forgotten, 2, 0).Err; !errors.Is(err, core.ErrLost) {
		t.Errorf("a ticket whose turn was forgotten got %v", err)
	}
	req.Taken = req.Turn
	p.set(req, 2, 1)

	s.exec(`UPDATE LOCKS SET queue = CONCAT(queue, 'junk')`)
	wantAdvice(t, p.trySet(t.Context(), req, 2, 1).Err, "delete it")
	s.exec(`UPDATE LOCKS SET format = 2, queue = 'newer', expires_at = 0`)
	wantAdvice(t, p.trySet(t.Context(), permits(43), 0, 1).Err, "upgrade tierlock")
	holds("2|newer|0|c0ffee|0")
}

func semaphoresAreSwept(t *testing.T, s *store) {
	holder := permits(1)
	staying := s.process()
	staying.set(holder, 0, 1)
	gone := openSession(t, s.backend(s.db), core.Settings{Namespace: "gone", Lease: time.Second})
	gone.set(permits(1), 0, 1)
	s.await("SELECT count(*) FROM LOCKS", 1)
	staying.set(holder, 1, 0)
}

func askingAgainForPermitsOnlyReads(t *testing.T, s *store) {
	holder, waiter, req := s.process(), s.process(), permits(1)
	holder.set(permits(1), 0, 20)
	waiter.set(req, 0, 1)
	// A far deadline stands for slack that is not spent, however slow this test is.
	s.exec("UPDATE LOCKS SET queue = CONCAT(SUBSTRING(queue FROM 1 FOR 193), '8000000000000000;')")

	tx, err := s.db.BeginTx(t.Context(), nil)
	must(t, err)
	defer func() { _ = tx.Rollback() }()
	_, err = tx.ExecContext(t.Context(), s.sql("UPDATE LOCKS SET epoch = 1")) // any write would now wait
	must(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	for range 3 {
		if got := waiter.trySet(ctx, req, 0, 1); got.Err != nil || got.Ahead != 20 || got.AskWithin <= 0 {
			t.Fatalf("asking again: %+v", got)
		}
	}
}
