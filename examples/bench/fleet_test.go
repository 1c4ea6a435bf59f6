package main

import (
	"io"
	"testing"

	"github.com/tierlock/tierlock/examples/bench/internal/stores"
)

func TestFleetRuns(t *testing.T) {
	for _, load := range []fleetLoad{fleetOnce, fleetLoop, fleetWait} {
		t.Run(string(load), func(t *testing.T) {
			t.Parallel()
			r := fleetRow("test", "", stores.Redis, load, 12)
			result, err := measure(t.Context(), r, config{duration: 50 * ms, rounds: 1}, io.Discard)
			need(t, err)
			s := result.Lines[0].Overall()
			if s.Errors+s.Overlaps+s.Overtaken != 0 || load == fleetOnce && s.Commands == 0 || load == fleetWait && s.Rate != 0 {
				t.Errorf("%+v", s)
			}
		})
	}
}

func TestOvertaken(t *testing.T) {
	first, beside, later := visit{Called: 1, Queued: 3}, visit{Called: 2, Queued: 4}, visit{Called: 5, Queued: 6}
	for want, visits := range [][]visit{{beside, first, later}, {first, later, beside}, {later, first, beside}} {
		if got := overtaken(visits); got != int64(want) {
			t.Errorf("%v: got %d, want %d", visits, got, want)
		}
	}
}
