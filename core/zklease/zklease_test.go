package zklease

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/backendtest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestConformance(t *testing.T) {
	t.Parallel()
	b := at(startServer(t, anyLease...).addr)
	backendtest.Run(t, backendtest.Harness{
		Backend: func(*testing.T, time.Duration) core.Backend { return b },
		Lease:   shortLease,
	})
}

// TestStandalone has the cases that can share a server.
func TestStandalone(t *testing.T) {
	t.Parallel()
	s := startServer(t, anyLease...)
	for _, c := range slices.Concat(queueCases, networkCases, permitCases, lockerCases, inspectCases) {
		t.Run(c.name, func(t *testing.T) { c.run(t, s) })
	}
}

type serverCase struct {
	name string
	run  func(*testing.T, *server)
}

func TestServerLists(t *testing.T) {
	got, err := parseServers([]string{"a:1, b ,", " 10.0.0.1:2182\n", "::1", "[::2]", "[::3]:4"})
	must(t, err)
	if want := []string{"a:1", "b:2181", "10.0.0.1:2182", "[::1]:2181", "[::2]:2181", "[::3]:4"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestBadSetUp(t *testing.T) {
	const addr = "127.0.0.1:1"
	for want, b := range map[string]*Backend{
		"no servers":         New(nil),
		"WithRoot":           at(addr + "/chroot"),
		"no scheme":          at("zk://" + addr),
		"port from 1":        at("127.0.0.1:70000"),
		"start with a slash": at(addr, WithRoot("locks")),
		"forbids":            at(addr, WithRoot("/a\x00")),
		"WithACL":            at(addr, WithACL(nil)),
		"WithDialer":         at(addr, WithDialer(nil)),
	} {
		_, err := b.Open(core.Settings{Namespace: "shop", Lease: time.Second})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got error %v, want one with %q", err, want)
		}
	}
	_, err := at(addr).Open(core.Settings{Namespace: "shop", Lease: 17 * 24 * time.Hour})
	wantError(t, err, errors.ErrUnsupported)
}
