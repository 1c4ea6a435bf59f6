package memstore

import (
	"bytes"
	"maps"
	"time"

	"github.com/tierlock/tierlock/core/internal/record"
)

// sweepEvery is how often a shard that is being written to drops expired records.
const sweepEvery = time.Minute

type records struct {
	byKey map[string]storedRecord
	swept time.Duration
	kept  int // by the last sweep
}

type storedRecord struct {
	data             []byte
	written          time.Duration
	liveFor, keptFor time.Duration
}

// Swap writes a record unless another stands in the way.
func (s *Session) Swap(req record.SwapRequest) record.SwapResult { return s.swap(req, false) }

func (s *Session) swap(req record.SwapRequest, onlyIdle bool) record.SwapResult {
	shard := s.shard(req.Key)
	shard.mu.Lock()
	defer shard.mu.Unlock()
	m, now := &shard.records, s.now()
	found := m.byKey[req.Key]
	matches := bytes.Equal(found.data, req.Old) || bytes.Equal(found.data, req.New)
	if age := now - found.written; age < found.keptFor && (!matches || onlyIdle && age < found.liveFor) {
		return record.SwapResult{Data: bytes.Clone(found.data), Live: age < found.liveFor, Keep: found.keptFor - age}
	}
	if m.byKey == nil {
		m.byKey = make(map[string]storedRecord)
	}
	if len(m.byKey) > 2*m.kept || now-m.swept >= sweepEvery {
		maps.DeleteFunc(m.byKey, func(_ string, r storedRecord) bool { return now-r.written >= r.keptFor })
		m.swept, m.kept = now, len(m.byKey)
	}
	r := storedRecord{data: bytes.Clone(req.New), written: now, keptFor: req.Keep}
	if req.Live {
		r.liveFor = s.lease
	}
	m.byKey[req.Key] = r
	return record.SwapResult{Swapped: true}
}
