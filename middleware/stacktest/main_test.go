package stacktest

import (
	"runtime/debug"
	"testing"

	"github.com/gin-gonic/gin"
)

func TestMain(m *testing.M) {
	gin.SetMode(gin.ReleaseMode)
	// The live heap is small and the garbage is plenty, so collect less often.
	debug.SetGCPercent(400)
	m.Run()
}
