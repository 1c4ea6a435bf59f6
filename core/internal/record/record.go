// Package record is the stored form of a Once attempt.
//
// Version 1 is, in order: the version (1 byte), the state (1), the attempt's ID
// (16), the SHA-256 of the fingerprint (32), the attempt's trace ID, span ID
// and trace flags (25), the result (any length), and a big-endian CRC-32 (IEEE)
// of all that (4). A running attempt has its [Mark] in place of a result.
package record

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
)

const (
	version    = 1
	headerSize = 2 + 16 + 32 + 25
)

// A State says how far an attempt got.
type State byte

// The states of an attempt.
const (
	Running  State = 'r' // it began, and has not reported back
	Done     State = 'd' // it has a result
	Failed   State = 'f' // it ended with an error, so its outcome is unknown
	Released State = 'x' // nothing happened, and the key is free
)

// A Record is what the store knows of a key's latest attempt.
type Record struct {
	State       State
	Attempt     [16]byte
	Fingerprint [32]byte
	Span        [25]byte
	Result      []byte
}

// A Mark says what kind of attempt a running record stands for. A release that knows
// of none ignores it, and takes the attempt's death for an unknown outcome.
type Mark string

// The marks of a claim. Any other counts as Unmarked.
const (
	Unmarked           Mark = ""
	Transactional      Mark = "t" // nothing is committed while this record stands
	TransactionalRerun Mark = "r" // likewise, but an earlier attempt's outcome is unknown
)

// Mark returns the mark of a running record.
func (r *Record) Mark() Mark {
	if r.State == Running {
		if mark := Mark(r.Result); mark == Transactional || mark == TransactionalRerun {
			return mark
		}
	}
	return Unmarked
}

// Encode returns the stored form.
func (r *Record) Encode() []byte {
	data := make([]byte, 0, headerSize+len(r.Result)+crc32.Size)
	data = append(data, version, byte(r.State))
	data = append(data, r.Attempt[:]...)
	data = append(data, r.Fingerprint[:]...)
	data = append(data, r.Span[:]...)
	data = append(data, r.Result...)
	return binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data))
}

// Decode reads the stored form. The result shares memory with data.
func Decode(data []byte) (Record, error) {
	if len(data) > 0 && data[0] != version {
		return Record{}, fmt.Errorf("the record has format version %d, and this release reads version %d", data[0], version)
	}
	end := len(data) - crc32.Size
	if end < headerSize || binary.BigEndian.Uint32(data[end:]) != crc32.ChecksumIEEE(data[:end]) {
		return Record{}, errors.New("the record is corrupt")
	}
	r := Record{
		State:       State(data[1]),
		Attempt:     [16]byte(data[2:]),
		Fingerprint: [32]byte(data[18:]),
		Span:        [25]byte(data[50:]),
		Result:      data[headerSize:end:end],
	}
	switch r.State {
	case Running, Done, Failed, Released:
		return r, nil
	}
	return Record{}, fmt.Errorf("the record has the unknown state %q", byte(r.State))
}
