package middleware

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"hash"
	"slices"
	"unicode/utf8"
)

// addJSON adds bytes that are equal for two valid JSON texts only if they differ in
// no more than white space, string escapes and the order of members. Numbers keep
// their spelling, so none is rounded into another.
//
// An object stands for the hash of its sorted members. Members whose names differ at
// most in case keep their order, since encoding/json binds them to one field and the
// last wins.
func (d *digest) addJSON(r *Request, data []byte) error {
	members, depth := countJSON(data)
	var blocks int
	if depth > mostRescans {
		blocks = len(data)/blockSize + 1
	}
	scratch, err := r.reserve(offsetSize*int64(members+2*blocks) + objectSize*int64(depth))
	if err != nil {
		return err
	}
	defer scratch.refund()

	c := canonicalizer{digest: d, data: data, names: make([]offset, 0, members), objects: make([]object, 0, depth)}
	if blocks > 0 {
		c.spans = findSpans(data, blocks, depth)
	}
	c.run()
	return nil
}

// A canonicalizer does not recurse, since a stack that has grown is memory that
// outlasts the parse.
type canonicalizer struct {
	*digest
	data    []byte
	objects []object // those that are open, outermost first
	names   []offset // of their members that are still to come, the next one last
	arrays  int      // open within the innermost object
	spans   []span
}

// An object is one that is being hashed.
type object struct {
	end       int // the offset after it
	firstName int // where its part of names begins

	hash, outerHash hash.Hash
	outerArrays     int
}

// objectSize covers an object, its hash and its place in the stack of [findSpans].
const objectSize = 200

func (c *canonicalizer) run() {
	for at := 0; ; {
		switch c.data[at] {
		case ' ', '\t', '\r', '\n', ',', ':':
			at++
			continue
		case '{':
			c.open(at)
		case '[':
			c.addByte('[')
			at, c.arrays = at+1, c.arrays+1
		case ']':
			c.addByte(']')
			at, c.arrays = at+1, c.arrays-1
		default:
			at = c.addScalar(at)
		}
		// An array is read in the order of the text, and an object in that of its names.
		for c.arrays == 0 {
			if len(c.objects) == 0 {
				return
			}
			if last := len(c.names) - 1; last >= c.objects[len(c.objects)-1].firstName {
				at, c.names = c.addScalar(int(c.names[last])), c.names[:last]
				break
			}
			at = c.close()
		}
	}
}

// open starts the object at start.
func (c *canonicalizer) open(start int) {
	c.objects = c.objects[:len(c.objects)+1]
	o := &c.objects[len(c.objects)-1]
	o.firstName = len(c.names)
	o.end = c.listNames(start)
	slices.SortFunc(c.names[o.firstName:], func(a, b offset) int {
		return cmp.Or(compareFolded(c.data[b+1:], c.data[a+1:]), cmp.Compare(b, a))
	})

	if o.hash == nil { // or else that of an earlier object at this depth is still there
		o.hash = sha256.New()
	}
	c.flush()
	o.outerHash, o.outerArrays = c.hash, c.arrays
	c.hash, c.arrays = o.hash, 0
	c.reset()
}

// close ends the innermost object, and returns the offset after it.
func (c *canonicalizer) close() int {
	o := &c.objects[len(c.objects)-1]
	c.objects = c.objects[:len(c.objects)-1]
	sum := [sha256.Size]byte(c.sum())
	c.hash, c.arrays = o.outerHash, o.outerArrays
	c.addByte('{')
	c.used += copy(c.room[c.used:], sum[:]) // sum has emptied the room
	return o.end
}

// listNames appends the names of the object at start, and returns the offset after it.
func (c *canonicalizer) listNames(start int) int {
	for at, depth, latestString := start+1, 0, 0; ; at++ {
		switch c.data[at] {
		case '"':
			latestString, at = at, stringEnd(c.data, at)-1
		case ':':
			if depth == 0 {
				c.names = append(c.names, offset(latestString))
			}
		case '{':
			if c.spans != nil && int(c.spans[at/blockSize].start) == at {
				at = int(c.spans[at/blockSize].last)
			} else {
				depth++
			}
		case '}':
			if depth--; depth < 0 {
				return at + 1
			}
		}
	}
}

// Listing an object's names scans the objects within it, so deep nesting would take
// quadratic time. Spans let it jump instead. There is one for each block of text: that
// of the last to end among the objects that start there. At most mostRescans others
// can be nested in a block, and so scan the same text.
const (
	blockSize   = 32
	mostRescans = blockSize / len(`{"":`)
)

// A span has the offsets of an object's braces.
type span struct{ start, last offset }

func findSpans(data []byte, blocks, depth int) []span {
	spans, open := make([]span, blocks), make([]offset, 0, depth)
	for at := 0; at < len(data); at++ {
		switch data[at] {
		case '"':
			at = stringEnd(data, at) - 1
		case '{':
			open = append(open, offset(at))
		case '}':
			start := open[len(open)-1]
			spans[start/blockSize], open = span{start, offset(at)}, open[:len(open)-1]
		}
	}
	return spans
}

// addScalar adds the name or value at start, and returns the offset after it.
func (c *canonicalizer) addScalar(start int) (end int) {
	switch c.data[start] {
	case 'n':
		c.addByte('n')
		return start + len("null")
	case 't':
		c.addString("b\x01")
		return start + len("true")
	case 'f':
		c.addString("b\x00")
		return start + len("false")
	case '"':
		end = stringEnd(c.data, start)
		c.addQuoted(c.data[start:end])
	default:
		end = numberEnd(c.data, start)
		c.addTagged('d', c.data[start:end])
	}
	return end
}

func (c *canonicalizer) addTagged(tag byte, text []byte) {
	c.addByte(tag)
	c.addNumber(len(text))
	c.addBytes(text)
}

// addQuoted adds a string's decoded text. Decoding turns every bad byte and lone
// surrogate into one rune, so a string with that rune is added as it was sent.
func (c *canonicalizer) addQuoted(quoted []byte) {
	text, length := quoted[1:len(quoted)-1], 0
	for at := 0; at < len(text); {
		if b := text[at]; b < utf8.RuneSelf && b != '\\' {
			at, length = at+1, length+1
			continue
		}
		r, size := nextRune(text[at:])
		if r == utf8.RuneError {
			c.addTagged('r', quoted)
			return
		}
		at, length = at+size, length+utf8.RuneLen(r)
	}
	c.addByte('s')
	c.addNumber(length)
	for length < len(text) { // an escape is longer than its rune
		plain := bytes.IndexByte(text, '\\')
		r, size := nextRune(text[plain:])
		c.addBytes(text[:plain])
		c.addString(string(r))
		text, length = text[plain+size:], length-plain-utf8.RuneLen(r)
	}
	c.addBytes(text)
}
