package keymap

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
)

func TestAMapAgreesWithABuiltInOne(t *testing.T) {
	for seed := range uint64(20) {
		r := rand.New(rand.NewPCG(seed, 0))
		hashes := make([]uint64, 200)
		for i := range hashes {
			hashes[i] = -r.Uint64N(1 + 10*seed) // few values, which collide and wrap around
		}
		var m Map[int]
		model := map[int]*int{}
		for step := range 4000 {
			k := r.IntN(len(hashes))
			if growing := step/1000%2 == 0; growing && r.IntN(4) > 0 {
				model[k] = &k
				m.Put(hashes[k], strconv.Itoa(k), &k)
			} else {
				delete(model, k)
				m.Delete(hashes[k], strconv.Itoa(k))
			}
			probe := r.IntN(len(hashes))
			if m.Get(hashes[probe], strconv.Itoa(probe)) != model[probe] || m.Len() != len(model) || len(slices.Collect(m.Values())) != len(model) {
				t.Fatalf("seed %d: they differ at step %d", seed, step)
			}
		}
		for k := range m.Values() {
			m.Delete(hashes[*k], strconv.Itoa(*k))
		}
		if m.Len() != 0 || len(m.slots) != minSlots {
			t.Errorf("seed %d: %d keys and %d slots are left", seed, m.Len(), len(m.slots))
		}
	}
}
