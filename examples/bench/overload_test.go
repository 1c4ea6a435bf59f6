package main

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestGoodputCountsOnlySalesThatReachedAClientInTime(t *testing.T) {
	sent := []*errand{
		{500 * ms, http.StatusOK}, {1500 * ms, http.StatusOK}, {2 * time.Second, http.StatusOK}, {2001 * ms, http.StatusOK},
		{1500 * ms, http.StatusTooManyRequests}, {1500 * ms, 0},
	}
	if whole, end := goodput(sent, 0, 2*time.Second), goodput(sent, time.Second, 2*time.Second); whole != 0.03 || end != 0.04 {
		t.Errorf("got %v and %v, want 3 of 100 and 2 of 50", whole, end)
	}
}

func TestOverloadRewritesItsPageAndChart(t *testing.T) {
	needProgram(t, "redis-server")
	page := filepath.Join(t.TempDir(), "overload.md")
	if err := os.WriteFile(page, []byte("before\n<!-- bench:overload -->stale<!-- /bench:overload -->\nafter\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	if output, err := command(t, "-overload", "-duration", "50ms", "-write", page).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	text := read(t, page)
	if !strings.HasPrefix(text, "before\n") || !strings.HasSuffix(text, "\nafter\n") || strings.Contains(text, "stale") ||
		strings.Count(text, "plain Redis lock") != len(patiences) || !strings.Contains(text, "served of 150 at once") {
		t.Errorf("the page is:\n%s", text)
	}
	if lines := strings.Count(read(t, sibling(page, ".svg")), "<polyline"); lines != 2*len(patiences) {
		t.Errorf("the chart has %d lines", lines)
	}
}
