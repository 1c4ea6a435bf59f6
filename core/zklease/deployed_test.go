package zklease

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/go-zookeeper/zk"

	"github.com/tierlock/tierlock/core"
)

func wantAdvice(t *testing.T, err, mark error, advice string) {
	t.Helper()
	if wantError(t, err, mark); !strings.Contains(err.Error(), advice) {
		t.Errorf("got error %v, want one that says %q", err, advice)
	}
}

func TestAsDeployed(t *testing.T) {
	t.Parallel()
	s := startServer(t, append([]string{"enforceQuota=true"}, anyLease...)...)
	conn := s.client(t)
	create := func(t *testing.T, path, data string, flags int32) {
		_, err := conn.Create(path, []byte(data), flags, zk.WorldACL(zk.PermAll))
		must(t, err)
	}

	t.Run("HardQuota", func(t *testing.T) {
		create(t, "/small", "", 0)
		create(t, "/zookeeper/quota/small", "", 0)
		create(t, "/zookeeper/quota/small/zookeeper_limits", "count=-1,bytes=-1=;byteHardLimit=-1;countHardLimit=10", 0)
		create(t, "/zookeeper/quota/small/zookeeper_stats", "count=0,bytes=0", 0)
		p := open(t, at(s.addr, WithRoot("/small")), longLease)
		held := p.holds("k", 1)
		var err error
		for id := uint64(2); err == nil && id < 20; id++ {
			_, err = p.Acquire(patient(t), request("k", id))
		}
		wantAdvice(t, err, core.ErrDeclined, "hard quota")
		must(t, p.renew(held))
		p.release("k", 1)
	})

	t.Run("EphemeralRoot", func(t *testing.T) {
		create(t, "/brief", "", zk.FlagEphemeral)
		_, err := open(t, at(s.addr, WithRoot("/brief")), longLease).Acquire(patient(t), request("k", 1))
		wantAdvice(t, err, errors.ErrUnsupported, "WithRoot names a persistent node")
	})

	t.Run("OneKeySpoilsNoBatch", func(t *testing.T) {
		p := open(t, at(s.addr), longLease)
		var held []core.RenewRequest
		for i := range 3 {
			held = append(held, p.holds(fmt.Sprint(i), 1))
		}
		_, err := conn.SetACL(p.zkSession.find(held[1].Ticket).node.path, zk.WorldACL(zk.PermAdmin), anyVersion)
		must(t, err)
		errs := p.Renew(patient(t), held)
		must(t, errors.Join(errs[0], errs[2]))
		wantAdvice(t, errs[1], errors.ErrUnsupported, "access lists")
	})

	t.Run("Ahead", func(t *testing.T) {
		p := open(t, at(s.addr), longLease)
		for i := range 4 {
			if got := p.ask("k", uint64(i+1)).Ahead; got != i {
				t.Errorf("%d tickets are ahead, want %d", got, i)
			}
		}
	})
}
