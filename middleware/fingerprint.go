package middleware

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"io"
	"maps"
	"mime"
	"mime/multipart"
	"net/http"
	"net/textproto"
	"net/url"
	"slices"
	"strings"
)

// fingerprint tells a retry from another request with the same key. It ignores
// only what a client may change when it encodes the same request again.
//
// Nothing in this file or in canonical.go may change what it returns: a retry
// that reached another release would get a 422.
func fingerprint(r *Request) ([]byte, error) {
	kind, content, err := bodyContent(r)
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

// fingerprintOfParts is the fingerprint under [WithFingerprint].
func fingerprintOfParts(r *Request, parts []Part) ([]byte, error) {
	content := []byte{fingerprintVersion, 0} // no method is empty, so this is unlike any other
	for _, part := range parts {
		values, err := part.values(r)
		if err != nil {
			return nil, err
		}
		content = appendTexts(content, values)
	}
	sum := sha256.Sum256(content)
	return sum[:], nil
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

func bodyContent(r *Request) (kind byte, content []byte, err error) {
	data, err := r.Body()
	// Earlier middleware, such as a CSRF check, may have parsed the form. The
	// handler then reads that form, and not the body.
	if len(data) == 0 && (err == nil || r.x.body.consumed()) {
		if r.MultipartForm != nil {
			return parsedMultipart(r.MultipartForm)
		}
		if len(r.PostForm) > 0 {
			return kindForm, []byte(r.PostForm.Encode()), nil
		}
	}
	if err != nil || len(data) == 0 {
		return kindBytes, nil, err
	}

	media, params, _ := mime.ParseMediaType(r.sentContentType())
	// curl labels JSON as a form unless told otherwise, and reading it as one
	// would confuse "a+b" with "a b".
	mislabelled := (media == "" || media == mediaForm) && bytes.IndexAny(bytes.TrimLeft(data, " \t\r\n"), "{[") == 0
	switch {
	case mislabelled || strings.HasSuffix(media, "/json") || strings.HasSuffix(media, "+json"):
		if content, ok := canonicalJSON(data); ok {
			return kindJSON, content, nil
		}
	case media == mediaForm:
		if values, err := url.ParseQuery(string(data)); err == nil {
			return kindForm, []byte(values.Encode()), nil
		}
	case strings.HasPrefix(media, "multipart/"):
		if parts, err := readParts(data, params["boundary"]); err == nil {
			return kindMultipart, joinParts(parts, media == mediaMultipart), nil
		}
	}
	return kindBytes, data, nil
}

// A bodyPart is one part of a multipart body.
type bodyPart struct {
	name   string
	digest []byte // of its headers and content
}

func readParts(data []byte, boundary string) (parts []bodyPart, err error) {
	err = eachPart(data, boundary, func(next *multipart.Part) error {
		part, err := digestPart(next.FormName(), next.Header, next)
		parts = append(parts, part)
		return err
	})
	return parts, err
}

func parsedMultipart(form *multipart.Form) (kind byte, content []byte, err error) {
	var parts []bodyPart
	for name, values := range form.Value {
		parts = append(parts, bodyPart{name, appendTexts(nil, values)})
	}
	for name, files := range form.File {
		for _, header := range files {
			file, err := header.Open()
			if err != nil {
				return 0, nil, misconfigured(err)
			}
			part, err := digestPart(name, header.Header, file)
			file.Close()
			if err != nil {
				return 0, nil, misconfigured(err)
			}
			parts = append(parts, part)
		}
	}
	return kindMultipart, joinParts(parts, true), nil
}

func digestPart(name string, header textproto.MIMEHeader, content io.Reader) (bodyPart, error) {
	head := appendNumber(nil, len(header))
	for _, key := range slices.Sorted(maps.Keys(header)) {
		head = appendTexts(appendText(head, key), header[key])
	}
	hash := sha256.New()
	hash.Write(head)
	var room [512]byte // io.Copy would take 32 KiB for each part
	_, err := io.CopyBuffer(hash, content, room[:])
	return bodyPart{name, hash.Sum(nil)}, err
}

// joinParts keeps the order of fields with one name, which a handler can see.
func joinParts(parts []bodyPart, isForm bool) []byte {
	if isForm {
		slices.SortStableFunc(parts, func(a, b bodyPart) int { return cmp.Compare(a.name, b.name) })
	}
	var content []byte
	for _, part := range parts {
		content = appendText(appendText(content, part.name), part.digest)
	}
	return content
}
