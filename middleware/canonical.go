package middleware

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"slices"
	"strings"
	"unicode/utf8"
)

// canonicalJSON returns bytes that are equal for two JSON texts only if they
// differ in no more than white space, string escapes and the order of members.
// Numbers keep their spelling, so none is rounded into another.
func canonicalJSON(data []byte) ([]byte, bool) {
	if !json.Valid(data) { // which also bounds the depth
		return nil, false
	}
	c := canonicalizer{data: data, decoder: json.NewDecoder(bytes.NewReader(data))}
	c.decoder.UseNumber()
	c.value()
	return c.out, true
}

type canonicalizer struct {
	data    []byte // valid JSON
	decoder *json.Decoder
	out     []byte
}

// value appends the next value, and returns its text if it is a string.
func (c *canonicalizer) value() string {
	start := c.decoder.InputOffset()
	token, _ := c.decoder.Token()
	switch token := token.(type) {
	case string:
		if strings.ContainsRune(token, utf8.RuneError) {
			// Decoding turns every bad byte and lone surrogate into this rune.
			raw := c.data[start:c.decoder.InputOffset()]
			c.out = appendText(append(c.out, 'r'), raw[bytes.IndexByte(raw, '"'):])
		} else {
			c.out = appendText(append(c.out, 's'), token)
		}
		return token
	case json.Number:
		c.out = appendText(append(c.out, 'd'), string(token))
	case bool:
		c.out = appendFlag(append(c.out, 'b'), token)
	case nil:
		c.out = append(c.out, 'n')
	case json.Delim:
		if token == '{' {
			c.object()
		} else {
			c.array()
		}
		_, _ = c.decoder.Token() // the closing bracket
	}
	return ""
}

func (c *canonicalizer) array() {
	c.out = append(c.out, '[')
	for c.decoder.More() {
		c.value()
	}
	c.out = append(c.out, ']')
}

// object appends a digest of the sorted members, so that nesting costs no
// copying. Members whose names differ at most in case keep their order, since
// encoding/json binds them to one field and the last wins.
func (c *canonicalizer) object() {
	type member struct {
		name       string
		start, end int
	}
	var members []member
	base := len(c.out)
	for c.decoder.More() {
		start := len(c.out)
		name := foldCase(c.value())
		c.value()
		members = append(members, member{name, start, len(c.out)})
	}
	slices.SortFunc(members, func(a, b member) int {
		return cmp.Or(cmp.Compare(a.name, b.name), cmp.Compare(a.start, b.start))
	})
	hash := sha256.New()
	for _, m := range members {
		hash.Write(c.out[m.start:m.end])
	}
	c.out = hash.Sum(append(c.out[:base], '{'))
}
