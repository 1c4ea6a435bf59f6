package core

import (
	"bytes"
	"context"
	"maps"
	"time"
)

// sweepEvery is how often a shard that is being written to drops expired records.
const sweepEvery = time.Minute

type memoryRecords struct {
	byKey map[string]memoryRecord
	swept time.Duration
	kept  int // by the last sweep
}

type memoryRecord struct {
	data               []byte
	liveUntil, expires time.Duration
}

func (s *memorySession) Swap(_ context.Context, reqs []SwapRequest) []SwapResult {
	results := make([]SwapResult, len(reqs))
	for i, req := range reqs {
		shard, _ := s.shard(req.Key)
		shard.mu.Lock()
		results[i] = shard.records.swap(req, s.now(), s.settings.Lease)
		shard.mu.Unlock()
	}
	return results
}

func (m *memoryRecords) swap(req SwapRequest, now, lease time.Duration) SwapResult {
	if r := m.byKey[req.Key]; now < r.expires && !bytes.Equal(r.data, req.Old) && !bytes.Equal(r.data, req.New) {
		return SwapResult{Data: bytes.Clone(r.data), Live: now < r.liveUntil, Keep: r.expires - now}
	}
	if m.byKey == nil {
		m.byKey = make(map[string]memoryRecord)
	}
	if len(m.byKey) > 2*m.kept || now-m.swept >= sweepEvery {
		maps.DeleteFunc(m.byKey, func(_ string, r memoryRecord) bool { return r.expires <= now })
		m.swept, m.kept = now, len(m.byKey)
	}
	r := memoryRecord{data: bytes.Clone(req.New), expires: after(now, req.Keep)}
	if req.Live {
		r.liveUntil = now + lease
	}
	m.byKey[req.Key] = r
	return SwapResult{Swapped: true}
}
