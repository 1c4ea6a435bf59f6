package main

import (
	"context"
	"errors"
	"log/slog"
	"regexp"
	"testing"
	"time"

	"github.com/tierlock/tierlock/core"
)

var sessionID = regexp.MustCompile(`^[0-9a-f]{16}$`)

// testOperations makes an operator's calls beside the release, which has none of them.
func testOperations(t *testing.T, s store, release *process) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	backend, err := openBackend(s.driver, s.source)
	check(err)
	locker, err := core.New(namespace, backend, core.WithLease(lease), core.WithStoreTimeout(lease), core.WithInstance("new"))
	check(err)
	defer locker.Close(context.Background())
	ctx := t.Context()

	old, err := release.lock(LockRequest{Key: "listed", Shared: true})
	check(err)
	check(locker.Do(ctx, "listed", func(ctx context.Context) error {
		places, err := locker.Queue(ctx, "listed")
		if len(places) != 2 || !sessionID.MatchString(places[0].Instance) || !places[0].Granted || places[0].Self || !places[1].Self {
			t.Errorf("the queue is %+v, want the release's session ID, and then this process", places)
		}
		return err
	}, core.Shared()))
	check(release.unlock(old))

	wantState := func(key string, want core.RecordState) error {
		r, err := locker.Inspect(ctx, key)
		if err == nil && r.State != want {
			return incompatible("Inspect of "+key, r.State, want)
		}
		return err
	}
	ran := OnceReply{Ran: true, Result: "old"}
	check(release.wantOnce(OnceRequest{Key: "forgotten", Fail: true}, OnceReply{Ran: true, Error: "failed"}))
	check(wantState("forgotten", core.RecordUnknown))
	check(locker.Forget(ctx, "forgotten"))
	check(release.wantOnce(OnceRequest{Key: "forgotten", Fingerprint: "another", Result: "old"}, ran))
	check(wantState("forgotten", core.RecordDone))

	check(release.whilePaused(
		func() error { return release.wantOnce(OnceRequest{Key: "late", Result: "old", Pause: true}, ran) },
		func() error {
			if err := locker.Forget(ctx, "late"); !errors.Is(err, core.ErrBusy) {
				return incompatible("Forget during the release's attempt", err, core.ErrBusy)
			}
			return errors.Join(wantState("late", core.RecordRunning), endLease(ctx, backend, "late"), locker.Forget(ctx, "late"))
		}))
	check(wantState("late", core.RecordAbsent))
}

// endLease makes a claim look as if its process had frozen.
func endLease(ctx context.Context, b core.Backend, key string) error {
	session, err := b.Open(core.Settings{
		Namespace: namespace, ID: "0123456789abcdef", Lease: lease, Notify: func(core.Notice) {}, Logger: slog.Default(),
	})
	if err != nil {
		return err
	}
	defer session.Close()
	records := session.(core.InspectSession)
	claim, err := records.Peek(ctx, key)
	if err != nil {
		return err
	}
	return records.Swap(ctx, []core.SwapRequest{{Key: key, Old: claim.Data, New: claim.Data, Keep: time.Hour}})[0].Err
}
