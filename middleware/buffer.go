package middleware

import "sync/atomic"

// freeBytes is how large a buffer may be before it counts against the budget.
// The server spends as much on every connection anyway, and this way large
// uploads cannot crowd out small requests.
const freeBytes = 8 << 10

// buffered is the size of all the buffers and [scratch] in the process that count.
var buffered atomic.Int64

// charge counts size more bytes, unless that would pass the budget.
func charge(size, budget int64) bool {
	if buffered.Add(size) > budget {
		buffered.Add(-size)
		return false
	}
	return true
}

// A buffer is a byte slice whose growth is charged to the process's budget.
type buffer struct {
	data    []byte
	budget  int64
	charged int64
}

// reserve makes room for size bytes in all, and for up to most if that saves
// copying. It reports false if the budget does not allow it.
func (b *buffer) reserve(size, most int64) bool {
	if size <= int64(cap(b.data)) {
		return true
	}
	size = max(size, min(2*int64(cap(b.data)), most))
	if size > freeBytes {
		if !charge(size-b.charged, b.budget) {
			return false
		}
		b.charged = size
	}
	b.data = append(make([]byte, 0, size), b.data...)
	return true
}

func (b *buffer) refund() {
	if b.charged != 0 {
		buffered.Add(-b.charged)
		b.charged = 0
	}
}
