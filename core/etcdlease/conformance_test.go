package etcdlease_test

import (
	"testing"
	"time"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/backendtest"
	"github.com/tierlock/tierlock/core/etcdlease"
)

func TestConformance(t *testing.T) {
	t.Parallel()
	client := startEtcd(t).client
	backendtest.Run(t, backendtest.Harness{
		Backend: func(*testing.T, time.Duration) core.Backend { return etcdlease.New(client) },
		Lease:   2 * time.Second,
	})
}
