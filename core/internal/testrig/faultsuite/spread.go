package faultsuite

import (
	"fmt"
	"maps"
	"slices"
	"time"
)

// stallLength is the longest time between a worker's heartbeats that is not a stall.
// A heartbeat needs the worker and the test's process, which has the proxies, but
// nothing of tierlock's or of the store's.
const stallLength = 500 * time.Millisecond

// A troubleRecord is what the monitor saw of one [Trouble].
type troubleRecord struct {
	name      string
	period    // in which all of it was in force
	probes    []probe
	mustTouch bool
	over      bool // and so each probe's touched is known
}

// A probe is one use of one key.
type probe struct {
	period
	process int
	use     Use
	key     string
	touched bool
	broken  rule // empty if it was served
	err     string
}

// Heartbeat says that a worker still runs. Asked is its previous heartbeat, or zero.
func (w *monitor) Heartbeat(r Report, reply *Reply) error {
	reply.Now = w.step(func(now moment) {
		if w.workers[r.Process].heartbeat = now; r.Asked != 0 && now-r.Asked > stallLength {
			w.history.stalls = append(w.history.stalls, period{r.Asked, now})
			w.seen["stalls"]++
		}
	})
	return nil
}

// Probed says how a probe went.
func (w *monitor) Probed(r Report, reply *Reply) error {
	reply.Now = w.step(func(now moment) {
		trouble := w.history.troubles[len(w.history.troubles)-1]
		trouble.probes = append(trouble.probes, probe{period: period{r.Asked, now}, process: r.Process, use: r.Use, key: r.Keys[0], broken: r.Broken, err: r.Note})
		if r.Broken == "" {
			w.seen["probes served"]++
		}
	})
	return nil
}

func (p period) overlaps(other period) bool { return p.from < other.to && other.from < p.to }

// stalledBefore reports whether a stall may be to blame for a failure. One process's
// stall can cost the others too, but nobody anything after a lease.
func (h *history) stalledBefore(failed moment) bool {
	return slices.ContainsFunc(h.stalls, period{failed - h.lease, failed}.overlaps)
}

// excusedFailures returns those that would be violations, but for a stall.
func (h *history) excusedFailures() (excused []probe) {
	for _, trouble := range h.troubles {
		for _, p := range trouble.probes {
			if p.broken != "" && !p.touched && h.stalledBefore(p.to) {
				excused = append(excused, p)
			}
		}
	}
	return excused
}

// checkSpread wants every probe served that a trouble did not touch. So that this means
// something, such probes must have been made, and one that it did touch must have failed.
func (h *history) checkSpread() (found []violation) {
	for _, trouble := range h.troubles {
		if !trouble.over {
			continue
		}
		probed, listed, felt := map[Use]bool{}, map[string]bool{}, false
		for _, p := range trouble.probes {
			if p.touched {
				felt = felt || p.broken != ""
				continue
			}
			probed[p.use] = probed[p.use] || p.overlaps(trouble.period)
			if p.broken == "" || h.stalledBefore(p.to) {
				continue
			}
			// One cause fails many probes, so only the first of each kind is listed.
			if kind := fmt.Sprint(p.use, p.broken); !listed[kind] {
				listed[kind] = true
				found = append(found, violation{p.broken, fmt.Sprintf("%s: process %d could not %s (%q) from %v to %v: %s",
					trouble.name, p.process, p.use, p.key, p.from, p.to, p.err)})
			}
		}
		if len(probed) == 0 || slices.Contains(slices.Collect(maps.Values(probed)), false) {
			found = append(found, violation{untested, fmt.Sprintf("%s: untouched keys were not probed while it lasted: %v", trouble.name, probed)})
		}
		if trouble.mustTouch && !felt {
			found = append(found, violation{untested, trouble.name + ": nothing that it touches failed"})
		}
	}
	return found
}
