package faultsuite

import (
	"fmt"
	"math/rand/v2"
	"net"
	"net/rpc"
	"slices"
	"sync"
	"time"
)

// A Report is what a worker tells the monitor. Each call reads the fields it needs.
type Report struct {
	Process int
	Mode    Mode
	Keys    []string
	Tokens  []int64
	Pinned  bool   // by an order
	Asked   moment // the last moment that the worker knew of before its call
	Section moment // the moment of entry, which names a section
	Trusted moment
	Note    string
	Use     Use
	Broken  rule // by a probe, or empty
}

// A Reply is the monitor's answer to any call.
type Reply struct {
	Now   moment
	Keys  []string
	Order Order
}

// An Order tells a worker to do something beside its random work.
type Order struct {
	Verb verb
	Mode Mode
	Keys []string
	Name string // of a [Trouble], or of a set of probes
}

type verb int

const (
	pin   verb = iota + 1 // hold Keys in Mode until told to unpin
	unpin                 // end all pins
	stopRandomWork
	verify // take every lock, and resolve these Once keys
	exit
	startProbes
	stopProbes
	startTrouble // do a worker's part of it
	stopTrouble
)

// A monitor records what workers report. Its exported methods are their calls.
type monitor struct {
	began    time.Time
	listener net.Listener
	closed   chan struct{}

	mu       sync.Mutex
	rand     *rand.Rand
	last     moment
	history  history
	sections map[moment][]*hold
	workers  []*workerState
	seen     counts

	oncePrefix string
	onceKeys   []string
	oncePinned string
}

type workerState struct {
	orders        chan Order
	ordersDone    int     // orders carried out; a pin counts once it is in place
	pinned        []*hold // its latest pinned section
	lossSignalled bool    // of that section's loss
	succeeded     moment  // when its latest section that ended well began
	heartbeat     moment  // the latest, while it probes
}

func startMonitor(h history, seed uint64, oncePrefix string) (*monitor, error) {
	listener, err := net.Listen("tcp4", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	w := &monitor{
		began: time.Now(), listener: listener, closed: make(chan struct{}),
		rand: rand.New(rand.NewPCG(seed, 0)), history: h, sections: map[moment][]*hold{}, seen: counts{},
		oncePrefix: oncePrefix,
	}
	server := rpc.NewServer()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go server.ServeConn(conn)
		}
	}()
	return w, server.RegisterName("monitor", w)
}

func (w *monitor) close() {
	_ = w.listener.Close()
	close(w.closed)
}

// step runs f at a moment of its own, and returns that.
func (w *monitor) step(f func(now moment)) moment {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.last = max(w.last+1, time.Since(w.began))
	f(w.last)
	return w.last
}

func (w *monitor) now() moment { return w.step(func(moment) {}) }

// Next waits for a worker's next order.
func (w *monitor) Next(r Report, reply *Reply) error {
	var orders chan Order
	w.step(func(moment) { orders = w.workers[r.Process].orders })
	select {
	case reply.Order = <-orders:
		return nil
	case <-w.closed:
		return net.ErrClosed
	}
}

// Obeyed says that an order has been carried out.
func (w *monitor) Obeyed(r Report, reply *Reply) error {
	reply.Now = w.step(func(moment) { w.workers[r.Process].ordersDone++ })
	return nil
}

// Count adds to the counter named by Note.
func (w *monitor) Count(r Report, reply *Reply) error {
	reply.Now = w.step(func(moment) { w.seen[r.Note]++ })
	return nil
}

// Enter starts a section.
func (w *monitor) Enter(r Report, reply *Reply) error {
	reply.Now = w.step(func(now moment) {
		for i, key := range r.Keys {
			h := &hold{key: key, process: r.Process, mode: r.Mode, token: r.Tokens[i], asked: r.Asked, entered: now}
			w.sections[now] = append(w.sections[now], h)
			w.history.holds = append(w.history.holds, h)
		}
		if worker := w.workers[r.Process]; r.Pinned {
			worker.pinned, worker.lossSignalled = w.sections[now], false
		}
	})
	return nil
}

// Trust says up to which moment tierlock claimed a section's keys.
func (w *monitor) Trust(r Report, reply *Reply) error {
	reply.Now = w.step(func(moment) {
		for _, h := range w.sections[r.Section] {
			if h.trusted = max(h.trusted, r.Trusted); h.trusted == h.left && h.left != 0 {
				w.workers[r.Process].succeeded = h.entered
				w.seen[string(h.mode)]++
			}
		}
	})
	return nil
}

// Told says that a section's guard has signalled its loss.
func (w *monitor) Told(r Report, reply *Reply) error {
	reply.Now = w.step(func(moment) {
		w.seen["loss signals"]++
		if r.Pinned {
			w.workers[r.Process].lossSignalled = true
		}
	})
	return nil
}

// Leave ends a section.
func (w *monitor) Leave(r Report, reply *Reply) error {
	reply.Now = w.step(func(now moment) {
		for _, h := range w.sections[r.Section] {
			h.left = now
		}
	})
	return nil
}

// OnceKey picks a key that is new, recent, old or pinned, so that calls meet
// records in every state.
func (w *monitor) OnceKey(_ Report, reply *Reply) error {
	reply.Now = w.step(func(moment) {
		n := len(w.onceKeys)
		switch choice := w.rand.IntN(8); {
		case choice < 2 || n == 0:
			reply.Keys = []string{w.newOnceKeyLocked()}
		case choice < 4 && w.oncePinned != "":
			reply.Keys = []string{w.oncePinned}
		case choice < 7:
			reply.Keys = []string{w.onceKeys[n-1]}
		default:
			reply.Keys = []string{w.onceKeys[w.rand.IntN(n)]}
		}
	})
	return nil
}

func (w *monitor) newOnceKeyLocked() string {
	key := fmt.Sprint(w.oncePrefix, len(w.onceKeys))
	w.onceKeys = append(w.onceKeys, key)
	return key
}

const noteRetryable = "retryable"

// Run says that a Once function has started.
func (w *monitor) Run(r Report, reply *Reply) error {
	reply.Now = w.step(func(now moment) {
		w.history.attempts = append(w.history.attempts,
			attempt{key: r.Keys[0], process: r.Process, asked: r.Asked, ran: now, retryable: r.Note == noteRetryable})
	})
	return nil
}

// Answer says that Once returned Note.
func (w *monitor) Answer(r Report, reply *Reply) error {
	reply.Now = w.step(func(moment) {
		w.history.answers = append(w.history.answers, answer{r.Keys[0], r.Note})
		w.seen[string(Once)]++
	})
	return nil
}

// rivalLocked returns the first hold of another process that entered after the
// pinned section of process and conflicts with it, or nil.
func (w *monitor) rivalLocked(process int) (rival *hold) {
	pinned := w.workers[process].pinned
	for _, h := range slices.Backward(w.history.holds) {
		if h.entered <= pinned[0].entered {
			break
		}
		if h.process != process && h.trusted != 0 && slices.ContainsFunc(pinned, h.conflicts) {
			rival = h
		}
	}
	return rival
}
