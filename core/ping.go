package core

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
)

// pingKeyTries is enough to find a shard that has a 256th of the keys.
const pingKeyTries = 1 << 12

// Ping asks the stores now whether they would serve a caller: the back end, that of
// [WithRecords], and every shard of each. It takes and releases a key that nobody uses,
// since a store that answers may still refuse to write.
//
// It asks even during an outage, and its outcome counts as any call's does: a failure
// begins an outage, and an answer ends one. Both show in [Snapshot.Backend], even if
// ctx has ended by then. The errors are those of [Locker.Lock].
func (l *Locker) Ping(ctx context.Context) error {
	if l.closing.Load() {
		return ErrClosed
	}
	_, err := untilDone(ctx, l, func() (struct{}, error) {
		var records error
		var wg sync.WaitGroup
		if l.records != l.locks {
			wg.Go(func() {
				if err := l.records.ping(); err != nil {
					records = fmt.Errorf("the store of records: %w", err)
				}
			})
		}
		locks := l.locks.ping()
		wg.Wait()
		return struct{}{}, errors.Join(locks, records)
	})
	return err
}

func (s *store) ping() error {
	keys := s.pingKeys()
	if _, unknown := keys[""]; !unknown || s.Locate == nil {
		return s.pingAll(keys)
	}
	// The session learns of its shards from its first call.
	if err := s.pingAll(keys); err != nil {
		return err
	}
	return s.pingAll(s.pingKeys())
}

// pingKeys returns a key that nobody uses for each shard, by the shard's name.
func (s *store) pingKeys() map[string]string {
	prefix, keys := s.probePrefix(), make(map[string]string)
	if s.Locate == nil {
		return map[string]string{"": prefix + "0"}
	}
	for i := range pingKeyTries {
		key := prefix + strconv.Itoa(i)
		keys[s.Shard(key)] = key
	}
	return keys
}

func (s *store) pingAll(keys map[string]string) (failed error) {
	var mu sync.Mutex
	var wg sync.WaitGroup
	for shard, key := range keys {
		wg.Go(func() {
			err := s.Ping(key)
			if err != nil && shard != "" {
				err = fmt.Errorf("shard %s: %w", shard, err)
			}
			mu.Lock()
			defer mu.Unlock()
			failed = errors.Join(failed, err)
		})
	}
	wg.Wait()
	return failed
}
