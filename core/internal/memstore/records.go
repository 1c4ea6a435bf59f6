package memstore

import (
	"bytes"
	"maps"
	"time"
)

// sweepEvery is how often a shard that is being written to drops expired records.
const sweepEvery = time.Minute

type records struct {
	byKey map[string]record
	swept time.Duration
	kept  int // by the last sweep
}

type record struct {
	data             []byte
	written          time.Duration
	liveFor, keptFor time.Duration
}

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

// Swap writes a record unless another stands in the way.
func (s *Session) Swap(req SwapRequest) SwapResult {
	shard := s.shard(req.Key)
	shard.mu.Lock()
	defer shard.mu.Unlock()
	m, now := &shard.records, s.now()
	found := m.byKey[req.Key]
	if age := now - found.written; age < found.keptFor && !bytes.Equal(found.data, req.Old) && !bytes.Equal(found.data, req.New) {
		return SwapResult{Data: bytes.Clone(found.data), Live: age < found.liveFor, Keep: found.keptFor - age}
	}
	if m.byKey == nil {
		m.byKey = make(map[string]record)
	}
	if len(m.byKey) > 2*m.kept || now-m.swept >= sweepEvery {
		maps.DeleteFunc(m.byKey, func(_ string, r record) bool { return now-r.written >= r.keptFor })
		m.swept, m.kept = now, len(m.byKey)
	}
	r := record{data: bytes.Clone(req.New), written: now, keptFor: req.Keep}
	if req.Live {
		r.liveFor = s.lease
	}
	m.byKey[req.Key] = r
	return SwapResult{Swapped: true}
}
