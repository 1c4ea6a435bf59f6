package middleware

import (
	"bytes"
	"encoding/json"
	"math"
	"mime"
	"net/http"
	"net/url"
	"strings"
)

// fingerprint tells a retry from another request with the same key. It ignores
// only what a client may change when it encodes the same request again.
//
// What it returns must never change: a retry that reached another release would
// get a 422.
func fingerprint(r *Request) ([]byte, error) {
	var room [128]byte
	head := appendText(append(room[:0], fingerprintVersion), r.Method)
	head = appendTexts(head, pathSegments(r.Request))
	if query, err := url.ParseQuery(r.URL.RawQuery); err == nil {
		head = appendText(append(head, kindForm), query.Encode())
	} else {
		head = appendText(append(head, kindBytes), r.URL.RawQuery)
	}
	d := newDigest()
	if err := d.addRequest(r, string(head)); err != nil {
		return nil, err
	}
	return d.sum(), nil
}

// fingerprintOfParts is the fingerprint under [WithFingerprint].
func fingerprintOfParts(r *Request, parts []Part) ([]byte, error) {
	d := newDigest()
	d.addByte(fingerprintVersion)
	d.addByte(0) // no method is empty, so this is unlike any other
	for _, part := range parts {
		values, err := part.list(r)
		if err != nil {
			return nil, err
		}
		d.addNumber(len(values))
		for _, value := range values {
			if value, err = part.element(r, value); err != nil {
				return nil, err
			}
			d.addText(value)
		}
	}
	return d.sum(), nil
}

const fingerprintVersion = 1

// How a query or a body was read.
const (
	kindBytes     byte = 'b'
	kindForm      byte = 'f'
	kindJSON      byte = 'j'
	kindMultipart byte = 'm'
)

// pathSegments reads the path that the client sent, since http.StripPrefix can
// make the paths of two routes alike.
func pathSegments(r *http.Request) []string {
	target, err := url.ParseRequestURI(r.RequestURI)
	if err != nil {
		target = r.URL // a request that no server received
	}
	segments := strings.Split(target.EscapedPath(), "/")
	for i, segment := range segments {
		segments[i], _ = url.PathUnescape(segment) // EscapedPath is always valid
	}
	return segments
}

// An offset is a place in a body that is being sorted.
type offset uint32

const (
	offsetSize = 4
	maxSorted  = math.MaxUint32
)

// addRequest adds head, how the body was read, and the body.
func (d *digest) addRequest(r *Request, head string) error {
	readAs := func(kind byte) {
		d.reset()
		d.addString(head)
		d.addByte(kind)
	}
	data, err := r.Body()
	// Earlier middleware, such as a CSRF check, may have parsed the form. The
	// handler then reads that form, and not the body.
	if len(data) == 0 && (err == nil || r.x.body.consumed()) {
		if r.MultipartForm != nil {
			readAs(kindMultipart)
			return d.addParsedMultipart(r.MultipartForm)
		}
		if len(r.PostForm) > 0 {
			readAs(kindForm)
			d.addValues(r.PostForm)
			return nil
		}
	}
	if err != nil || len(data) == 0 {
		readAs(kindBytes)
		return err
	}

	media, params, _ := mime.ParseMediaType(r.sentContentType())
	// curl labels JSON as a form unless told otherwise, and reading it as one
	// would confuse "a+b" with "a b".
	first := bytes.TrimLeft(data, jsonSpace)
	mislabelled := (media == "" || media == mediaForm) && len(first) > 0 && (first[0] == '{' || first[0] == '[')
	isJSON := mislabelled || strings.HasSuffix(media, "/json") || strings.HasSuffix(media, "+json")
	var valid bool
	switch {
	case (isJSON || media == mediaForm) && int64(len(data)) > maxSorted:
		return bodyTooLarge(maxSorted)
	case isJSON:
		if valid = json.Valid(data); valid {
			readAs(kindJSON)
			err = d.addJSON(r, data)
		}
	case media == mediaForm:
		readAs(kindForm)
		valid, err = d.addURLEncoded(r, data)
	case strings.HasPrefix(media, "multipart/"):
		readAs(kindMultipart)
		valid, err = d.addMultipart(r, data, params["boundary"], media == mediaMultipart)
	}
	if !valid && err == nil {
		readAs(kindBytes)
		d.addBytes(data)
	}
	return err
}
