// Package testsql starts PostgreSQL, MariaDB and MySQL for tests. It follows the
// rules of package testserver.
//
// It imports no driver, so that the root module needs none. The test must import
// those that register the names "pgx" and "mysql".
package testsql

import (
	"context"
	"database/sql"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"github.com/tierlock/tierlock/core/internal/testrig/testserver"
)

// A Server is a real database on loopback. It writes each commit to its files,
// so that it survives being killed, but does not wait for the disk.
type Server struct {
	*testserver.Process
	Endpoint
}

// An Endpoint says how to connect to a server.
type Endpoint struct {
	Oracle bool // MySQL rather than MariaDB
	Driver string
	Addr   string
	User   string
	Params string // appended to the DSN's query, each as "&name=value"
}

// DSN returns the data source name for [sql.Open].
func (e Endpoint) DSN() string {
	if e.Driver == "mysql" {
		return fmt.Sprintf("%s@tcp(%s)/shop?tls=false%s", e.User, e.Addr, e.Params)
	}
	return fmt.Sprintf("postgres://%s@%s/postgres?sslmode=disable%s", e.User, e.Addr, e.Params)
}

// Servers returns, by name, how to start PostgreSQL and MariaDB, and Oracle's
// MySQL too if TIERLOCK_MYSQL_SERVER is the path of its mysqld.
func Servers() map[string]func(testing.TB) *Server {
	starts := map[string]func(testing.TB) *Server{"PostgreSQL": startPostgres, "MariaDB": startMariaDB}
	if os.Getenv("TIERLOCK_MYSQL_SERVER") != "" {
		starts["MySQL"] = startMySQL
	}
	return starts
}

func startPostgres(tb testing.TB) *Server {
	initdb := testserver.Find(tb, "initdb", "/usr/lib/postgresql/*/bin", "/usr/pgsql-*/bin")
	dir, port := testserver.UnprivilegedDir(tb), testserver.Port(tb)
	testserver.Run(tb, testserver.Command{
		Path: initdb, Dir: dir, Unprivileged: true,
		Args: []string{"-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"},
	})
	return start(tb, Endpoint{Driver: "pgx", Addr: testserver.Loopback(port), User: "postgres"}, testserver.Command{
		Path: filepath.Join(filepath.Dir(initdb), "postgres"), Dir: dir,
		Args: []string{"-D", "data", "-h", "127.0.0.1", "-p", strconv.Itoa(port), "-k", "", "-F", "-N", "300"},
		// This is a crash too, but one that takes the server's children with it.
		StopSignal: syscall.SIGQUIT,
	})
}

func startMariaDB(tb testing.TB) *Server {
	// Without grant tables it starts in an empty folder.
	return startMysqld(tb, testserver.Find(tb, "mariadbd", "/usr/sbin", "/usr/libexec"), testserver.UnprivilegedDir(tb),
		"--skip-grant-tables", "--innodb-log-file-size=32M")
}

func startMysqld(tb testing.TB, path, dir string, args ...string) *Server {
	port := testserver.Port(tb)
	scratch := testserver.UnprivilegedDir(tb) // a server that starts deletes all temporary tables in its tmpdir
	setUp := filepath.Join(scratch, "init.sql")
	if err := os.WriteFile(setUp, []byte("CREATE DATABASE IF NOT EXISTS shop;\n"), 0o644); err != nil {
		tb.Fatal(err)
	}
	return start(tb, Endpoint{Driver: "mysql", Addr: testserver.Loopback(port), User: "root"}, testserver.Command{
		Path: path, Dir: dir,
		Args: append([]string{
			"--no-defaults", "--datadir=" + dir, "--socket=" + filepath.Join(dir, "socket"), "--init-file=" + setUp,
			"--bind-address=127.0.0.1", "--port=" + strconv.Itoa(port), "--max-connections=300",
			"--innodb-flush-log-at-trx-commit=2", "--max-allowed-packet=16M", "--tmpdir=" + scratch,
		}, args...),
		StopSignal: syscall.SIGKILL,
	})
}

func start(tb testing.TB, e Endpoint, command testserver.Command) *Server {
	command.Unprivileged = true
	command.Ready = func(ctx context.Context) error {
		db, err := sql.Open(e.Driver, e.DSN())
		if err != nil {
			return err
		}
		defer db.Close()
		return db.PingContext(ctx)
	}
	srv := &Server{testserver.Start(tb, command), e}
	tb.Cleanup(srv.Stop)
	return srv
}
