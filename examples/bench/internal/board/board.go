// Package board is the memory that the processes of one trial share. It carries
// the signals to start and stop, and a witness of exclusion that owes nothing
// to the lock on trial and costs a few atomic operations per section.
package board

import (
	"os"
	"sync/atomic"
	"syscall"
	"unsafe"
)

const (
	// MaxKeys is how many keys a Board can watch.
	MaxKeys = 1000
	// MaxProcesses is how many workers can report to a Board.
	MaxProcesses = 64
)

// A Phase is a stage of a trial.
type Phase int32

// The phases, in order.
const (
	Starting  Phase = iota // workers connect
	Warming                // sections run, and do not count
	Measuring              // sections count
	Draining               // no new waits begin
)

// A Board holds no pointers, so it means the same in every process.
type Board struct {
	// Witnesses has one witness for each key. It comes first to keep each in
	// a cache line of its own.
	Witnesses [MaxKeys]Witness

	phase atomic.Int32
	ready atomic.Int32
	// Counted says that some turn, good or bad, has fallen within Measuring.
	Counted atomic.Bool
	// Taken is the lock of the contender that needs no store.
	Taken atomic.Bool
	// Ports are those of the workers that serve HTTP.
	Ports [MaxProcesses]atomic.Int32
	// Room watches a semaphore.
	Room Room
	// RoundTrips counts those to the database within Measuring, in rows that do.
	RoundTrips atomic.Int64
}

const size = int(unsafe.Sizeof(Board{}))

// Map returns the Board that every process which maps the file at path shares.
// An empty file is a new Board. The file may be removed once all have mapped it.
func Map(path string) (*Board, error) {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if err := file.Truncate(int64(size)); err != nil {
		return nil, err
	}
	memory, err := syscall.Mmap(int(file.Fd()), 0, size, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED)
	if err != nil {
		return nil, os.NewSyscallError("mmap", err)
	}
	return (*Board)(unsafe.Pointer(unsafe.SliceData(memory))), nil
}

// Unmap ends this process's use of b.
func (b *Board) Unmap() error {
	return syscall.Munmap(unsafe.Slice((*byte)(unsafe.Pointer(b)), size))
}

// Phase says how far the trial has come.
func (b *Board) Phase() Phase { return Phase(b.phase.Load()) }

// Advance moves the trial on to p.
func (b *Board) Advance(p Phase) { b.phase.Store(int32(p)) }

// Arrive says that one more worker is ready.
func (b *Board) Arrive() { b.ready.Add(1) }

// Arrived says how many workers are ready.
func (b *Board) Arrived() int { return int(b.ready.Load()) }

// Overlaps counts the sections that the witnesses objected to.
func (b *Board) Overlaps() (n int64) {
	for i := range b.Witnesses {
		n += b.Witnesses[i].overlaps.Load()
	}
	return n
}
