package record

import "time"

// A SwapRequest has the fields of core.SwapRequest.
type SwapRequest struct {
	Key      string
	Old, New []byte
	Live     bool
	Keep     time.Duration
}

// A SwapResult has the fields of core.SwapResult.
type SwapResult struct {
	Err     error
	Swapped bool
	Data    []byte
	Live    bool
	Keep    time.Duration
}

// A PeekResult has the fields of core.PeekResult.
type PeekResult struct {
	Found bool
	Data  []byte
	Live  bool
	Keep  time.Duration
}
