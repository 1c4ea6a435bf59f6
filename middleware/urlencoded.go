package middleware

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"errors"
	"iter"
	"maps"
	"net/url"
	"slices"
	"strings"
)

// These functions read a URL-encoded form as url.ParseQuery does, but where it lies.

var errMalformedField = errors.New("tierlock: a form field has a bare semicolon or a bad % escape")

// formFields yields each field that is not empty, with its offset.
func formFields(data []byte) iter.Seq2[int, []byte] {
	return func(yield func(int, []byte) bool) {
		at := 0
		for field := range bytes.SplitSeq(data, []byte("&")) {
			if len(field) > 0 && !yield(at, field) {
				return
			}
			at += len(field) + 1
		}
	}
}

// checkFieldCount asks net/url whether it takes this many fields, since its limit
// depends on GODEBUG. It allocates a byte for each.
func checkFieldCount(fields int) error {
	_, err := url.ParseQuery(strings.Repeat("&", fields-1))
	return err
}

func countFields(data []byte) int { return bytes.Count(data, []byte("&")) + 1 }

func wellFormed(field []byte) bool {
	for i, b := range field {
		if b == ';' || b == '%' && (i+2 >= len(field) || !isHex(field[i+1]) || !isHex(field[i+2])) {
			return false
		}
	}
	return true
}

func isHex(b byte) bool { return '0' <= b && b <= '9' || 'a' <= b && b <= 'f' || 'A' <= b && b <= 'F' }

// nextFormByte decodes the first byte of the rest of a well-formed name or value.
func nextFormByte(text []byte) (b byte, rest []byte) {
	switch text[0] {
	case '+':
		return ' ', text[1:]
	case '%':
		var decoded [1]byte
		_, _ = hex.Decode(decoded[:], text[1:3])
		return decoded[0], text[3:]
	}
	return text[0], text[1:]
}

// nextNameByte is nextFormByte for a name that may run past its end, where it returns -1.
func nextNameByte(text []byte) (int, []byte) {
	if len(text) == 0 || text[0] == '=' || text[0] == '&' {
		return -1, text
	}
	b, rest := nextFormByte(text)
	return int(b), rest
}

// compareFieldNames compares the decoded names that a and b start with.
func compareFieldNames(a, b []byte) int {
	for {
		var x, y int
		x, a = nextNameByte(a)
		if y, b = nextNameByte(b); x != y || x < 0 {
			return cmp.Compare(x, y)
		}
	}
}

// urlencodedValues returns the [distinct] values of a field. A malformed form still
// has its well-formed fields.
func urlencodedValues(r *Request, data []byte, name string) (values distinct, err error) {
	escaped, fields := []byte(url.QueryEscape(name)), countFields(data)
	size := int64(fields)
	var malformed error
	for _, field := range formFields(data) {
		if !wellFormed(field) {
			malformed = errMalformedField
		} else if compareFieldNames(field, escaped) == 0 {
			size += int64(len(field))
		}
	}
	scratch, err := r.reserve(size)
	if err != nil {
		return nil, err
	}
	defer scratch.refund()

	if err := checkFieldCount(fields); err != nil {
		return nil, invalidURLEncoded(err)
	}
	for _, field := range formFields(data) {
		if (malformed == nil || wellFormed(field)) && compareFieldNames(field, escaped) == 0 {
			_, value, _ := bytes.Cut(field, []byte("="))
			values = values.with(unescapeForm(value))
		}
	}
	if malformed != nil {
		return values, invalidURLEncoded(malformed)
	}
	return values, nil
}

func invalidURLEncoded(cause error) *Refusal {
	return refusal(CodeInvalidKey, "The body is not a valid URL-encoded form: it has a bare semicolon, a bad % escape or too many fields.", cause)
}

func unescapeForm(text []byte) string {
	var plain strings.Builder
	plain.Grow(len(text))
	for len(text) > 0 {
		b, rest := nextFormByte(text)
		plain.WriteByte(b)
		text = rest
	}
	return plain.String()
}

// addURLEncoded adds what url.ParseQuery and then Encode make of data, if it is a valid form.
func (d *digest) addURLEncoded(r *Request, data []byte) (valid bool, err error) {
	if !wellFormed(data) {
		return false, nil
	}
	fields := countFields(data)
	scratch, err := r.reserve(int64(fields))
	if err != nil {
		return false, err
	}
	valid = checkFieldCount(fields) == nil
	if scratch.refund(); !valid {
		return false, nil
	}
	if scratch, err = r.reserve(offsetSize * int64(fields)); err != nil {
		return false, err
	}
	defer scratch.refund()

	starts := make([]offset, 0, fields)
	for at := range formFields(data) {
		starts = append(starts, offset(at))
	}
	slices.SortFunc(starts, func(a, b offset) int { return cmp.Or(compareFieldNames(data[a:], data[b:]), cmp.Compare(a, b)) })
	for i, at := range starts {
		field, _, _ := bytes.Cut(data[at:], []byte("&"))
		name, value, _ := bytes.Cut(field, []byte("="))
		if i > 0 {
			d.addByte('&')
		}
		d.addReescaped(name)
		d.addByte('=')
		d.addReescaped(value)
	}
	return true, nil
}

// addValues adds what form.Encode returns.
func (d *digest) addValues(form url.Values) {
	separator := ""
	for _, name := range slices.Sorted(maps.Keys(form)) {
		for _, value := range form[name] {
			d.addString(separator)
			d.addEscaped(name)
			d.addByte('=')
			d.addEscaped(value)
			separator = "&"
		}
	}
}

var queryEscapes = func() (escapes [256]string) {
	for b := range escapes {
		escapes[b] = url.QueryEscape(string([]byte{byte(b)}))
	}
	return escapes
}()

func (d *digest) addEscaped(plain string) {
	for i := range len(plain) {
		d.addEscape(plain[i])
	}
}

func (d *digest) addReescaped(text []byte) {
	for len(text) > 0 {
		b, rest := nextFormByte(text)
		d.addEscape(b)
		text = rest
	}
}

func (d *digest) addEscape(b byte) {
	escape := queryEscapes[b]
	for i := range len(escape) {
		d.addByte(escape[i])
	}
}
