package ledger

import (
	"context"
	"errors"
	"fmt"
	"syscall"
)

// ErrInMemory says that the server's files are on a file system in memory.
var ErrInMemory = errors.New("PostgreSQL's files are in memory, where a commit costs nothing: set TMPDIR to a folder on a disk")

// These are Linux's numbers for the file systems.
const (
	tmpfs = 0x01021994
	ramfs = 0x858458f6
)

// CheckDurable returns an error unless a commit waits for a disk. The server must
// be on this machine.
func (l *Ledger) CheckDurable(ctx context.Context) error {
	var fsync, synchronous, folder string
	err := l.pool.QueryRow(ctx,
		"SELECT current_setting('fsync'), current_setting('synchronous_commit'), current_setting('data_directory')",
	).Scan(&fsync, &synchronous, &folder)
	if err != nil {
		return err
	}
	if fsync != "on" || synchronous != "on" {
		return fmt.Errorf("fsync is %s and synchronous_commit is %s, and both must be on", fsync, synchronous)
	}
	return checkOnDisk(folder)
}

func checkOnDisk(folder string) error {
	var fs syscall.Statfs_t
	if err := syscall.Statfs(folder, &fs); err != nil {
		return fmt.Errorf("%s: %w", folder, err)
	}
	if kind := uint32(fs.Type); kind == tmpfs || kind == ramfs {
		return ErrInMemory
	}
	return nil
}
