package core

import (
	"cmp"
	"context"
	"time"

	"github.com/tierlock/tierlock/core/internal/once"
	"github.com/tierlock/tierlock/core/internal/record"
	"github.com/tierlock/tierlock/core/internal/retry"
	"github.com/tierlock/tierlock/core/internal/telemetry"
)

// A recordStore is a store as package once sees it.
type recordStore struct{ *store }

func (s recordStore) Swap(req record.SwapRequest) (res record.SwapResult, sent time.Duration) {
	err := s.Do(req.Key, func(ctx context.Context) error {
		if req.Live { // a claim
			if err := s.settleRecord(ctx, req.Key); err != nil {
				return err
			}
		}
		res, sent = s.swap(ctx, req)
		return res.Err
	})
	if err != nil {
		res = record.SwapResult{Err: err}
	}
	return res, sent
}

func (s recordStore) Later(key string, size int, d time.Duration, task func(once.SwapFunc) error) {
	s.Enqueue(retry.Job{Subject: retry.Subject{Key: key, Record: true}, Size: size, Within: d, Call: func(ctx context.Context) error {
		return task(func(req record.SwapRequest) record.SwapResult {
			res, _ := s.swap(ctx, req)
			return res
		})
	}})
}

// settleRecord goes before a claim. After an outage, that could otherwise find an earlier
// attempt's claim whose withdrawal or result is still in the retry queue.
func (s *store) settleRecord(ctx context.Context, key string) error {
	return s.Settle(ctx, retry.Subject{Key: key, Record: true})
}

// swap makes one try, which may first wait for other large records to be sent.
func (s recordStore) swap(ctx context.Context, req record.SwapRequest) (res record.SwapResult, sent time.Duration) {
	res.Err = s.Transfer(ctx, req.Key, len(req.New), func(ctx context.Context) (int, error) {
		sent, res.Err = s.locker.clock(), errMiscount
		if results := s.recorder.Swap(ctx, []SwapRequest{SwapRequest(req)}); len(results) == 1 {
			res = record.SwapResult(results[0])
		}
		return len(res.Data), s.called(ctx, telemetry.Swap, res.Err)
	})
	return res, sent
}

func (s recordStore) Renew(reqs []record.SwapRequest) (results []record.SwapResult) {
	swaps := make([]SwapRequest, len(reqs))
	for i, req := range reqs {
		swaps[i] = SwapRequest(req)
	}
	s.renew(reqs[0].Key, func(ctx context.Context) (failed error) {
		answers := s.recorder.Swap(ctx, swaps)
		if len(answers) != len(swaps) {
			return errMiscount
		}
		for _, res := range answers {
			results, failed = append(results, record.SwapResult(res)), cmp.Or(failed, res.Err)
		}
		return failed
	})
	return results
}
