package admission

import "time"

// The pace is halved, and so forgets, whenever it covers both this long and this many moves.
const (
	paceTime  = time.Second
	paceMoves = 16
)

// pace measures how fast a queue really drains. Unlike the hold time, that takes in other
// processes' turns, round trips to the store, and how many callers are served at once.
type pace struct {
	last          time.Duration // the latest move
	elapsed       time.Duration
	served, moves int
	atOnce        int // served in the latest move
	excess        int // of recent arrivals over grants, from zero to maxExcess
}

// maxExcess is small enough to drain soon after arrivals slow down, and large enough that
// chance and uneven turns don't fill it.
func (p *pace) maxExcess() int { return 8 + p.served/4 }

func (p *pace) arrive() { p.excess = min(p.excess+1, p.maxExcess()) }

// outrun reports whether callers are arriving faster than they are served.
func (p *pace) outrun() bool { return 4*p.excess >= 3*p.maxExcess() }

func (p *pace) move(n int, now time.Duration) {
	if p.elapsed >= paceTime && p.moves >= paceMoves {
		kept := max(1, p.served/2)
		p.elapsed, p.served, p.moves = p.gap()*time.Duration(kept), kept, p.moves/2
	}
	p.elapsed, p.excess = p.elapsed+now-p.last, max(0, p.excess-n)
	p.last, p.served, p.moves, p.atOnce = now, p.served+n, p.moves+1, n
}

// undo takes back one grant.
func (p *pace) undo() {
	p.served = max(0, p.served-1)
	p.arrive()
}

// gap is the mean time from one waiter's grant to the next one's.
func (p *pace) gap() time.Duration { return p.elapsed / time.Duration(max(1, p.served)) }
