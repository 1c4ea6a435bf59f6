package core_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/tierlock/tierlock/core"
)

func TestABadOptionIsNamedWithItsValueAndLimit(t *testing.T) {
	l := newLocker(t, core.InProcess())
	open := func(namespace string, b core.Backend, opts ...core.Option) error {
		_, err := core.New(namespace, b, opts...)
		return err
	}
	with := func(opt core.Option) error { return open("test", core.InProcess(), opt) }
	lock := func(opt core.LockOption) error {
		return l.Do(t.Context(), "k", func(context.Context) error { panic("it ran") }, opt)
	}
	once := func(opt core.OnceOption) error {
		_, _, err := l.Once(t.Context(), "k", nil, func(context.Context) ([]byte, error) { panic("it ran") }, opt)
		return err
	}
	for _, c := range []struct {
		err          error
		value, limit string
	}{
		{open("", core.InProcess()), "0 bytes", "1 to 128"},
		{open(strings.Repeat("n", 129), core.InProcess()), "129 bytes", "1 to 128"},
		{open("test", nil), "nil", "core.InProcess()"},
		{with(core.WithLease(10)), "WithLease(10ns)", "10ms"},
		{with(core.WithLease(25 * time.Hour)), "WithLease(25h0m0s)", "24h"},
		{with(core.WithHandoff(1024, 0)), "WithHandoff(1024, 0s)", "1023"},
		{with(core.WithHandoff(1, -1)), "WithHandoff(1, -1ns)", "at least 0"},
		{with(core.WithPool(0, time.Second)), "WithPool(0, 1s)", "at least 1"},
		{with(core.WithMaxWaiters(1, 0)), "WithMaxWaiters(1, 0)", "at least 1"},
		{with(core.WithStoreTimeout(0)), "WithStoreTimeout(0s)", "1ms"},
		{with(core.WithResultCache(-1)), "WithResultCache(-1)", "at least 0"},
		{with(core.WithTelemetryKeys(3)), "WithTelemetryKeys(3)", "KeysHashed"},
		{lock(core.Wait(-1)), "Wait(-1ns)", "at least 0"},
		{lock(core.HoldFor(0)), "HoldFor(0s)", "above 0"},
		{once(core.Retention(0)), "Retention(0s)", "1ms"},
		{once(core.AwaitResult(-1)), "AwaitResult(-1ns)", "at least 0"},
	} {
		if text := fmt.Sprint(c.err); !strings.Contains(text, c.value) || !strings.Contains(text, c.limit) {
			t.Errorf("%q does not name %q and %q", text, c.value, c.limit)
		}
	}
	wantFree(t, l, "k")
}
