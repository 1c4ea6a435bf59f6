//go:build !race

package keylock

import (
	"fmt"
	"runtime/debug"
	"slices"
	"strings"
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

// A searchable is a world that a search can run in.
type searchable[W any] interface {
	blank() W // to copy into
	copyFrom(W)
	appendTo(*fingerprint)
	finished() bool
	mayFail(faults) bool
	// happen has the event happen, and checks the promises.
	happen(ev *eventIn[W], subject int)
}

// The linter does not see that these methods are used through a type parameter.
var (
	_ searchable[*world]       = (*world)(nil)
	_ searchable[*permitWorld] = (*permitWorld)(nil)
)

// A search visits every state of one scenario, breadth first, so the first run that it
// finds to break a promise is a shortest one.
type search[W searchable[W]] struct {
	events []eventIn[W]
	start  func(story *[]string) W // story is nil unless a failure is being retold

	cameFrom []edge   // by state
	progress [][]edge // by state: the moves that are bound to happen
	moves    int
	happened []bool // by event
}

// run returns the story of a broken promise, or "".
func (s *search[W]) run() string {
	s.happened = make([]bool, len(s.events))
	if last, broken := s.explore(); broken != "" {
		return s.retell(append(s.pathTo(last.state), last.move), nil) + brokenLabel + broken
	}
	if state, cycle := s.findCycle(); cycle != nil {
		return s.retell(s.pathTo(state), cycle) + brokenLabel + neverFinishes
	}
	return ""
}

// explore stops at the first broken promise, and returns the move that broke it.
func (s *search[W]) explore() (last edge, broken string) {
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
		w       = s.start(nil)
		f       fingerprint
		numbers = map[string]int32{}
		queue   []W
		spare   []W
		moves   []move
	)
	// number returns the number of w's state, and queues the state if it is new.
	number := func() int32 {
		f.bytes = f.bytes[:0]
		w.appendTo(&f)
		key := f.bytes
		n, seen := numbers[string(key)]
		if !seen {
			n = int32(len(numbers))
			numbers[string(key)], s.cameFrom = n, append(s.cameFrom, last)
			if len(spare) == 0 {
				spare = append(spare, w.blank())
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
		moves = s.appendMoves(w, moves[:0])
		for i, m := range moves {
			if last.move = m; i > 0 {
				w.copyFrom(queue[0])
			}
			w.happen(&s.events[m.event], int(m.subject))
			if n, kind := number(), s.events[m.event].kind; kind == progress || kind == idleness {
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
func (s *search[W]) appendMoves(w W, moves []move) []move {
	stalled := !w.finished()
	for e := range s.events {
		ev := &s.events[e]
		if ev.kind == fault && !w.mayFail(ev.fault) {
			continue
		}
		for i := range ev.to.count(w) {
			if ev.when(w, i) {
				moves = append(moves, move{uint8(e), uint8(i)})
				stalled = stalled && ev.kind != progress
			}
		}
	}
	return slices.DeleteFunc(moves, func(m move) bool { return !stalled && s.events[m.event].kind == idleness })
}

// findCycle looks for moves that are bound to happen and lead back to where they began.
// Only a finished world has no such move at all. So if there is no cycle, then from every
// state, once arrivals and faults stop, every order of events finishes.
func (s *search[W]) findCycle() (state int32, cycle []move) {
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

func (s *search[W]) pathTo(state int32) (path []move) {
	for ; state != 0; state = s.cameFrom[state].state {
		path = append(path, s.cameFrom[state].move)
	}
	slices.Reverse(path)
	return path
}

// retell makes the moves again, and puts them and the machine's replies into words.
func (s *search[W]) retell(path, cycle []move) (story string) {
	var lines []string
	defer func() {
		_ = recover() // the last move breaks its promise again
		story = strings.Join(lines, "\n") + "\n"
	}()
	w := s.start(&lines)
	for i, m := range slices.Concat(path, cycle) {
		if i == len(path) {
			lines = append(lines, "And then, over and over:")
		}
		ev := &s.events[m.event]
		lines = append(lines, fmt.Sprintf("%2d. ", i+1)+fmt.Sprintf(ev.words, ev.to.name(w, int(m.subject))))
		w.happen(ev, int(m.subject))
	}
	return ""
}
