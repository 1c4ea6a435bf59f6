package record

import (
	"crypto/rand"
	"encoding/binary"
	"time"
)

// An attempt's ID is timedID (2 bytes), the time at which it began in milliseconds since
// 1970 (6, big-endian), and 8 random bytes. The time is only ever shown. An older
// release's IDs are all random, and about one in four million of them looks like this.
const (
	timedID   = 0x746c
	timeBits  = 48
	maxMillis = 1 << 42 // in the year 2109
)

// NewAttemptID returns the ID of an attempt that begins at the given time.
func NewAttemptID(now time.Time) (id [16]byte) {
	binary.BigEndian.PutUint64(id[:], timedID<<timeBits|uint64(now.UnixMilli())%maxMillis)
	rand.Read(id[8:])
	return id
}

// Started returns when the attempt began, or the zero time if its ID does not say.
func (r *Record) Started() time.Time {
	if millis := binary.BigEndian.Uint64(r.Attempt[:]) ^ timedID<<timeBits; millis < maxMillis {
		return time.UnixMilli(int64(millis))
	}
	return time.Time{}
}
