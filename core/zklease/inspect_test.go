package zklease

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/internal/testrig/testhealth"
)

var inspectCases = []serverCase{
	{"NameAndTrace", nameAndTrace},
	{"NoPermissionForNames", noPermissionForNames},
	{"Health", health}, // last, since it restarts the server
}

func nameAndTrace(t *testing.T, s *server) {
	p, conn := open(t, at(s.addr, WithRoot("/named")), longLease), s.client(t)
	for range 2 { // a new ZooKeeper session stores it again
		must(t, p.SetInstance(patient(t), "web-1", time.Hour))
		id := fmt.Sprintf("%016x", p.zkSession.sessionID)
		name, stat, err := conn.Get("/named/v1/TestStandalone%2FNameAndTrace.instance-" + id)
		if must(t, err); string(name) != "web-1" || stat.EphemeralOwner == 0 {
			t.Errorf("the node has %q, and %+v", name, stat)
		}
		req := request(id, 1)
		req.Trace = "c0ffee"
		_, err = p.Acquire(patient(t), req)
		must(t, err)
		queue, err := p.Queue(patient(t), id)
		if must(t, err); !slices.Equal(queue, []core.QueuedTicket{{Session: id, Own: true, Trace: "c0ffee"}}) {
			t.Errorf("the queue is %+v", queue)
		}
		p.zkSession.end(errExpired)
	}
}

func noPermissionForNames(t *testing.T, s *server) {
	b, conn := at(s.addr, WithRoot("/narrow")), s.client(t)
	open(t, b, longLease).holds("first", 1) // which makes the namespace's node
	_, err := conn.SetACL("/narrow/v1", zk.WorldACL(zk.PermRead), anyVersion)
	must(t, err)
	l := newLocker(t, b, core.WithInstance("web-1"))
	g := lock(t, l, "k")
	places, err := l.Queue(patient(t), "k")
	if must(t, err); len(places) != 1 || !places[0].Granted || len(places[0].Instance) != 16 {
		t.Errorf("the queue is %+v, want the holder's session ID", places)
	}
	must(t, g.Unlock())
	if health := l.Snapshot().Backend; !health.Available || health.LastError != "" {
		t.Errorf("the health is %+v", health)
	}
}

func health(t *testing.T, s *server) { _ = testhealth.Check(t, at(s.addr), s.Kill, s.Start) }
