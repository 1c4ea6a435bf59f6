package sqllease_test

import (
	"fmt"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/tierlock/tierlock/core"
)

// These cases pin what is stored, because two releases share tables during an
// upgrade. Rows that differ from these need a new number in their format column.

const (
	goldenSession = "0123456789abcdef"
	helloDigest   = "2cf24dba5fb0a30e26e83b2ac5b9e29e1b161e5c1fa7425e73043362938b9824"
)

func (s *store) unhex(digits string) string {
	return fmt.Sprintf(s.pick("decode('%s', 'hex')", "UNHEX('%s')"), digits)
}

func writesFormat1(t *testing.T, s *store) {
	p := openSession(t, s.backend(s.db), core.Settings{ID: goldenSession})
	first := queueFor("stock:42", 42)
	first.Trace = "c0ffee"
	granted, err := p.Acquire(t.Context(), first)
	must(t, err)
	// The server runs on this machine, so it has this clock.
	if age := time.Since(time.UnixMicro(granted.Epoch)); age.Abs() > 5*time.Minute {
		t.Errorf("epoch %d is %v from now, and should be Unix microseconds", granted.Epoch, age)
	}
	_, err = p.AcquireShared(t.Context(), queueFor("stock:42", 43))
	must(t, err)

	row := selectOne[string](s, `SELECT CONCAT(format, '|', queue, '|', epoch, '|', trace, '|', moved_at, '|', expires_at)
		FROM LOCKS WHERE namespace = 'shop' AND name = 'stock:42'`)
	got := regexp.MustCompile(`\b\d{16}\b([ ;|]|$)`).ReplaceAllStringFunc(row, func(field string) string {
		at, err := strconv.ParseInt(field[:16], 10, 64)
		must(t, err)
		switch after := time.Duration(at-granted.Epoch) * time.Microsecond; {
		case after == 0:
			return "EPOCH" + field[16:]
		case after > 0 && after < 5*time.Minute:
			return "LATER" + field[16:]
		case after >= 10*time.Minute && after < 15*time.Minute:
			return "LEASE" + field[16:]
		}
		return field
	})
	const want = "1|0123456789abcdef-000000000000002a x EPOCH LEASE;0123456789abcdef-000000000000002b s LATER LEASE;|EPOCH|c0ffee|EPOCH|LEASE"
	if got != want {
		t.Errorf("the lock's row is\n%s, or\n%s, want\n%s", row, got, want)
	}

	must(t, p.swap(core.SwapRequest{Key: "order:7", New: []byte("hello"), Live: true, Keep: time.Hour}).Err)
	written := selectOne[int64](s, `SELECT live_until - 600000000 FROM RECORDS
		WHERE namespace = 'shop' AND name = 'order:7' AND format = 1 AND data = 'hello'
		AND digest = `+s.unhex(helloDigest)+` AND expires_at - live_until = 3000000000`)
	if age := time.Since(time.UnixMicro(written)); age.Abs() > 5*time.Minute {
		t.Errorf("by its live_until, the record was written %v ago", age)
	}
}

func readsFormat1(t *testing.T, s *store) {
	s.exec(`INSERT INTO LOCKS (namespace, name, format, queue, epoch, trace, moved_at, expires_at) VALUES ('shop', 'k', 1, '` +
		`ffffffffffffffff-0000000000000001 x 1000000000000001 1000000010000000;` + // expired
		`ffffffffffffffff-0000000000000002 s 1000000000000002 8000000000000000;` +
		`0123456789abcdef-000000000000002a s 1000000000000003 8000000000000000;` +
		`0123456789abcdef-000000000000002b x 1000000000000004 8000000000000000;` +
		`', 1000000000000004, 'c0ffee', 1000000000000000, 8000000000000000)`)
	s.exec(`INSERT INTO RECORDS (namespace, name, format, data, digest, live_until, expires_at)
		VALUES ('shop', 'k', 1, 'hello', ` + s.unhex(helloDigest) + `, 8000000000000000, 8000000000000000)`)

	p := openSession(t, s.backend(s.db), core.Settings{ID: goldenSession})
	got, err := p.AcquireShared(t.Context(), queueFor("k", 42))
	if want := (core.AcquireResult{Granted: true, Epoch: 1000000000000003, Trace: "c0ffee"}); got != want || err != nil {
		t.Errorf("got %+v, %v, want %+v", got, err, want)
	}
	p.ask("k", 43, false)
	if got := p.swap(core.SwapRequest{Key: "k", New: []byte("other")}); string(got.Data) != "hello" || !got.Live || got.Keep < 24*time.Hour {
		t.Errorf("the record reads as %+v", got)
	}
}

func unreadableRowsAreNotAbsence(t *testing.T, s *store) {
	s.exec(`INSERT INTO LOCKS VALUES ('shop', 'newer', 2, '', 1, '', 0, 8000000000000000),
		('shop', 'damaged', 1, 'junk', 1, '', 0, 8000000000000000)`)
	s.exec(`INSERT INTO RECORDS VALUES ('shop', 'newer', 2, 'hello', ` + s.unhex(helloDigest) + `, 0, 0),
		('shop', 'damaged', 1, 'jello', ` + s.unhex(helloDigest) + `, 0, 8000000000000000)`)
	p := s.process()

	for key, advice := range map[string]string{"newer": "upgrade tierlock", "damaged": "delete it"} {
		_, err := p.Acquire(t.Context(), queueFor(key, 1))
		wantAdvice(t, err, advice)
		_, err = p.Stamp(t.Context(), key)
		wantAdvice(t, err, advice)
	}
	for _, old := range []string{"", "hello"} {
		wantAdvice(t, p.swap(core.SwapRequest{Key: "newer", Old: []byte(old), New: []byte("hello")}).Err, "upgrade tierlock")
	}
	if got := p.swap(core.SwapRequest{Key: "damaged", New: []byte("other")}); got.Swapped || len(got.Data) > 0 || got.Err != nil {
		t.Errorf("a damaged record reads as %+v", got)
	}
	if n := selectOne[int](s, `SELECT (SELECT count(*) FROM LOCKS WHERE format = 2 AND queue = '' AND epoch = 1) +
		(SELECT count(*) FROM RECORDS WHERE format = 2 AND expires_at = 0)`); n != 2 {
		t.Errorf("%d of the 2 newer rows are unchanged", n)
	}
}
