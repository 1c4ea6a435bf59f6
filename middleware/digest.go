package middleware

import (
	"crypto/sha256"
	"encoding/binary"
	"hash"
)

// A digest hashes what the append functions of stored.go would build, without
// holding all of it.
type digest struct {
	hash hash.Hash
	used int
	room [104]byte // gathers small writes
}

func newDigest() *digest { return &digest{hash: sha256.New()} }

func (d *digest) flush() {
	d.hash.Write(d.room[:d.used])
	d.used = 0
}

func (d *digest) reset() {
	d.hash.Reset()
	d.used = 0
}

// sum returns the hash, which is valid until the next call of any method.
func (d *digest) sum() []byte {
	d.flush()
	return d.hash.Sum(d.room[:0])
}

func (d *digest) addByte(b byte) {
	if d.used == len(d.room) {
		d.flush()
	}
	d.room[d.used] = b
	d.used++
}

func (d *digest) addBytes(b []byte) {
	if len(b) > len(d.room)-d.used {
		d.flush()
		d.hash.Write(b)
		return
	}
	d.used += copy(d.room[d.used:], b)
}

func (d *digest) addString(s string) {
	for s != "" {
		if d.used == len(d.room) {
			d.flush()
		}
		n := copy(d.room[d.used:], s)
		d.used, s = d.used+n, s[n:]
	}
}

func (d *digest) addNumber(n int) {
	if len(d.room)-d.used < binary.MaxVarintLen64 {
		d.flush()
	}
	d.used = len(appendNumber(d.room[:d.used], n))
}

func (d *digest) addText(text string) {
	d.addNumber(len(text))
	d.addString(text)
}

func (d *digest) addTexts(texts []string) {
	d.addNumber(len(texts))
	for _, text := range texts {
		d.addText(text)
	}
}

// textsSize returns how many bytes addTexts adds.
func textsSize(texts []string) int {
	var room [binary.MaxVarintLen64]byte
	size := len(appendNumber(room[:0], len(texts)))
	for _, text := range texts {
		size += len(appendNumber(room[:0], len(text))) + len(text)
	}
	return size
}
