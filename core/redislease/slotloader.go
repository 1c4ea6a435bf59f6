package redislease

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// scoutAfter is how long a client may take over its first map of slots before scouts are sent.
	scoutAfter = 250 * time.Millisecond
	maxScouts  = 3
)

// A slotLoader gets a session its first map of slots, though a node may be frozen.
//
// A cluster's client asks one node after another, in random order, and waits out its read
// timeout for each. So if it is slow, clients with its options ask one node each. The first
// of these scouts to get a map stands in for the client, until that has its own.
type slotLoader struct {
	client clusterClient
	tasks  *tasks

	loaded   atomic.Bool   // the client has a map, or is closed
	standIn  clusterClient // is set before scouted is closed
	scouted  chan struct{}
	stoodIn  atomic.Bool
	mu       sync.Mutex
	underWay *slotLoad
}

// A slotLoad is one attempt by the client to get a map.
type slotLoad struct {
	done chan struct{}
	err  error // is set before done is closed
}

func newSlotLoader(client clusterClient, tasks *tasks) *slotLoader {
	return &slotLoader{client: client, tasks: tasks, scouted: make(chan struct{})}
}

// await returns a client that can name a key's master without I/O.
func (l *slotLoader) await(ctx context.Context) (clusterClient, error) {
	if l.loaded.Load() {
		return l.client, nil
	}
	load := l.start()
	select {
	case <-load.done:
		return l.client, load.err
	case <-l.scouted:
		return l.standIn, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// start returns the load that is under way, or a new one.
func (l *slotLoader) start() *slotLoad {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.underWay == nil {
		load := &slotLoad{done: make(chan struct{})}
		if l.underWay = load; !l.tasks.start(func() { l.run(load) }) {
			load.err = errSessionClosed
			close(load.done)
		}
	}
	return l.underWay
}

func (l *slotLoader) run(load *slotLoad) {
	ctx, cancel := context.WithCancel(l.tasks.ctx)
	defer cancel()
	timer := time.AfterFunc(scoutAfter, func() { l.sendScouts(ctx) })
	defer timer.Stop()

	if load.err = loadSlots(ctx, l.client); load.err == nil || errors.Is(load.err, redis.ErrClosed) {
		l.loaded.Store(true)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.underWay = nil
	close(load.done)
}

func loadSlots(ctx context.Context, client clusterClient) error {
	if _, err := client.MasterForKey(ctx, root); !masterFailed(err) {
		return err
	}
	return nil
}

// sendScouts starts scouts that give up when ctx ends.
func (l *slotLoader) sendScouts(ctx context.Context) {
	client, ok := l.client.(interface{ Options() *redis.ClusterOptions })
	if !ok || l.stoodIn.Load() {
		return
	}
	options := *client.Options()
	if len(options.Addrs) < 2 || options.ClusterSlots != nil {
		return
	}
	options.MinIdleConns, options.PipelineMinIdleConns, options.ClientSideCacheConfig = 0, 0, nil
	for _, addr := range options.Addrs[:min(len(options.Addrs), maxScouts)] {
		options := options
		options.Addrs = []string{addr}
		l.tasks.start(func() { l.scout(ctx, redis.NewClusterClient(&options)) })
	}
}

func (l *slotLoader) scout(ctx context.Context, scout *redis.ClusterClient) {
	defer scout.Close()
	keep := context.AfterFunc(ctx, func() { _ = scout.Close() }) // which ends a read
	if err := loadSlots(ctx, scout); !keep() || err != nil || l.stoodIn.Swap(true) {
		return
	}
	l.standIn = scout
	close(l.scouted)
	<-l.tasks.ctx.Done() // calls and a subscription may still be using it
}
