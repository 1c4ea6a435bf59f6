package sqllease_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/sqllease"
)

// TestDatabase has the cases that are particular to SQL. They share a server, and
// each has tables of its own.
func TestDatabase(t *testing.T) {
	t.Parallel()
	cases := map[string]func(*testing.T, *store){
		"OneConnectionIsEnough":       oneConnectionIsEnough,
		"KeysAreBytes":                keysAreBytes,
		"ExpiredRowsAreDeleted":       expiredRowsAreDeleted,
		"EpochsRiseIfTheClockIsLate":  epochsRiseIfTheClockIsLate,
		"StampSeesADeletedRow":        stampSeesADeletedRow,
		"AskingAgainOnlyReads":        askingAgainOnlyReads,
		"AGrantAfterAnExpiryIsNew":    aGrantAfterAnExpiryIsNew,
		"LargeRecords":                largeRecords,
		"BatchesShareStatements":      batchesShareStatements,
		"DistantClientGetsItsTurn":    distantClientGetsItsTurn,
		"CutOffClientLocksNoRow":      cutOffClientLocksNoRow,
		"LateAcquireIsNoticed":        lateAcquireIsNoticed,
		"SerializationFailure":        serializationFailure,
		"Deadlock":                    deadlock,
		"RenewalsPassABusyLimit":      renewalsPassABusyLimit,
		"CreateSchemaAtOnce":          createSchemaAtOnce,
		"CreateSchemaWhileInUse":      createSchemaWhileInUse,
		"SchemaInAMigration":          schemaInAMigration,
		"SetUpMistakesSayWhatToDo":    setUpMistakesSayWhatToDo,
		"SemaphoreFormat1":            semaphoreFormat1,
		"SemaphoresAreSwept":          semaphoresAreSwept,
		"PermitPollsOnlyRead":         askingAgainForPermitsOnlyReads,
		"WritesFormat1":               writesFormat1,
		"ReadsFormat1":                readsFormat1,
		"UnreadableRowsAreNotAbsence": unreadableRowsAreNotAbsence,
		"WritesAName":                 writesAName,
		"NamesAreRefused":             namesAreRefused,
		"ListsOnlyOwnTraces":          listsOnlyOwnTraces,
		"ForgetsTransactions":         forgetsTransactions,
		"ForgetWaitsForNoRowLock":     forgetWaitsForNoRowLock,
	}
	eachServer(t, func(t *testing.T, srv *server) {
		// Several cases wait for a clock, so all run at once whatever -parallel is.
		var running sync.WaitGroup
		for name, run := range cases {
			running.Go(func() { t.Run(name, func(t *testing.T) { run(t, srv.newStore(t)) }) })
		}
		running.Wait()
		t.Run("Health", func(t *testing.T) { health(t, srv) })
	})
}

func newLocker(t *testing.T, b core.Backend, opts ...core.Option) *core.Locker {
	locker, err := core.New("shop", b, append([]core.Option{core.WithLease(time.Minute), core.WithStoreTimeout(time.Minute)}, opts...)...)
	must(t, err)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		defer cancel()
		must(t, locker.Close(ctx))
	})
	return locker
}

func oneConnectionIsEnough(t *testing.T, s *store) {
	s.db.SetMaxOpenConns(1)
	s.exec("CREATE TABLE LOCKS_counts (n int)")
	s.exec("INSERT INTO LOCKS_counts VALUES (0)")
	lockers := []*core.Locker{newLocker(t, s.backend(s.db)), newLocker(t, s.backend(s.db))}
	for i := range 50 {
		guard, err := lockers[0].Lock(t.Context(), fmt.Sprint("held:", i))
		must(t, err)
		defer func() { must(t, guard.Unlock()) }()
	}

	// The sections need that connection too, while rivals wait for the key.
	const buyers = 40
	var buying sync.WaitGroup
	for i := range buyers {
		buying.Go(func() {
			locker := lockers[i%2]
			_, _, err := locker.Once(t.Context(), fmt.Sprint("order:", i), nil, func(ctx context.Context) ([]byte, error) {
				return nil, locker.Do(ctx, "stock", func(ctx context.Context) error {
					var n int
					if err := s.db.QueryRowContext(ctx, s.sql("SELECT n FROM LOCKS_counts")).Scan(&n); err != nil {
						return err
					}
					_, err := s.db.ExecContext(ctx, s.sql(fmt.Sprint("UPDATE LOCKS_counts SET n = ", n+1)))
					return err
				})
			})
			if err != nil {
				t.Error(err)
			}
		})
	}
	buying.Wait()
	if n := selectOne[int](s, "SELECT n FROM LOCKS_counts"); n != buyers {
		t.Errorf("the count is %d after %d sections", n, buyers)
	}
}

