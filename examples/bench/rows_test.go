package main

import (
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/tierlock/tierlock/examples/bench/internal/report"
	"github.com/tierlock/tierlock/examples/bench/internal/stores"
	"github.com/tierlock/tierlock/examples/internal/sale"
)

func TestEveryRowRuns(t *testing.T) {
	for _, r := range published {
		if r.load.Fleet != "" {
			continue // see TestFleetRuns
		}
		t.Run(r.name, func(t *testing.T) {
			t.Parallel()
			r.load.Processes, r.load.Goroutines = min(r.load.Processes, 2), min(r.load.Goroutines, 2)
			result, err := measure(t.Context(), r, config{duration: 20 * ms, rounds: 1}, io.Discard)
			need(t, err)
			if len(result.Lines) != len(r.contenders) {
				t.Fatalf("%d lines for %d contenders", len(result.Lines), len(r.contenders))
			}
			for i, line := range result.Lines {
				s := line.Overall()
				if s.Errors > 0 && s.Overlaps == 0 && line.Name == string(libRueidislock) {
					continue // now and then it fails to wake a waiter
				}
				if (s.RoundTrips > 0) != r.load.Checkout {
					t.Errorf("%s: %v round trips", line.Name, s.RoundTrips)
				}
				metered := r.store == stores.Redis && r.contenders[i].usesStore()
				if s.Rate <= 0 || s.Errors != 0 || s.Overlaps != 0 || (s.Commands > 0) != metered || (s.PerCommit >= 1) != r.load.Buy {
					t.Errorf("%s: %+v", line.Name, s)
				}
			}
		})
	}
}

func TestTrialFailsIfTheBooksDoNotBalance(t *testing.T) {
	t.Parallel()
	var s servers
	defer s.close()
	need(t, s.start(t.Context(), row{store: stores.Redis, load: workload{Processes: 1, Goroutines: 1, Keys: 1, Buy: true}}))
	need(t, s.reset(t.Context()))
	_, err := s.books.Statement(t.Context(), 7) // an order that no buyer of the trial hears of
	need(t, err)
	s.order.Contender = fencedBatch
	_, err = trial{order: s.order, duration: 10 * ms, books: s.books}.run(t.Context())
	if err == nil || !strings.Contains(err.Error(), "the books do not balance") {
		t.Errorf("got %v, want a failed audit", err)
	}
}

func TestSaleOnEachBackEnd(t *testing.T) {
	for _, kind := range []stores.Kind{stores.Redis, stores.Etcd, stores.ZooKeeper, stores.PostgreSQL, stores.MySQL} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			server, err := stores.Start(t.Context(), kind)
			need(t, err)
			defer server.Close()
			result, err := sellOn(t.Context(), server.Store, sale.Plan{Stock: 20, Buyers: 60, Way: sale.Lock})
			need(t, err)
			if err := result.Check(); err != nil || result.Orders != 20 {
				t.Errorf("%d orders: %v", result.Orders, err)
			}
		})
	}
}

// A setting that the sweep does not try cannot be the best that it found.
func TestSweepCoversTheChosenSettings(t *testing.T) {
	for _, r := range published {
		for _, c := range r.contenders {
			if !slices.Contains(r.swept().contenders, c) {
				t.Errorf("%s: the sweep leaves out %s (%s)", r.name, c.name(), c.settings())
			}
		}
	}
}

func TestPageIsAsGenerated(t *testing.T) {
	path := copyPage(t, true)
	page, err := report.OpenPage(path, headings())
	if err != nil {
		t.Fatal(err)
	}
	if err := page.Update(); err != nil {
		t.Fatal(err)
	}
	for _, extension := range []string{".md", ".svg"} {
		if read(t, sibling(path, extension)) != read(t, sibling(docPath, extension)) {
			t.Errorf("%s does not match the rows and samples: run any row with -write", sibling(docPath, extension))
		}
	}
}
