package middleware

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/http"
	"slices"
)

// storedVersion is the first byte of a stored response. In version 1, where a
// number is an unsigned varint and a text is its length and its bytes, there
// follow:
//
//	number  the status, or 0 if it is unknown
//	number  1 if the response was kept; 0 if not, and nothing follows
//	number  how many headers there are, and for each, in order of name:
//	  text    its name
//	  number  1 if its values add to those of outer middleware, 0 if they replace them
//	  number  how many values it has, and a text for each
//	text    the body
//
// A trailer is a header whose name begins with [http.TrailerPrefix], and whose
// number is 1 if it is set after the body. A reader that takes it for any other
// header sends it as a trailer too.
const storedVersion = 1

var errCorrupt = errors.New("the stored response is corrupt")

// A storedResponse is what a retry is told.
type storedResponse struct {
	status  int
	kept    bool
	headers []headerChange
	body    []byte
}

// A headerChange is what the handler did to one header. Replacing its values
// with none removes it.
type headerChange struct {
	field
	adds bool
}

func (s storedResponse) replay(w http.ResponseWriter) {
	h := w.Header()
	for _, change := range s.headers {
		switch {
		case change.late():
		case change.adds:
			h[change.name] = slices.Concat(h[change.name], change.values)
		default:
			h[change.name] = change.values
		}
	}
	h.Set("Idempotent-Replayed", "true")
	_ = writeResponse(w, s.status, s.body) // it fails only if the client has gone
	setLateTrailers(h, s.headers)
}

func (s storedResponse) encode() []byte {
	b := append(make([]byte, 0, 128+len(s.body)), storedVersion)
	b = appendFlag(appendNumber(b, s.status), s.kept)
	if !s.kept {
		return b
	}
	b = appendNumber(b, len(s.headers))
	for _, change := range s.headers {
		b = appendTexts(appendFlag(appendText(b, change.name), change.adds), change.values)
	}
	return appendText(b, s.body)
}

func decodeStored(record []byte) (storedResponse, error) {
	if len(record) == 0 {
		return storedResponse{}, errCorrupt
	}
	if record[0] != storedVersion {
		return storedResponse{}, fmt.Errorf("the stored response has format version %d, and this release reads only %d", record[0], storedVersion)
	}
	d := decoder{rest: record[1:]}
	s := storedResponse{status: d.number(999), kept: d.number(1) == 1}
	if s.kept {
		for n := d.number(len(d.rest)); n > 0 && !d.failed; n-- {
			change := headerChange{field: field{name: string(d.text())}, adds: d.number(1) == 1}
			for n := d.number(len(d.rest)); n > 0 && !d.failed; n-- {
				change.values = append(change.values, string(d.text()))
			}
			s.headers = append(s.headers, change)
		}
		s.body = d.text()
	}
	if d.failed || len(d.rest) > 0 || s.kept && s.status < http.StatusOK {
		return storedResponse{}, errCorrupt
	}
	return s, nil
}

func appendNumber(b []byte, n int) []byte { return binary.AppendUvarint(b, uint64(n)) }

func appendFlag(b []byte, flag bool) []byte {
	if flag {
		return append(b, 1)
	}
	return append(b, 0)
}

func appendText[T string | []byte](b []byte, text T) []byte {
	return append(appendNumber(b, len(text)), text...)
}

func appendTexts(b []byte, texts []string) []byte {
	b = appendNumber(b, len(texts))
	for _, text := range texts {
		b = appendText(b, text)
	}
	return b
}

// A decoder returns zero values once it has failed.
type decoder struct {
	rest   []byte
	failed bool
}

func (d *decoder) number(most int) int {
	n, size := binary.Uvarint(d.rest)
	if d.failed = d.failed || size <= 0 || n > uint64(most); d.failed {
		return 0
	}
	d.rest = d.rest[size:]
	return int(n)
}

func (d *decoder) text() []byte {
	n := d.number(len(d.rest))
	if d.failed = d.failed || n > len(d.rest); d.failed {
		return nil
	}
	text := d.rest[:n]
	d.rest = d.rest[n:]
	return text
}
