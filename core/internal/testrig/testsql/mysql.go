package testsql

import (
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"testing/fstest"

	"github.com/tierlock/tierlock/core/internal/testrig/testserver"
)

// smallMySQL keeps the server's files and memory small, so that it starts quickly.
var smallMySQL = []string{
	"--mysqlx=OFF", "--performance-schema=OFF", "--innodb-redo-log-capacity=32M", "--innodb-doublewrite=OFF", "--innodb-flush-method=nosync",
}

func startMySQL(tb testing.TB) *Server {
	path, dir := os.Getenv("TIERLOCK_MYSQL_SERVER"), testserver.UnprivilegedDir(tb)
	if err := os.CopyFS(dir, newMySQLFiles(tb, path)); err != nil {
		tb.Fatal(err)
	}
	testserver.Disown(tb, dir)
	srv := startMysqld(tb, path, dir, append([]string{"--sync-binlog=0"}, smallMySQL...)...)
	srv.Oracle = true
	return srv
}

// mysqlFiles is a new data folder, which takes MySQL seconds to make. It is kept in
// memory, since nothing would remove a folder that outlasts its test.
var mysqlFiles struct {
	sync.Mutex
	fstest.MapFS
}

func newMySQLFiles(tb testing.TB, mysqld string) fs.FS {
	mysqlFiles.Lock()
	defer mysqlFiles.Unlock()
	if mysqlFiles.MapFS != nil {
		return mysqlFiles.MapFS
	}
	dir := testserver.UnprivilegedDir(tb)
	testserver.Run(tb, testserver.Command{
		Path: mysqld, Dir: dir, Unprivileged: true,
		Args: append([]string{"--no-defaults", "--initialize-insecure", "--datadir=" + dir}, smallMySQL...),
	})
	files := fstest.MapFS{}
	err := fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		files[name] = &fstest.MapFile{Mode: entry.Type()}
		if !entry.IsDir() {
			files[name].Data, err = os.ReadFile(filepath.Join(dir, name))
		}
		return err
	})
	if err != nil {
		tb.Fatal(err)
	}
	mysqlFiles.MapFS = files
	return files
}
