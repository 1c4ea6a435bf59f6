package testsql

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/tierlock/tierlock/core/internal/testrig/testserver"
)

// StartPgBouncer puts PgBouncer in front of a PostgreSQL server, in transaction mode.
// Each transaction gets the next of its connections, which keep no prepared statements
// for their clients.
func StartPgBouncer(tb testing.TB, postgres Endpoint) Endpoint {
	path := testserver.Find(tb, "pgbouncer", "/usr/sbin")
	dir, port := testserver.UnprivilegedDir(tb), testserver.Port(tb)
	host, serverPort, err := net.SplitHostPort(postgres.Addr)
	if err != nil {
		tb.Fatal(err)
	}
	config := fmt.Sprintf(`[databases]
postgres = host=%s port=%s user=%s
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 4
server_round_robin = 1
max_client_conn = 300
ignore_startup_parameters = extra_float_digits
`, host, serverPort, postgres.User, port)
	if err := os.WriteFile(filepath.Join(dir, "pgbouncer.ini"), []byte(config), 0o644); err != nil {
		tb.Fatal(err)
	}
	return start(tb, Endpoint{Driver: "pgx", Addr: testserver.Loopback(port), User: postgres.User},
		testserver.Command{Path: path, Dir: dir, Args: []string{"pgbouncer.ini"}, StopSignal: syscall.SIGKILL}).Endpoint
}
