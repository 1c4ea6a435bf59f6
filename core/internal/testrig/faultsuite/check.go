package faultsuite

import (
	"fmt"
	"slices"
	"sort"
)

// check judges a history. The monitor sees only the inner part of each hold, so
// whatever overlaps here overlapped in fact, however slow the machine was.
//
// Holds are intervals with known ends, so every pair can be compared directly.
// That gives the verdict of a linearizability search without the search.
func (h *history) check() (found []violation, staleRefused int) {
	byKey := map[string][]*hold{}
	for _, hold := range h.holds {
		byKey[hold.key] = append(byKey[hold.key], hold)
	}
	for key, holds := range byKey {
		if holds[0].mode == Permit {
			found = append(found, h.checkLimit(holds)...)
			continue
		}
		stale, refused := checkFence(holds)
		found = slices.Concat(found, h.checkOverlap(holds), h.checkTokens(holds, h.highest[key]), stale)
		staleRefused += refused
	}
	return slices.Concat(found, h.checkOnce(), h.checkSpread()), staleRefused
}

func violate(r rule, format string, earlier, later *hold) violation {
	return violation{r, later.key + ": " + fmt.Sprintf(format, earlier, later)}
}

// uncertainSince returns the start of the unbroken stretch, up to m, in which a
// holder may have relied on a lease that the store had forgotten. It returns m
// itself if there is none.
func (h *history) uncertainSince(m moment) moment {
	for _, loss := range slices.Backward(h.losses) {
		if loss.from < m && m < loss.to+h.lease {
			m = loss.from
		}
	}
	return m
}

// unexcused reports whether an overlap from one moment to another took place, and not
// wholly while holders may have relied on leases that the store had forgotten.
func (h *history) unexcused(from, to moment) bool {
	return to >= from && (h.uncertainSince(to) == to || h.uncertainSince(to) > from)
}

// checkOverlap allows no two conflicting holds at once. Across processes that
// covers the time that tierlock reported as held. Within one it covers all the time
// up to the unlock, whatever became of the lease or the store.
func (h *history) checkOverlap(holds []*hold) (found []violation) {
	var open []*hold
	for _, b := range holds {
		open = slices.DeleteFunc(open, func(a *hold) bool { return max(a.left, a.trusted) < b.entered })
		for _, a := range open {
			switch {
			case !a.conflicts(b):
			case a.process == b.process && a.mode != Optimistic && b.mode != Optimistic:
				found = append(found, violate(localOverlap, "%v and %v", a, b))
			case h.unexcused(b.entered, min(a.trusted, b.trusted)):
				found = append(found, violate(overlap, "%v and %v", a, b))
			}
		}
		open = append(open, b)
	}
	return found
}

// checkTokens wants each token to be new, and above all that came before it.
func (h *history) checkTokens(holds []*hold, floor int64) (found []violation) {
	holds = slices.DeleteFunc(slices.Clone(holds), func(a *hold) bool { return !a.exclusive() })
	owners := map[int64]*hold{}
	highest := make([]*hold, len(holds)) // among holds[:i+1]
	for i, b := range holds {
		if highest[i] = b; i > 0 && highest[i-1].token > b.token {
			highest[i] = highest[i-1]
		}
		// A holder that lost its lease may report its entry after its successor
		// did, so all that is known is that it was granted after it asked.
		since := b.asked
		if b.trusted >= b.entered {
			since = b.entered
		}
		since = h.uncertainSince(since)
		before := sort.Search(i, func(j int) bool { return holds[j].entered >= since })
		switch {
		case owners[b.token] != nil:
			found = append(found, violate(tokenOrder, "%v and then %v", owners[b.token], b))
		case before > 0 && highest[before-1].token > b.token:
			found = append(found, violate(tokenOrder, "%v and then %v", highest[before-1], b))
		case b.token <= floor:
			found = append(found, violation{tokenOrder, fmt.Sprintf("%s: %d and then %v", b.key, floor, b)})
		}
		owners[b.token] = b
	}
	return found
}

// checkFence plays the holds against a resource that refuses any token below the
// highest it has seen. Each exclusive holder reads it on entry and writes it on
// leaving, even if it knows that its lease is lost. No write may be accepted
// that rests on an outdated read, after a freeze or a forgetful store either.
func checkFence(holds []*hold) (found []violation, refused int) {
	type access struct {
		at moment
		by *hold
	}
	var accesses []access
	for _, h := range holds {
		if h.exclusive() {
			accesses = append(accesses, access{h.entered, h}, access{h.left, h})
		}
	}
	sort.Slice(accesses, func(i, j int) bool { return accesses[i].at < accesses[j].at })
	var fence int64
	var writer *hold
	read := map[*hold]*hold{} // the writer whose value each holder read
	for _, a := range accesses {
		switch {
		case a.at == 0: // killed before it wrote
		case a.by.token < fence:
			if a.at == a.by.left {
				refused++
			}
		case a.at == a.by.entered:
			fence, read[a.by] = a.by.token, writer
		default:
			if read[a.by] != writer {
				found = append(found, violate(staleWrite, "%v was overwritten by %v", writer, a.by))
			}
			writer = a.by
		}
	}
	return found, refused
}

// checkOnce allows one execution per key, and no result but that execution's.
func (h *history) checkOnce() (found []violation) {
	latest := map[string]attempt{}
	results := map[answer]bool{}
	for _, b := range h.attempts {
		a, again := latest[b.key]
		if again && !slices.ContainsFunc(h.losses, func(loss period) bool {
			return loss.from < b.ran && min(a.asked, b.asked) < loss.to
		}) {
			found = append(found, violation{secondRun, fmt.Sprintf("%s: process %d at %v, and process %d at %v",
				b.key, a.process, a.ran, b.process, b.ran)})
		}
		if !b.retryable {
			latest[b.key] = b
			results[answer{b.key, b.ran.String()}] = true
		} else {
			delete(latest, b.key)
		}
	}
	for _, a := range h.answers {
		if !results[a] {
			found = append(found, violation{inventedResult, fmt.Sprintf("%s: %q", a.key, a.result)})
		}
	}
	return found
}
