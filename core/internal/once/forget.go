package once

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tierlock/tierlock/core/internal/errs"
	"github.com/tierlock/tierlock/core/internal/record"
)

// A forgotten record is not deleted, since any save or renewal writes to a key that has
// none. It is replaced by a released one, which every release takes for a free key, and
// which no earlier attempt expects. That lasts as long as the record would have, and for
// at least minForgotten, which is longer than a save is retried.
const minForgotten = lateSave + 5*time.Minute

// An InspectStore is a [Store]'s further calls for an operator. Package core's
// InspectSession says what they do.
type InspectStore interface {
	Peek(key string) (record.PeekResult, error)
	SwapIdle(record.SwapRequest) (bool, error)
}

// An Inspection is what the store has for a key. The Record is zero if there is none that can be read.
type Inspection struct {
	record.Record
	Free    bool // the next call runs afresh
	Running bool // the attempt's lease is live
	Keep    time.Duration

	data       []byte
	unreadable error
}

// Inspect reads a key's record, and changes nothing.
func (t *Table) Inspect(store InspectStore, key string) (Inspection, error) {
	var dead []byte // a transactional claim whose attempt is not alive
	for {
		seen, err := peek(store, key)
		if err != nil || seen.Running || seen.Mark() == record.Unmarked || t.Transactions == nil || bytes.Equal(seen.data, dead) {
			return seen, err
		}
		if seen.Running, err = t.Transactions.Alive(key, attemptID(&seen.Record)); seen.Running || err != nil {
			seen.Free = false
			return seen, err
		}
		dead = seen.data // it may have committed since the claim was read
	}
}

func peek(store InspectStore, key string) (Inspection, error) {
	res, err := store.Peek(key)
	switch {
	case errors.Is(err, errs.ErrOutcomeUnknown):
		return Inspection{unreadable: err}, nil
	case err != nil:
		return Inspection{}, err
	case !res.Found:
		return Inspection{Free: true}, nil
	}
	found := lookup{live: res.Live}
	found.Record, found.err = record.Decode(res.Data)
	return Inspection{
		Record: found.Record, Keep: res.Keep, data: res.Data, unreadable: found.err,
		Free: found.State == record.Released || found.rolledBack(), Running: found.State == record.Running && found.live,
	}, nil
}

var errChanged = errs.WithRetryAfter(fmt.Errorf("%w: its record changed meanwhile, so inspect it again", errs.ErrBusy), time.Second)

// Forget frees a key whose attempt is not running. It begins no write once ctx has ended.
func (t *Table) Forget(ctx context.Context, store InspectStore, key string) error {
	seen, err := t.Inspect(store, key)
	switch {
	case seen.Running || t.runsHere(key):
		return errRunning
	case err != nil:
		return err
	case seen.unreadable != nil:
		return fmt.Errorf("%w, and its record may be that of a running one (%s): use the release that wrote it, or delete it from the store (%w)",
			errs.ErrOutcomeUnknown, seen.unreadable.Error(), errors.ErrUnsupported)
	case ctx.Err() != nil:
		return errs.FromContext(ctx)
	}

	defer t.forgets.Add(1) // even a write that fails may have been carried out
	if seen.Mark() != record.Unmarked && t.Transactions != nil {
		// A frozen process may have locked the record. If this fails, the write says what matters.
		_ = t.Transactions.Evict(key, attemptID(&seen.Record))
	}
	released := record.Record{State: record.Released, Attempt: record.NewAttemptID(time.Now())}
	swapped, err := store.SwapIdle(record.SwapRequest{Key: key, Old: seen.data, New: released.Encode(), Keep: max(seen.Keep, minForgotten)})
	if swapped || err != nil {
		return err
	}
	// What is there now is not what the operator meant. It may even be the fresh run
	// that a first try, whose reply was lost, made way for.
	if seen, err = t.Inspect(store, key); err == nil && seen.State != record.Released {
		return errChanged
	}
	return err
}

// runsHere reports whether this process is running or saving an attempt for the key.
func (t *Table) runsHere(key string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.keys[key]
	return s != nil && s.attempt != nil
}