func keysAreBytes(t *testing.T, s *store) {
	long := string(bytes.Repeat([]byte(rand.Text()), 40)[:core.MaxKeyLen-1])
	keys := []string{
		"a", "A", "a ", "a\x00", " ", "\x00", "á", "a\u0301", "ss", "ß", "\xff", "\xfe", "?", "😀", "😁",
		`\x61`, "61", "'; DROP TABLE LOCKS; --", `\'`, "$now", "$1", "%", long + "a", long + "b",
	}
	renewals, touches := make([]core.RenewRequest, len(keys)), make([]core.SwapRequest, len(keys))
	for _, way := range s.ways() {
		p := openSession(t, s.backend(way.open(t)), core.Settings{Namespace: way.Driver + rand.Text() + "\xff "})
		for i, key := range keys {
			ticket := core.Ticket{Key: key, ID: uint64(i + 1)}
			renewals[i] = core.RenewRequest{Ticket: ticket, Epoch: p.ask(key, ticket.ID, true).Epoch}
			touches[i] = core.SwapRequest{Key: key, Old: []byte(key), New: []byte(key), Keep: time.Hour}
			if got := p.swap(core.SwapRequest{Key: key, New: []byte(key)}); !got.Swapped {
				t.Fatalf("with %q, a first record of %q: %+v", way.Params, key, got)
			}
			if got := p.swap(core.SwapRequest{Key: key, New: []byte("other")}); string(got.Data) != key {
				t.Fatalf("with %q, reading the record of %q: %+v", way.Params, key, got)
			}
		}
		must(t, errors.Join(p.Renew(t.Context(), renewals)...))
		for i, got := range p.Swap(t.Context(), touches) {
			if !got.Swapped {
				t.Errorf("with %q, prolonging the record of %q: %+v", way.Params, keys[i], got)
			}
		}
	}
}

func expiredRowsAreDeleted(t *testing.T, s *store) {
	staying := s.process()
	staying.ask("held", 1, true)
	must(t, staying.swap(core.SwapRequest{Key: "kept", New: []byte("x")}).Err)

	// A process of another namespace leaves rows of each kind behind.
	gone := core.Settings{Namespace: "gone", Lease: 2 * time.Second}
	p := openSession(t, s.backend(s.db), gone)
	before := p.ask("released", 1, true).Epoch
	if err := p.Release(t.Context(), core.ReleaseRequest{Ticket: core.Ticket{Key: "released", ID: 1}}); !errors.Is(err, core.ErrLost) {
		must(t, err)
	}
	p.ask("abandoned\xff", 2, true)
	must(t, p.swap(core.SwapRequest{Key: "brief\xff", New: []byte("x"), Keep: time.Millisecond}).Err)
	must(t, p.Close())
	// These are more than one search finds.
	s.exec(`INSERT INTO RECORDS
		WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 50)
		SELECT 'gone', ` + s.pick("CONCAT(a.i, '.', b.i)::bytea", "CONCAT(a.i, '.', b.i)") + `, 1, 'x', 'x', 0, 0 FROM n a, n b`)

	openSession(t, s.backend(s.db), core.Settings{Lease: time.Second}).swap(core.SwapRequest{Key: "kept", New: []byte("y")})
	s.await("SELECT count(*) FROM LOCKS", 1)
	s.await("SELECT count(*) FROM RECORDS", 1)

	staying.ask("held", 2, false)
	if got := staying.swap(core.SwapRequest{Key: "kept", New: []byte("z")}); string(got.Data) != "x" {
		t.Errorf("the record that had not expired is now %+v", got)
	}
	if after := openSession(t, s.backend(s.db), gone).ask("released", 1, true).Epoch; after <= before {
		t.Errorf("epoch %d after the row was deleted, and %d before", after, before)
	}
}

