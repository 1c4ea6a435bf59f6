package backendtest_test

import (
	"testing"
	"time"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/backendtest"
)

func TestConformance(t *testing.T) {
	store := core.InProcess()
	backendtest.Run(t, backendtest.Harness{
		Backend: func(*testing.T, time.Duration) core.Backend { return store },
		Lease:   300 * time.Millisecond,
	})
}
