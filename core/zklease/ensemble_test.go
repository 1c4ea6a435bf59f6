package zklease

import (
	"context"
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/internal/testrig/faultproxy"
	"github.com/tierlock/tierlock/core/internal/testrig/testserver"
)

// A member reaches whichever other member leads through a proxy.
type member struct {
	*server
	uplinks []*faultproxy.Proxy
}

// startEnsemble starts three members. Their tick is as long as a short lease
// allows, so followers report as late as they can, and one that is cut off
// goes on serving for minutes.
func startEnsemble(t *testing.T) (leader member, followers []member) {
	const n = 3
	var quorum, election [n]int
	for i := range n {
		quorum[i], election[i] = testserver.Port(t), testserver.Port(t)
	}
	var members [n]member
	for i := range members {
		// A follower that reaches its proxy before the leader listens goes back to
		// voting, and the two agree again only when initLimit has passed.
		settings := []string{"tickTime=750", "initLimit=8", "syncLimit=200", "maxSessionTimeout=600000"}
		for j := range n {
			addr := testserver.Loopback(quorum[j])
			if j != i {
				proxy := faultproxy.Start(t, addr)
				members[i].uplinks, addr = append(members[i].uplinks, proxy), proxy.Addr()
			}
			settings = append(settings, fmt.Sprintf("server.%d=%s:%d", j+1, addr, election[j]))
		}
		members[i].server = launchServer(t, i+1, settings...)
	}
	testserver.Await(t, "a leader with two followers", func(ctx context.Context) error {
		followers = nil
		for _, m := range members {
			switch mode, err := m.mode(ctx); {
			case err != nil:
				return err
			case mode == "leader":
				leader = m
			default:
				followers = append(followers, m)
			}
		}
		if len(followers) != n-1 {
			return fmt.Errorf("there are %d followers", len(followers))
		}
		return nil
	})
	return leader, followers
}

// cutOff parts a follower from its leader, but not from its clients.
func (m member) cutOff() (heal func()) {
	for _, proxy := range m.uplinks {
		proxy.BlackHole()
	}
	return func() {
		for _, proxy := range m.uplinks {
			proxy.Heal()
		}
	}
}

func TestEnsemble(t *testing.T) {
	t.Parallel()
	leader, followers := startEnsemble(t)
	follower := followers[0]

	t.Run("LeaseOutlastsACutAfterRenewal", func(t *testing.T) {
		const lease = 2 * shortLease
		p, rival := open(t, at(follower.addr), lease), open(t, at(leader.addr), longLease)
		reader := follower.client(t)
		children(t, reader, "/")
		var held core.RenewRequest
		var renewed time.Time
		// By the end, only heartbeats vouch for the session, and not its handshake.
		for start := time.Now(); renewed.Before(start.Add(lease)); {
			time.Sleep(lease / 3)
			renewed = time.Now()
			held = p.holds("k", 1)
		}
		defer follower.cutOff()()
		// Later on, the ticket has expired and Renew refuses it without asking the follower.
		ctx, cancel := context.WithTimeout(t.Context(), lease/4)
		defer cancel()
		if err := p.Renew(ctx, []core.RenewRequest{held})[0]; err == nil {
			t.Error("a follower that is cut off renewed a lease")
		}

		rival.gets("k", 1)
		wantLasted(t, renewed, lease)
		// The follower still shows the holder's node, and that must not count.
		wantChildren(t, reader, p.base+"/k", 1)
		if err := p.renew(held); err == nil {
			t.Error("a lease was renewed after a rival got the key")
		}
	})

	t.Run("HolderIsToldBeforeARivalGetsIn", func(t *testing.T) {
		holder := lock(t, newLocker(t, at(follower.addr), core.WithLease(2*shortLease)), "k")
		rival := newLocker(t, at(leader.addr))
		defer follower.cutOff()()
		next := lock(t, rival, "k")
		wantError(t, context.Cause(holder.Context()), core.ErrLost)
		wantError(t, holder.Unlock(), core.ErrLost)
		if next.Token() <= holder.Token() {
			t.Errorf("token %d came after %d", next.Token(), holder.Token())
		}
		must(t, next.Unlock())
	})

	t.Run("LockSurvivesTheLeader", func(t *testing.T) {
		all := New([]string{leader.addr, followers[0].addr, followers[1].addr})
		p, rival := open(t, all, longLease), open(t, all, longLease)
		held := core.RenewRequest{Ticket: core.Ticket{Key: "k", ID: 1}, Epoch: p.gets("k", 1)}
		rival.waits("k", 1)
		leader.Kill()
		p.renewsAgain(held)
		rival.gets("connected again", 1)
		rival.waits("k", 1)
		p.release("k", 1)
		// The election put a new number in the upper half of transaction IDs.
		second := rival.gets("k", 1)
		rival.release("k", 1)
		if third := p.gets("k", 2); held.Epoch >= second || second>>32 >= third>>32 {
			t.Errorf("got epochs %#x, %#x, %#x", held.Epoch, second, third)
		}
	})
}

// renewsAgain waits out an outage, which must not cost the ticket.
func (p *peer) renewsAgain(held core.RenewRequest) {
	p.t.Helper()
	testserver.Await(p.t, "a renewal", func(ctx context.Context) error {
		err := p.Renew(ctx, []core.RenewRequest{held})[0]
		if errors.Is(err, core.ErrLost) {
			p.t.Fatal("the ticket was lost")
		}
		return err
	})
}

func TestRestart(t *testing.T) {
	t.Parallel()
	s := startServer(t, anyLease...)

	t.Run("WithItsData", func(t *testing.T) {
		p, rival := open(t, at(s.addr), longLease), open(t, at(s.addr), longLease)
		held := p.holds("k", 1)
		s.Restart()
		p.renewsAgain(held)
		rival.waits("k", 1)
		p.release("k", 1)
		if next := rival.holds("k", 1); next.Epoch <= held.Epoch {
			t.Errorf("epoch %d came after %d", next.Epoch, held.Epoch)
		}
	})

	// Such a server turns the old client away for good.
	t.Run("Empty", func(t *testing.T) {
		p := open(t, at(s.addr), 2*shortLease)
		held := p.holds("k", 1)
		s.Kill()
		must(t, os.RemoveAll(s.data))
		s.Start()
		p.gets("k", 2)
		wantError(t, p.renew(held), core.ErrLost)
	})
}
