package sqllease_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/sqllease"
)

// Users have these tables. The files change only with a new stored format.
func TestSchemaIsPinned(t *testing.T) {
	for file, dialect := range map[string]sqllease.Dialect{"testdata/postgres.sql": sqllease.PostgreSQL, "testdata/mysql.sql": sqllease.MySQL} {
		want, err := os.ReadFile(file)
		must(t, err)
		statements, err := sqllease.New(nil, dialect).Schema()
		must(t, err)
		if got := strings.Join(statements, "\n\n") + "\n"; got != string(want) {
			t.Errorf("the schema differs from %s:\n%s", file, got)
		}
	}
}

func TestBadArguments(t *testing.T) {
	bad := map[*sqllease.Backend]string{
		sqllease.New(nil, 0): "pass sqllease.PostgreSQL or sqllease.MySQL",
		sqllease.New(nil, sqllease.MySQL, sqllease.WithMaxConns(0)): "at least 1",
	}
	for _, prefix := range []string{"", " a", "a\n", "a b", "a.", ".a", "a.b.c", `"a"`, "`a`", "a;--", "$now", "a?", "é", strings.Repeat("a", 49)} {
		bad[sqllease.New(nil, sqllease.PostgreSQL, sqllease.WithTablePrefix(prefix))] = fmt.Sprintf("bad table prefix %q: use 1 to 48", prefix)
	}
	for b, want := range bad {
		_, schemaErr := b.Schema()
		_, newErr := core.New("shop", b)
		for _, err := range []error{schemaErr, newErr, b.CreateSchema(t.Context())} {
			wantText(t, err, want)
		}
	}

	_, err := core.New("shop", sqllease.New(nil, sqllease.MySQL))
	wantText(t, err, "*sql.DB is nil")
}

func wantText(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got error %v, want one that says %q", err, text)
	}
}

// wantAdvice wants an error that says what to do and is not an outage.
func wantAdvice(t *testing.T, err error, text string) {
	t.Helper()
	wantText(t, err, text)
	if !errors.Is(err, errors.ErrUnsupported) || errors.Is(err, core.ErrUnavailable) {
		t.Errorf("%v: want ErrUnsupported and no ErrUnavailable", err)
	}
}

func createSchemaAtOnce(t *testing.T, s *store) {
	for round := range 5 {
		b := sqllease.New(s.db, s.Dialect, sqllease.WithTablePrefix(fmt.Sprint(s.prefix, round)))
		var creating sync.WaitGroup
		for range 8 {
			creating.Go(func() {
				if err := b.CreateSchema(t.Context()); err != nil {
					t.Error(err)
				}
			})
		}
		creating.Wait()
		openSession(t, b, core.Settings{}).ask("k", 1, true)
	}
}

func createSchemaWhileInUse(t *testing.T, s *store) {
	p := s.process()
	p.ask("k", 1, true)
	writer := s.lockRow("k")
	_, err := writer.ExecContext(t.Context(), s.sql("DELETE FROM RECORDS"))
	must(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	must(t, s.backend(s.db).CreateSchema(ctx))
	must(t, writer.Rollback())
	p.ask("k", 2, false)
}

func schemaInAMigration(t *testing.T, s *store) {
	s.exec("CREATE SCHEMA " + s.pick(`"Ops-1"`, "`Ops-1`"))
	b := sqllease.New(s.db, s.Dialect, sqllease.WithTablePrefix("Ops-1."+strings.Repeat("Z", 48)))
	statements, err := b.Schema()
	must(t, err)
	for _, statement := range statements {
		s.exec(statement)
	}
	p := openSession(t, b, core.Settings{Lease: 2 * time.Second})
	p.ask("k", 1, true)
	must(t, p.swap(core.SwapRequest{Key: "k", New: []byte("x"), Keep: time.Millisecond}).Err)
	for _, table := range []string{"_locks", "_records"} {
		s.await(fmt.Sprintf("SELECT count(*) FROM "+s.pick(`"Ops-1"."%s"`, "`Ops-1`.`%s`"), strings.Repeat("Z", 48)+table), 0)
	}
}

func setUpMistakesSayWhatToDo(t *testing.T, s *store) {
	s.exec("CREATE TABLE taken_locks (id int)")
	s.exec("CREATE TABLE taken_records (id int)")
	type mistake struct {
		backend *sqllease.Backend
		advice  string
	}
	mistakes := []mistake{
		{sqllease.New(s.db, s.Dialect), "call CreateSchema"},
		{sqllease.New(s.db, s.Dialect, sqllease.WithTablePrefix("taken")), "change WithTablePrefix"},
		{sqllease.New(s.db, sqllease.PostgreSQL+sqllease.MySQL-s.Dialect), "check the dialect"},
	}
	if s.Dialect == sqllease.MySQL {
		mistakes = append(mistakes, mistake{s.backend(s.with("autocommit", "0").open(t)), "set autocommit=1"})
	} else {
		s.exec("CREATE ROLE guest LOGIN")
		guest := s.client
		guest.User = "guest"
		mistakes = append(mistakes, mistake{s.backend(guest.open(t)), "needs SELECT, INSERT, UPDATE and DELETE"})
	}
	for _, m := range mistakes {
		locker := newLocker(t, m.backend)
		err := locker.Do(t.Context(), "k", func(context.Context) error { return errors.New("ran") }, core.LocalOnOutage())
		wantAdvice(t, err, m.advice)
		_, _, err = locker.Once(t.Context(), "k", nil, func(context.Context) ([]byte, error) { return nil, errors.New("ran") })
		wantAdvice(t, err, m.advice)
	}
	wantAdvice(t, sqllease.New(s.db, s.Dialect, sqllease.WithTablePrefix("absent.t")).CreateSchema(t.Context()), "the schema for")

	// The same Locker works once the mistake is mended.
	locker := newLocker(t, mistakes[0].backend)
	nothing := func(context.Context) error { return nil }
	wantAdvice(t, locker.Do(t.Context(), "k", nothing), "call CreateSchema")
	must(t, mistakes[0].backend.CreateSchema(t.Context()))
	must(t, locker.Do(t.Context(), "k", nothing))
}
