package middleware

import (
	"errors"
	"io"
	"net/http"
	"strings"
)

// readAhead is how much of an upload Lock reads before it takes the lock.
const readAhead = 1 << 20

var errBodyConsumed = errors.New("earlier middleware read the request body and did not put it back; put tierlock before it")

// A body stands in for a request's body. Until the handler gets it, it keeps
// all that is read. The handler reads that again, and then the rest.
type body struct {
	source io.ReadCloser
	err    error // why source has no more: io.EOF if buffer has it all
	buffer buffer
	offset int
	length int64 // as declared, or -1
	limit  int64
	handed bool
}

func (b *body) open(r *http.Request, l limits) {
	// A quarter of the budget is kept for responses, whose work is already done.
	b.buffer.budget = l.budget - l.budget/4
	b.source, b.length, b.limit = r.Body, r.ContentLength, l.maxBody
	if r.Body == nil || r.Body == http.NoBody {
		b.err = io.EOF
		return
	}
	if outer, ok := r.Body.(*body); ok && outer.offset == 0 && outer.complete() {
		b.buffer.data, b.err = outer.buffer.data, io.EOF
	}
	r.Body = b
}

// fill reads until the buffer has more than size bytes or the source has no
// more. It reports false if the budget ran out first.
func (b *body) fill(size int64) bool {
	for b.err == nil && int64(len(b.buffer.data)) <= size {
		// Memory follows the bytes that arrive, not the length that is claimed.
		// The spare byte lets a read report the end.
		have, most := int64(len(b.buffer.data)), max(size, size+1)
		least, factor := int64(512), int64(2)
		if b.length >= have {
			most, least, factor = min(most, max(b.length, b.length+1)), freeBytes, 4
		}
		if have == int64(cap(b.buffer.data)) {
			if next := nextSize(have, least, most, factor); !b.buffer.reserve(next, next) {
				return false
			}
		}
		data := b.buffer.data
		n, err := b.source.Read(data[len(data):cap(data)])
		b.buffer.data, b.err = data[:len(data)+n], err
	}
	return true
}

// nextSize returns the size to which a full buffer grows. Past freeBytes, sizes are
// counted down from the most that it may need, which leaves the least garbage.
func nextSize(have, least, most, factor int64) int64 {
	if have < freeBytes {
		return min(max(least, 2*have), freeBytes, most)
	}
	for most/factor > have {
		most /= factor
	}
	return most
}

// whole returns all of the body, or a refusal.
func (b *body) whole() ([]byte, error) {
	if b.length > b.limit {
		return nil, bodyTooLarge(b.limit)
	}
	if err := b.keep(b.limit); err != nil {
		return nil, err
	}
	if outer, ok := errors.AsType[*http.MaxBytesError](b.err); ok {
		return nil, bodyTooLarge(outer.Limit)
	}
	// The limits of Echo and Gin have no error type in common with net/http's.
	if !b.complete() && strings.Contains(strings.ToLower(b.err.Error()), "too large") {
		return nil, refusal(CodeBodyTooLarge, "The request body is over the server's limit.", b.err)
	}
	if b.consumed() {
		return nil, misconfigured(errBodyConsumed)
	}
	if !b.complete() {
		return nil, refusal(CodeUnreadableBody, "The request body could not be read to its end.", b.err)
	}
	return b.buffer.data, nil
}

// keep is fill for a reader that cannot do without the bytes.
func (b *body) keep(size int64) error {
	if !b.fill(size) {
		return tooManyBodies(nil)
	}
	if int64(len(b.buffer.data)) > b.limit {
		return bodyTooLarge(b.limit)
	}
	return nil
}

func tooManyBodies(cause error) *Refusal {
	return refusal(CodeTooManyWaiters, "The server is holding too many request bodies.", cause)
}

// consumed reports whether the body was gone before tierlock came to it.
func (b *body) consumed() bool {
	return len(b.buffer.data) == 0 &&
		(b.complete() && b.length > 0 || errors.Is(b.err, http.ErrBodyReadAfterClose))
}

func (b *body) complete() bool {
	return b.err == io.EOF //nolint:errorlint // only a bare EOF is a clean end
}

func (b *body) touched() bool { return b.buffer.data != nil }

func (b *body) handOver() { b.offset, b.handed = 0, true }

func (b *body) Read(p []byte) (int, error) {
	if !b.handed && b.offset == len(b.buffer.data) {
		if err := b.keep(min(2*int64(b.offset)+freeBytes, b.limit)); err != nil {
			return 0, err
		}
	}
	if b.offset < len(b.buffer.data) {
		n := copy(p, b.buffer.data[b.offset:])
		b.offset += n
		return n, nil
	}
	if b.err != nil {
		return 0, b.err
	}
	return b.source.Read(p)
}

func (b *body) Close() error {
	if !b.handed {
		return nil
	}
	return b.source.Close()
}
