package middleware

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// These functions read JSON where it lies. encoding/json has no way to do that: its
// Decoder copies the text, and allocates for every token.

// stringEnd returns the offset after the string whose opening quote is at start, or
// len(data) if it has no end.
func stringEnd(data []byte, start int) int {
	for at := start + 1; at < len(data); at++ {
		switch data[at] {
		case '\\':
			at++
		case '"':
			return at + 1
		}
	}
	return len(data)
}

// numberEnd returns the offset after the number at start.
func numberEnd(data []byte, start int) int {
	for at := start + 1; at < len(data); at++ {
		if b := data[at]; (b < '0' || b > '9') && b != '.' && b != 'e' && b != 'E' && b != '+' && b != '-' {
			return at
		}
	}
	return len(data)
}

// nextRune decodes the first character of the rest of a valid string. As in
// encoding/json, a bad byte or a lone surrogate is [utf8.RuneError].
func nextRune(text []byte) (r rune, size int) {
	if text[0] != '\\' {
		return utf8.DecodeRune(text)
	}
	switch text[1] {
	case 'b':
		return '\b', 2
	case 'f':
		return '\f', 2
	case 'n':
		return '\n', 2
	case 'r':
		return '\r', 2
	case 't':
		return '\t', 2
	case 'u':
		if r = escapedUnit(text); !utf16.IsSurrogate(r) {
			return r, 6
		}
		if r = utf16.DecodeRune(r, escapedUnit(text[6:])); r != utf8.RuneError {
			return r, 12
		}
		return r, 6
	}
	return rune(text[1]), 2
}

// escapedUnit returns the value of the \uXXXX that text starts with, or 0.
func escapedUnit(text []byte) rune {
	var unit [2]byte
	if len(text) >= 6 && text[0] == '\\' && text[1] == 'u' {
		_, _ = hex.Decode(unit[:], text[2:6]) // the JSON is valid
	}
	return rune(unit[0])<<8 | rune(unit[1])
}

// compareFolded compares two valid strings as it would their [foldCase]. Each
// argument starts after the opening quote, and may run past the closing one.
func compareFolded(a, b []byte) int {
	for i, j := 0, 0; ; {
		if c := a[i]; c == b[j] && c < utf8.RuneSelf && c != '"' && c != '\\' {
			i, j = i+1, j+1
			continue
		}
		x, xSize := nextFolded(a[i:])
		y, ySize := nextFolded(b[j:])
		if x != y || x < 0 {
			return cmp.Compare(x, y)
		}
		i, j = i+xSize, j+ySize
	}
}

// nextFolded returns -1 at the closing quote.
func nextFolded(text []byte) (r rune, size int) {
	switch c := text[0]; {
	case c == '"':
		return -1, 0
	case 'A' <= c && c <= 'Z':
		return rune(c) + 'a' - 'A', 1
	case c < utf8.RuneSelf && c != '\\':
		return rune(c), 1
	}
	r, size = nextRune(text)
	return unicode.ToLower(unicode.ToUpper(r)), size
}

// countJSON returns how many members a valid text has in all, and how deep its
// objects nest.
func countJSON(data []byte) (members, deepest int) {
	for at, depth := 0, 0; at < len(data); at++ {
		switch data[at] {
		case '"':
			at = stringEnd(data, at) - 1
		case ':':
			members++
		case '{':
			depth++
			deepest = max(deepest, depth)
		case '}':
			depth--
		}
	}
	return members, deepest
}

// unmarshalScratch returns the most that json.Unmarshal allocates for any one token,
// besides what the result keeps. The text need not be valid.
func unmarshalScratch(data []byte) (most int64) {
	for at := 0; at < len(data); {
		end, copies := at+1, 0
		switch b := data[at]; {
		case b == '"':
			end = stringEnd(data, at)
			copies = stringCopies(data[at:end], bytes.HasPrefix(bytes.TrimLeft(data[end:], jsonSpace), []byte(":")))
		case '0' <= b && b <= '9':
			end, copies = numberEnd(data, at), 4 // to parse it, and in the errors if it is out of range
		}
		most, at = max(most, int64(copies)*int64(end-at)), end
	}
	return most
}

const jsonSpace = " \t\r\n"

// stringCopies returns what json.Unmarshal allocates for a string, as a multiple of its length.
func stringCopies(text []byte, isName bool) (copies int) {
	const folding = 6 // a name's upper case is built by append
	growth := 1
	if !utf8.Valid(text) {
		copies, growth = 7, 3 // a bad byte becomes three, in a buffer that doubles twice
	} else if bytes.IndexByte(text, '\\') >= 0 {
		copies = 1
	}
	if isName {
		copies += folding * growth
	}
	return copies
}
