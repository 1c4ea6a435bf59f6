package main

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"testing"
	"time"

	_ "github.com/go-sql-driver/mysql"
	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/jmoiron/sqlx"
	gormmysql "gorm.io/driver/mysql"
	gormpostgres "gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/internal/testrig/testsql"
	"github.com/tierlock/tierlock/core/sqllease"
)

// A Note is the row that each library writes.
type Note struct{ Author string }

// noteQueries has the shape of what sqlc generates with emit_prepared_queries.
type noteQueries struct {
	tx     *sql.Tx
	insert *sql.Stmt
}

func (q *noteQueries) WithTx(tx *sql.Tx) *noteQueries { return &noteQueries{tx, q.insert} }

func (q *noteQueries) AddNote(ctx context.Context, author string) error {
	_, err := q.tx.StmtContext(ctx, q.insert).ExecContext(ctx, author)
	return err
}

type noteWriter func(ctx context.Context, tx *sql.Tx, note Note) error

// noteWriters runs each library on a *sql.Tx, as docs/idempotency.md shows.
func noteWriters(t *testing.T, db *sql.DB, driver string, dialector gorm.Dialector) map[string]noteWriter {
	dbx := sqlx.NewDb(db, driver)
	insert := dbx.Rebind("INSERT INTO notes (author) VALUES (?)")
	prepared, err := db.Prepare(insert)
	if err != nil {
		t.Fatal(err)
	}
	queries := &noteQueries{insert: prepared}
	orm, err := gorm.Open(dialector)
	if err != nil {
		t.Fatal(err)
	}
	return map[string]noteWriter{
		"sql": func(ctx context.Context, tx *sql.Tx, note Note) error {
			_, err := tx.ExecContext(ctx, insert, note.Author)
			return err
		},
		"sqlc": func(ctx context.Context, tx *sql.Tx, note Note) error {
			return queries.WithTx(tx).AddNote(ctx, note.Author)
		},
		"sqlx": func(ctx context.Context, tx *sql.Tx, note Note) error {
			txx := &sqlx.Tx{Tx: tx, Mapper: dbx.Mapper}
			query, args, err := dbx.BindNamed("INSERT INTO notes (author) VALUES (:author)", note)
			if err == nil {
				_, err = txx.ExecContext(ctx, query, args...)
			}
			if err != nil {
				return err
			}
			return txx.GetContext(ctx, &note, dbx.Rebind("SELECT * FROM notes WHERE author = ?"), note.Author)
		},
		"GORM": func(ctx context.Context, tx *sql.Tx, note Note) error {
			session := orm.WithContext(ctx)
			session.Statement.ConnPool = tx
			return session.Create(&note).Error
		},
	}
}

func TestLibrariesRunOnTheTransaction(t *testing.T) {
	for name, start := range testsql.Servers() {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := start(t)
			db, err := sql.Open(server.Driver, server.DSN())
			if err != nil {
				t.Fatal(err)
			}
			defer db.Close()
			records, dialector := sqllease.New(db, sqllease.PostgreSQL), gormpostgres.New(gormpostgres.Config{Conn: db})
			if server.Driver == "mysql" {
				records, dialector = sqllease.New(db, sqllease.MySQL), gormmysql.New(gormmysql.Config{Conn: db})
			}
			_, created := db.Exec("CREATE TABLE notes (author varchar(16))")
			locker, err := core.New("shop", records, core.WithStoreTimeout(time.Minute))
			if err := errors.Join(err, created, records.CreateSchema(t.Context())); err != nil {
				t.Fatal(err)
			}
			defer locker.Close(context.Background())

			errLate := errors.New("failed after the write")
			for library, write := range noteWriters(t, db, server.Driver, dialector) {
				// A rollback, a commit and a replay.
				for i, call := range []struct {
					err   error
					notes int
				}{{errLate, 0}, {nil, 1}, {nil, 1}} {
					_, _, err := locker.Once(t.Context(), library, nil, func(ctx context.Context) ([]byte, error) {
						tx, err := records.Tx(ctx)
						if err == nil {
							err = write(ctx, tx, Note{library})
						}
						return nil, cmp.Or(err, call.err)
					}, core.Transactional())
					var notes int
					counted := db.QueryRow("SELECT COUNT(*) FROM notes WHERE author = '" + library + "'").Scan(&notes)
					if !errors.Is(err, call.err) || counted != nil || notes != call.notes {
						t.Errorf("%s, call %d: got %v and %d notes (%v), want %v and %d", library, i, err, notes, counted, call.err, call.notes)
					}
				}
			}
		})
	}
}
