package sqllease

import "time"

// All who wait for a key share its row, and writes to a row go one at a time. So a ticket
// that is far back writes and reads less often, or a long queue would keep itself from moving.

// waiterTTL is how many microseconds a ticket is prolonged by when it has that many turns
// to wait. It need not write again until the part beyond the lease is spent.
func (s *session) waiterTTL(turns int) int64 {
	const slackPerTurn = 50 * time.Millisecond
	return max(s.ttl, s.lease+min(int64(turns)*slackPerTurn.Microseconds(), s.lease/4))
}

// A sighting is a waiting ticket's place at one time.
type sighting struct {
	turns int   // to wait
	at    int64 // on the database's clock
}

// pauseAfter is half of the time in which the ticket will get near the front, if the
// queue keeps the pace that it has had since last.
func (s sighting) pauseAfter(last sighting) time.Duration {
	const (
		// near is the place from which a ticket goes by the age of the grant alone.
		near = 4
		// maxPace bounds how long the key can be idle if the queue gets faster.
		maxPace = 20 * time.Millisecond
	)
	if last.turns <= s.turns || s.turns <= near {
		return 0
	}
	pace := min(micros(s.at-last.at)/time.Duration(last.turns-s.turns), maxPace)
	return time.Duration(s.turns-near) * pace / 2
}
