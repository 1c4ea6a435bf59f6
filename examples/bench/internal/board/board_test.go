package board

import (
	"os"
	"path/filepath"
	"testing"
)

// twoViews maps one board twice, as two processes would.
func twoViews(t *testing.T) (a, b *Board) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "board")
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	view := func() *Board {
		v, err := Map(path)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() {
			if err := v.Unmap(); err != nil {
				t.Error(err)
			}
		})
		return v
	}
	return view(), view()
}

func write(w *Witness, token int64) {
	w.Enter(token)
	w.Leave()
}

func TestWitnessJudgesWriters(t *testing.T) {
	for _, c := range []struct {
		name string
		play func(a, b *Witness)
		want int64
	}{
		{"in turn", func(a, b *Witness) { write(a, 0); write(b, 0) }, 0},
		{"in turn with rising tokens", func(a, b *Witness) { write(a, 1); write(b, 2) }, 0},
		{"together", func(a, b *Witness) { a.Enter(0); write(b, 0); a.Leave(); write(b, 0) }, 1},
		{"a repeated token", func(a, b *Witness) { write(a, 7); write(b, 7) }, 1},
		{"a stale token", func(a, b *Witness) { write(a, 7); write(b, 9); write(a, 8) }, 1},
	} {
		t.Run(c.name, func(t *testing.T) {
			a, b := twoViews(t)
			c.play(&a.Witnesses[MaxKeys-1], &b.Witnesses[MaxKeys-1])
			if got := a.Overlaps(); got != c.want {
				t.Errorf("%d overlaps, want %d", got, c.want)
			}
		})
	}
}

func TestWitnessJudgesReaders(t *testing.T) {
	enter := func(w *Witness) { w.Enter(0) }
	pass := func(w *Witness) { write(w, 0) }
	nothing := func(*Witness) {}
	for _, c := range []struct {
		name           string
		before, during func(*Witness)
		want           bool
	}{
		{"a writer before", pass, nothing, true},
		{"a writer throughout", enter, nothing, false},
		{"a writer who leaves", enter, (*Witness).Leave, false},
		{"a writer who enters", nothing, enter, false},
		{"a writer who comes and goes", nothing, pass, false},
	} {
		t.Run(c.name, func(t *testing.T) {
			a, b := twoViews(t)
			c.before(&b.Witnesses[0])
			mark := a.Witnesses[0].Mark()
			c.during(&b.Witnesses[0])
			if got := a.Witnesses[0].Undisturbed(mark); got != c.want {
				t.Errorf("undisturbed = %v, want %v", got, c.want)
			}
		})
	}
}
