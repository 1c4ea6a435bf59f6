//go:build !race

package keylock

import (
	"fmt"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/tierlock/tierlock/core/internal/rwqueue"
)

const (
	brokenLabel   = "Broken: "
	neverFinishes = "the callers are never all served, or the key never goes idle"
)

// A move is an event that happens to one subject. Both are indexes.
type move struct{ event, subject uint8 }

// An edge is a move, and the number of the state at its other end.
type edge struct {
	move
	state int32
}

// A search visits every state of one scenario, breadth first, so the first run that it
// finds to break a promise is a shortest one.
type search struct {
	scenario *scenario
	store    storeKind

	cameFrom []edge   // by state
	progress [][]edge // by state: the moves that are bound to happen
	moves    int
	happened []bool // by event
}

// run returns the story of a broken promise, or "".
func (s *search) run() string {
	s.happened = make([]bool, len(events))
	if last, broken := s.explore(); broken != "" {
		return s.retell(append(s.pathTo(last.state), last.move), nil) + brokenLabel + broken
	}
	if state, cycle := s.findCycle(); cycle != nil {
		return s.retell(s.pathTo(state), cycle) + brokenLabel + neverFinishes
	}
	return ""
}

// explore stops at the first broken promise, and returns the move that broke it.
func (s *search) explore() (last edge, broken string) {
	defer func() {
		switch p := recover().(type) {
		case nil:
		case violation:
			broken = string(p)
		default:
			broken = fmt.Sprintf("panic: %v\n%s", p, debug.Stack())
		}
	}()
	var (
		w       = newWorld(s.scenario, s.store)
		f       fingerprint
		numbers = map[string]int32{}
		queue   []*world
		spare   []*world
		moves   []move
	)
	// number returns the number of w's state, and queues the state if it is new.
	number := func() int32 {
		key := f.of(w)
		n, seen := numbers[string(key)]
		if !seen {
			n = int32(len(numbers))
			numbers[string(key)], s.cameFrom = n, append(s.cameFrom, last)
			if len(spare) == 0 {
				spare = append(spare, new(world))
			}
			saved := take(&spare, len(spare)-1)
			saved.copyFrom(w)
			queue = append(queue, saved)
		}
		return n
	}
	for number(); len(queue) > 0; queue = queue[1:] {
		last.state = int32(len(s.progress))
		var onward []edge
		w.copyFrom(queue[0])
		moves = w.appendMoves(moves[:0])
		for i, m := range moves {
			if last.move = m; i > 0 {
				w.copyFrom(queue[0])
			}
			w.apply(m)
			if n, kind := number(), events[m.event].kind; kind == progress || kind == idleness {
				onward = append(onward, edge{m, n})
			}
			s.happened[m.event] = true
		}
		s.moves += len(moves)
		s.progress, spare = append(s.progress, onward), append(spare, queue[0])
	}
	return last, ""
}

// appendMoves appends all that can happen next.
func (w *world) appendMoves(moves []move) []move {
	stalled := !w.finished()
	for e := range events {
		ev := &events[e]
		if ev.kind == fault && (w.allows&ev.fault == 0 || w.spent.faults == w.budget.faults) {
			continue
		}
		for i := range ev.to.count(w) {
			if ev.when(w, i) {
				moves = append(moves, move{uint8(e), uint8(i)})
				stalled = stalled && ev.kind != progress
			}
		}
	}
	return slices.DeleteFunc(moves, func(m move) bool { return !stalled && events[m.event].kind == idleness })
}

func (w *world) apply(m move) {
	var had [rwqueue.Modes]uint64
	for mode := range had {
		had[mode] = w.key.waiting[mode].id
	}
	ev := &events[m.event]
	w.time++
	w.spent.faults += countIf(ev.kind == fault, 1)
	ev.do(w, int(m.subject))
	w.observeStore()
	w.checkPromises(had)
}

// findCycle looks for moves that are bound to happen and lead back to where they began.
// Only a finished world has no such move at all. So if there is no cycle, then from every
// state, once arrivals and faults stop, every order of events finishes.
func (s *search) findCycle() (state int32, cycle []move) {
	const unseen, onPath, cleared = 0, 1, 2
	marks := make([]uint8, len(s.progress))
	var path []edge // each with the state that it leaves
	var visit func(int32) bool
	visit = func(n int32) (found bool) {
		if marks[n] != unseen {
			state = n
			return marks[n] == onPath
		}
		marks[n] = onPath
		for _, e := range s.progress[n] {
			if path = append(path, edge{e.move, n}); visit(e.state) {
				return true
			}
			path = path[:len(path)-1]
		}
		marks[n] = cleared
		return false
	}
	for n := range s.progress {
		if visit(int32(n)) {
			for _, e := range path[slices.IndexFunc(path, func(e edge) bool { return e.state == state }):] {
				cycle = append(cycle, e.move)
			}
			break
		}
	}
	return state, cycle
}

func (s *search) pathTo(state int32) (path []move) {
	for ; state != 0; state = s.cameFrom[state].state {
		path = append(path, s.cameFrom[state].move)
	}
	slices.Reverse(path)
	return path
}

// retell makes the moves again, and puts them and the machine's replies into words.
func (s *search) retell(path, cycle []move) (story string) {
	var lines []string
	defer func() {
		_ = recover() // the last move breaks its promise again
		story = strings.Join(lines, "\n") + "\n"
	}()
	w := newWorld(s.scenario, s.store)
	w.story = &lines
	for i, m := range slices.Concat(path, cycle) {
		if i == len(path) {
			lines = append(lines, "And then, over and over:")
		}
		ev := &events[m.event]
		lines = append(lines, fmt.Sprintf("%2d. ", i+1)+fmt.Sprintf(ev.words, ev.to.name(w, int(m.subject))))
		w.apply(m)
	}
	return ""
}
