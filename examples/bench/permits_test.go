package main

import (
	"io"
	"testing"
)

func TestASemaphoreRowSeesItsLimit(t *testing.T) {
	t.Parallel()
	r := permitRows[len(permitRows)-1]
	r.load.Goroutines, r.load.Permits = 5, 3
	result, err := measure(t.Context(), r, config{duration: 100 * ms, rounds: 1}, io.Discard)
	need(t, err)
	for _, line := range result.Lines {
		if s := line.Overall(); s.MostInside < 1 || s.MostInside > 3 || s.InUse <= 0 || s.Errors+s.Overlaps > 0 {
			t.Errorf("%s: %+v", line.Name, s)
		}
	}
}
