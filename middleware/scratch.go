package middleware

import "errors"

// largeScratch is held by the one parse in the process that may use much memory.
// Garbage lets the heap grow to twice what is live, so several of those at once
// would take it past the budget that they fit into.
var largeScratch = make(chan struct{}, 1)

// largeShare makes scratch large from 4 MiB, under the default budget.
const largeShare = 48

var errNoScratch = errors.New("tierlock: the buffer budget has no room to parse the request body")

// A scratch is a part of the budget, taken for as long as a parse lasts. A request
// has one at a time, and does no I/O meanwhile, so a wait for it is short.
type scratch struct {
	charged int64
	large   bool
}

// reserve charges the most memory that a parse may use besides the body.
func (r *Request) reserve(size int64) (s scratch, err error) {
	budget := r.x.body.buffer.budget
	switch {
	case size <= freeBytes:
		return s, nil
	case size > budget:
		return s, refusal(CodeTooManyWaiters, "Parsing this request body takes more memory than the server allows.", errNoScratch)
	case size > budget/largeShare:
		if s.large = awaitLargeScratch(r.Context().Done()); !s.large {
			return s, tooManyBodies(errNoScratch)
		}
	}
	if !charge(size, budget) {
		s.refund()
		return scratch{}, tooManyBodies(errNoScratch)
	}
	s.charged = size
	return s, nil
}

// awaitLargeScratch gives up only if it would have to wait.
func awaitLargeScratch(done <-chan struct{}) bool {
	select {
	case largeScratch <- struct{}{}:
		return true
	default:
	}
	select {
	case largeScratch <- struct{}{}:
		return true
	case <-done:
		return false
	}
}

func (s scratch) refund() {
	if s.charged != 0 {
		buffered.Add(-s.charged)
	}
	if s.large {
		<-largeScratch
	}
}