func epochsRiseIfTheClockIsLate(t *testing.T, s *store) {
	p := s.process()
	p.ask("k", 1, true)
	p.release("k", 1)
	s.exec("UPDATE LOCKS SET epoch = epoch + 3600000000") // as if the clock had stepped back an hour
	last := selectOne[int64](s, "SELECT epoch FROM LOCKS")

	second := p.ask("k", 2, true).Epoch
	yielded, err := p.Yield(t.Context(), core.YieldRequest{Release: core.ReleaseRequest{Ticket: core.Ticket{Key: "k", ID: 2}}, Acquire: queueFor("k", 3)})
	must(t, err)
	p.release("k", 3)
	if third, fourth := yielded.Acquire.Epoch, p.ask("k", 4, true).Epoch; second <= last || third <= second || fourth <= third {
		t.Errorf("epochs %d, %d, %d, %d do not rise", last, second, third, fourth)
	}
}

func stampSeesADeletedRow(t *testing.T, s *store) {
	reader := s.process()
	writer := openSession(t, s.backend(s.db), core.Settings{Lease: time.Second})
	withoutRow, err := reader.Stamp(t.Context(), "k")
	must(t, err)
	reader.ask("k", 1, true)
	reader.release("k", 1)
	withRow, err := reader.Stamp(t.Context(), "k")
	must(t, err)
	s.exec("UPDATE LOCKS SET expires_at = 0") // so as not to wait out the reader's lease

	writer.ask("k", 1, true)
	s.await("SELECT count(*) FROM LOCKS", 0)
	for _, stamp := range []int64{withoutRow, withRow} {
		if valid, err := reader.Validate(t.Context(), "k", stamp); valid || err != nil || stamp == 0 {
			t.Errorf("stamp %d after a writer came and its row went: valid is %v, error %v", stamp, valid, err)
		}
	}
}

func askingAgainOnlyReads(t *testing.T, s *store) {
	holder, waiter := s.process(), s.process()
	holder.ask("k", 1, true)
	waiter.ask("k", 1, false)
	// A far deadline stands for slack that is not spent, however slow this test is.
	s.exec("UPDATE LOCKS SET queue = CONCAT(SUBSTRING(queue FROM 1 FOR 123), '8000000000000000;')")

	tx := s.lockRow("k") // any write would now wait
	defer func() { _ = tx.Rollback() }()
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	for range 3 {
		if got, err := waiter.Acquire(ctx, queueFor("k", 1)); err != nil || got.Granted || got.AskWithin <= 0 {
			t.Fatalf("asking again: %+v, %v", got, err)
		}
	}
}

// Waiters poll by the age of the grant, which must not include that of a dead holder's.
func aGrantAfterAnExpiryIsNew(t *testing.T, s *store) {
	dead, next, last := s.process(), s.process(), s.process()
	dead.ask("k", 1, true)
	next.ask("k", 1, false)
	last.ask("k", 1, false)
	// All three came long ago, and the first has expired.
	s.exec(`UPDATE LOCKS SET moved_at = 1, queue = CONCAT(SUBSTRING(queue FROM 1 FOR 53), '1000000000000000;',
		SUBSTRING(queue FROM 71 FOR 36), '1000000000000000 8000000000000000;', SUBSTRING(queue FROM 141))`)
	began := time.Now()
	if got := last.ask("k", 1, false); got.Ahead != 1 || got.AskWithin > time.Since(began)+time.Millisecond {
		t.Errorf("got %+v, want to be next and to ask again at once", got)
	}
}

func largeRecords(t *testing.T, s *store) {
	result := make([]byte, 6<<20)
	rand.Read(result)
	for i, way := range s.ways() {
		p := openSession(t, s.backend(way.open(t)), core.Settings{})
		key := fmt.Sprint(i)
		claim := core.SwapRequest{Key: key, New: []byte("running"), Live: true}
		save := core.SwapRequest{Key: key, Old: claim.New, New: result}
		for _, req := range []core.SwapRequest{claim, save} {
			if got := p.swap(req); !got.Swapped {
				t.Fatalf("with %q, writing %d bytes: %v", way.Params, len(req.New), got.Err)
			}
		}
		if got := p.swap(claim); !bytes.Equal(got.Data, result) || got.Live {
			t.Errorf("with %q, read %d other bytes, live %v, error %v", way.Params, len(got.Data), got.Live, got.Err)
		}
	}
	if s.Dialect == sqllease.MySQL {
		err := s.process().swap(core.SwapRequest{Key: "k", New: make([]byte, 16<<20)}).Err
		wantAdvice(t, err, "raise max_allowed_packet")
	}
}
