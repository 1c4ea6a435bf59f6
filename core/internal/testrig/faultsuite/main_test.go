package faultsuite

import (
	"flag"
	"testing"
)

func TestMain(m *testing.M) {
	// A suite mostly waits for leases, so more can run at once than there are cores.
	_ = flag.Set("test.parallel", "4")
	m.Run()
}
