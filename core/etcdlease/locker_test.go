package etcdlease_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/etcdlease"
	"github.com/tierlock/tierlock/core/internal/testrig/testredis"
	"github.com/tierlock/tierlock/core/internal/testrig/testserver"
	"github.com/tierlock/tierlock/core/redislease"
)

func newLocker(tb testing.TB, m member, opts ...core.Option) *core.Locker {
	tb.Helper()
	opts = append(opts, core.WithLease(longLease), core.WithStoreTimeout(testserver.Patience))
	l := must(core.New("shop", etcdlease.New(connect(tb, m.addr)), opts...))(tb)
	tb.Cleanup(func() {
		if err := l.Close(patiently(tb)); err != nil {
			tb.Error(err)
		}
	})
	return l
}

// storedLocks returns all that is in etcd, less the names of instances.
func storedLocks(t *testing.T, m member) []*mvccpb.KeyValue {
	t.Helper()
	return slices.DeleteFunc(stored(t, m.client), func(kv *mvccpb.KeyValue) bool {
		return strings.HasPrefix(string(kv.Key), "tierlock/v1/shop/instance/")
	})
}

func TestOnceKeepsItsRecordsElsewhere(t *testing.T) {
	t.Parallel()
	m, ctx := startEtcd(t), patiently(t)
	records := core.WithRecords(redislease.New(testredis.Start(t, testredis.Config{}).Client()))
	runs := 0
	charge := func(l *core.Locker) (result []byte, replayed bool, err error) {
		return l.Once(ctx, "order:7", nil, func(ctx context.Context) ([]byte, error) {
			return []byte("receipt"), l.Do(ctx, key, func(context.Context) error {
				runs++
				if n := len(storedLocks(t, m)); n != 1 {
					t.Errorf("etcd holds %d keys besides names, want the lock alone", n)
				}
				return nil
			})
		})
	}

	_, _, err := charge(newLocker(t, m))
	wantError(t, err, errors.ErrUnsupported)
	for _, wantReplay := range []bool{false, true} {
		result, replayed, err := charge(newLocker(t, m, records))
		if string(result) != "receipt" || replayed != wantReplay || err != nil || runs != 1 {
			t.Errorf("Once = %q, %t, %v after %d runs; want replayed %t after one", result, replayed, err, runs, wantReplay)
		}
	}
}

// With a lease of an hour, one ticket left behind would block its key for good.
func TestCancelledCallersLeaveNoTicket(t *testing.T) {
	t.Parallel()
	m := startEtcd(t)
	l := newLocker(t, m)
	var wg sync.WaitGroup
	for worker := range 4 {
		wg.Go(func() {
			// Time-outs grow until calls succeed, so some end while etcd has the request.
			for i, successes := 0, 0; successes < 10; i++ {
				ctx, cancel := context.WithTimeout(t.Context(), time.Duration(i*i)*200*time.Nanosecond)
				err := l.Do(ctx, strconv.Itoa(4*i+worker), func(context.Context) error { return nil })
				cancel()
				if err == nil {
					successes++
				} else if !errors.Is(err, context.DeadlineExceeded) {
					t.Error(err)
					return
				}
			}
		})
	}
	wg.Wait()
	await(t, "tickets to be withdrawn", 0, func() int { return len(storedLocks(t, m)) })
}
