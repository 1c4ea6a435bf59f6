// miniredis interprets Lua in this process, and the race detector would slow one batch to
// many seconds. So .ci/test runs this without it.

//go:build !race

package minitest

import (
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/backendtest"
	"github.com/tierlock/tierlock/core/internal/testrig/testserver"
	"github.com/tierlock/tierlock/core/redislease"
)

func TestConformance(t *testing.T) {
	server := miniredis.RunT(t)
	server.ClockTTL(true)
	client := redis.NewClient(&redis.Options{Addr: server.Addr(), ReadTimeout: testserver.Patience})
	t.Cleanup(func() { client.Close() })
	b := redislease.New(client)
	backendtest.Run(t, backendtest.Harness{
		Backend: func(*testing.T, time.Duration) core.Backend { return b },
		Lease:   500 * time.Millisecond,
	})
}
