package middleware

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"io"
	"maps"
	"mime"
	"mime/multipart"
	"net/textproto"
	"net/url"
	"slices"
	"strings"
	"unicode/utf8"
)

// This is the fingerprint as the first release computed it: plainly, and with no
// regard for memory. It is the reference for FuzzFingerprint, and must not change.

func releasedFingerprint(r *Request) ([]byte, error) {
	kind, content, err := releasedBodyContent(r)
	if err != nil {
		return nil, err
	}
	head := appendText([]byte{fingerprintVersion}, r.Method)
	head = appendTexts(head, pathSegments(r.Request))
	if query, err := url.ParseQuery(r.URL.RawQuery); err == nil {
		head = appendText(append(head, kindForm), query.Encode())
	} else {
		head = appendText(append(head, kindBytes), r.URL.RawQuery)
	}
	hash := sha256.New()
	hash.Write(append(head, kind))
	hash.Write(content)
	return hash.Sum(nil), nil
}

func releasedBodyContent(r *Request) (kind byte, content []byte, err error) {
	data, err := r.Body()
	// Earlier middleware, such as a CSRF check, may have parsed the form. The
	// handler then reads that form, and not the body.
	if len(data) == 0 && (err == nil || r.x.body.consumed()) {
		if r.MultipartForm != nil {
			return releasedParsedMultipart(r.MultipartForm)
		}
		if len(r.PostForm) > 0 {
			return kindForm, []byte(r.PostForm.Encode()), nil
		}
	}
	if err != nil || len(data) == 0 {
		return kindBytes, nil, err
	}

	const form = "application/x-www-form-urlencoded"
	media, params, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	// curl labels JSON as a form unless told otherwise, and reading it as one
	// would confuse "a+b" with "a b".
	mislabelled := (media == "" || media == form) && bytes.IndexAny(bytes.TrimLeft(data, " \t\r\n"), "{[") == 0
	switch {
	case mislabelled || strings.HasSuffix(media, "/json") || strings.HasSuffix(media, "+json"):
		if content, ok := releasedCanonicalJSON(data); ok {
			return kindJSON, content, nil
		}
	case media == form:
		if values, err := url.ParseQuery(string(data)); err == nil {
			return kindForm, []byte(values.Encode()), nil
		}
	case strings.HasPrefix(media, "multipart/"):
		if parts, err := releasedReadParts(data, params["boundary"]); err == nil {
			return kindMultipart, releasedJoinParts(parts, media == "multipart/form-data"), nil
		}
	}
	return kindBytes, data, nil
}

// A releasedBodyPart is one part of a multipart body.
type releasedBodyPart struct {
	name   string
	digest []byte // of its headers and content
}

func releasedReadParts(data []byte, boundary string) ([]releasedBodyPart, error) {
	var parts []releasedBodyPart
	reader := multipart.NewReader(bytes.NewReader(data), boundary)
	for {
		next, err := reader.NextPart()
		if err == io.EOF { //nolint:errorlint // a body that is cut short gives a wrapped one
			return parts, nil
		}
		if err != nil {
			return nil, err
		}
		part, err := releasedDigestPart(next.FormName(), next.Header, next)
		if err != nil {
			return nil, err
		}
		parts = append(parts, part)
	}
}

func releasedParsedMultipart(form *multipart.Form) (kind byte, content []byte, err error) {
	var parts []releasedBodyPart
	for name, values := range form.Value {
		parts = append(parts, releasedBodyPart{name, appendTexts(nil, values)})
	}
	for name, files := range form.File {
		for _, header := range files {
			file, err := header.Open()
			if err != nil {
				return 0, nil, misconfigured(err)
			}
			part, err := releasedDigestPart(name, header.Header, file)
			file.Close()
			if err != nil {
				return 0, nil, misconfigured(err)
			}
			parts = append(parts, part)
		}
	}
	return kindMultipart, releasedJoinParts(parts, true), nil
}

func releasedDigestPart(name string, header textproto.MIMEHeader, content io.Reader) (releasedBodyPart, error) {
	head := appendNumber(nil, len(header))
	for _, key := range slices.Sorted(maps.Keys(header)) {
		head = appendTexts(appendText(head, key), header[key])
	}
	hash := sha256.New()
	hash.Write(head)
	var room [512]byte // io.Copy would take 32 KiB for each part
	_, err := io.CopyBuffer(hash, content, room[:])
	return releasedBodyPart{name, hash.Sum(nil)}, err
}

// releasedJoinParts keeps the order of fields with one name, which a handler can see.
func releasedJoinParts(parts []releasedBodyPart, isForm bool) []byte {
	if isForm {
		slices.SortStableFunc(parts, func(a, b releasedBodyPart) int { return cmp.Compare(a.name, b.name) })
	}
	var content []byte
	for _, part := range parts {
		content = appendText(appendText(content, part.name), part.digest)
	}
	return content
}

// releasedCanonicalJSON returns bytes that are equal for two JSON texts only if they
// differ in no more than white space, string escapes and the order of members.
// Numbers keep their spelling, so none is rounded into another.
func releasedCanonicalJSON(data []byte) ([]byte, bool) {
	if !json.Valid(data) { // which also bounds the depth
		return nil, false
	}
	c := releasedCanonicalizer{data: data, decoder: json.NewDecoder(bytes.NewReader(data))}
	c.decoder.UseNumber()
	c.value()
	return c.out, true
}

type releasedCanonicalizer struct {
	data    []byte // valid JSON
	decoder *json.Decoder
	out     []byte
}

// value appends the next value, and returns its text if it is a string.
func (c *releasedCanonicalizer) value() string {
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

func (c *releasedCanonicalizer) array() {
	c.out = append(c.out, '[')
	for c.decoder.More() {
		c.value()
	}
	c.out = append(c.out, ']')
}

// object appends a digest of the sorted members, so that nesting costs no
// copying. Members whose names differ at most in case keep their order, since
// encoding/json binds them to one field and the last wins.
func (c *releasedCanonicalizer) object() {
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
