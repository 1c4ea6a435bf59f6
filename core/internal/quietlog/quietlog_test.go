package quietlog

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestAFloodIsCutShortAndCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			out strings.Builder
			l   Limiter
		)
		logger := slog.New(slog.NewTextHandler(&out, nil))
		for range 100 {
			l.Log(logger, slog.LevelWarn, "lost")
		}
		l.Log(logger, slog.LevelWarn, "down")
		time.Sleep(window)
		l.Log(logger, slog.LevelWarn, "lost")
		if text := out.String(); strings.Count(text, "lost") != 4 || !strings.Contains(text, "down") || !strings.HasSuffix(text, "lost skipped=97\n") {
			t.Errorf("logged:\n%s", text)
		}
	})
}
