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

// A Report is what a worker tells the witness. Each call reads the fields it needs.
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
}

// A Reply is the witness's answer to any call.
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
}

type verb int

const (
	pin    verb = iota + 1 // hold Keys in Mode until told to unpin
	unpin                  // end all pins
	rest                   // stop the random work
	verify                 // take every lock, and resolve these Once keys
	exit
)

// A witness records what workers report. Its exported methods are their calls.
type witness struct {
	began    time.Time
	listener net.Listener
	closed   chan struct{}

	mu       sync.Mutex
	rand     *rand.Rand
	last     moment
	history  history
	sections map[moment][]*hold
	workers  []*workerState
	seen     tally

	oncePrefix string
	onceKeys   []string
	oncePinned string
}

type workerState struct {
	orders    chan Order
	obeyed    int     // orders carried out; a pin counts once it is in place
	pinned    []*hold // its latest pinned section
	told      bool    // of that section's loss
	succeeded moment  // when its latest section that ended well began
}

func startWitness(h history, seed uint64, oncePrefix string) (*witness, error) {
	listener, err := net.Listen("tcp4", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	w := &witness{
		began: time.Now(), listener: listener, closed: make(chan struct{}),
		rand: rand.New(rand.NewPCG(seed, 0)), history: h, sections: map[moment][]*hold{}, seen: tally{},
		oncePrefix: oncePrefix,
	}
	server := rpc.NewServer()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go server.ServeConn(conn)
		}
	}()
	return w, server.RegisterName("witness", w)
}

func (w *witness) close() {
	_ = w.listener.Close()
	close(w.closed)
}

// step runs f at a moment of its own, and returns that.
func (w *witness) step(f func(now moment)) moment {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.last = max(w.last+1, time.Since(w.began))
	f(w.last)
	return w.last
}

func (w *witness) now() moment { return w.step(func(moment) {}) }

// Next waits for a worker's next order.
func (w *witness) Next(r Report, reply *Reply) error {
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
func (w *witness) Obeyed(r Report, reply *Reply) error {
	reply.Now = w.step(func(moment) { w.workers[r.Process].obeyed++ })
	return nil
}

// Count adds to the tally named by Note.
func (w *witness) Count(r Report, reply *Reply) error {
	reply.Now = w.step(func(moment) { w.seen[r.Note]++ })
	return nil
}

// Enter starts a section.
func (w *witness) Enter(r Report, reply *Reply) error {
	reply.Now = w.step(func(now moment) {
		for i, key := range r.Keys {
			h := &hold{key: key, process: r.Process, mode: r.Mode, token: r.Tokens[i], asked: r.Asked, entered: now}
			w.sections[now] = append(w.sections[now], h)
			w.history.holds = append(w.history.holds, h)
		}
		if worker := w.workers[r.Process]; r.Pinned {
			worker.pinned, worker.told = w.sections[now], false
		}
	})
	return nil
}

// Trust says how much of a section tierlock has vouched for.
func (w *witness) Trust(r Report, reply *Reply) error {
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
func (w *witness) Told(r Report, reply *Reply) error {
	reply.Now = w.step(func(moment) {
		w.seen["loss signals"]++
		if r.Pinned {
			w.workers[r.Process].told = true
		}
	})
	return nil
}

// Leave ends a section.
func (w *witness) Leave(r Report, reply *Reply) error {
	reply.Now = w.step(func(now moment) {
		for _, h := range w.sections[r.Section] {
			h.left = now
		}
	})
	return nil
}

// OnceKey picks a key that is new, recent, old or pinned, so that calls meet
// records in every state.
func (w *witness) OnceKey(_ Report, reply *Reply) error {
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

func (w *witness) newOnceKeyLocked() string {
	key := fmt.Sprint(w.oncePrefix, len(w.onceKeys))
	w.onceKeys = append(w.onceKeys, key)
	return key
}

const noteRetryable = "retryable"

// Run says that a Once function has started.
func (w *witness) Run(r Report, reply *Reply) error {
	reply.Now = w.step(func(now moment) {
		w.history.attempts = append(w.history.attempts,
			attempt{key: r.Keys[0], process: r.Process, asked: r.Asked, ran: now, retryable: r.Note == noteRetryable})
	})
	return nil
}

// Answer says that Once returned Note.
func (w *witness) Answer(r Report, reply *Reply) error {
	reply.Now = w.step(func(moment) {
		w.history.answers = append(w.history.answers, answer{r.Keys[0], r.Note})
		w.seen[string(Once)]++
	})
	return nil
}

// rivalLocked returns the first hold of another process that entered after the
// pinned section of process and conflicts with it, or nil.
func (w *witness) rivalLocked(process int) (rival *hold) {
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
