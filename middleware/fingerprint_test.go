package middleware

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"testing"
)

const (
	multipartForm  = mediaMultipart + "; boundary=x"
	multipartMixed = "multipart/mixed; boundary=x"
)

func post(t testing.TB, contentType, body string) *Request {
	r := httptest.NewRequest(http.MethodPost, "/orders", strings.NewReader(body))
	r.Header.Set("Content-Type", contentType)
	x := newExchange(&Policy{limits: defaultLimits}, nil, Route{}, httptest.NewRecorder(), r)
	t.Cleanup(x.close)
	return &x.Request
}

func jsonFingerprint(t *testing.T, body string) string {
	sum, err := fingerprint(post(t, mediaJSON, body))
	if err != nil {
		t.Fatal(err)
	}
	return string(sum)
}

// compareWithLibraries reads a body in every way, and compares each result with that
// of the released fingerprint, or of the standard library's parser.
func compareWithLibraries(t *testing.T, body string) {
	for _, contentType := range []string{mediaJSON, "", mediaForm, multipartForm, multipartMixed} {
		compareFingerprints(t, post(t, contentType, body), body)
	}
	for _, contentType := range []string{mediaForm, multipartForm} {
		parsed := post(t, contentType, body)
		parsed.Request.Body = io.NopCloser(strings.NewReader(body))
		_ = parsed.ParseMultipartForm(1 << 30)
		parsed.x.body.err, parsed.x.body.length = io.EOF, 0 // as after middleware that has read it
		compareFingerprints(t, parsed, body)
	}
	compareJSON(t, body)
	compareURLEncoded(t, body)
	compareMultipart(t, body)
}

func compareFingerprints(t *testing.T, r *Request, body string) {
	got, err := fingerprint(r)
	if want, _ := releasedFingerprint(r); !bytes.Equal(got, want) || err != nil {
		t.Fatalf("%q as %q: got %x, %v, want %x", body, r.Header.Get("Content-Type"), got, err, want)
	}
}

func compareJSON(t *testing.T, body string) {
	var got, want json.RawMessage
	err, invalid := decodeJSON(post(t, "", ""), []byte(body), &got), json.NewDecoder(strings.NewReader(body)).Decode(&want)
	var cause string
	if syntax, ok := errors.AsType[*json.SyntaxError](invalid); ok {
		cause = fmt.Sprintf("the fault is at byte %d ", syntax.Offset)
	} else if invalid != nil {
		cause = map[error]string{io.EOF: "missing or empty", io.ErrUnexpectedEOF: "ends too early"}[invalid]
	}
	if !bytes.Equal(got, want) || (err == nil) != (invalid == nil) || err != nil && !strings.Contains(err.Error(), cause) {
		t.Fatalf("%q: got %s, %v, want %s, %v", body, got, err, want, invalid)
	}
}

func firstDistinct(values []string) (first distinct) {
	for _, value := range values {
		if len(first) < 3 && !slices.Contains(first, value) {
			first = append(first, value)
		}
	}
	return first
}

func compareURLEncoded(t *testing.T, body string) {
	form, invalid := url.ParseQuery(body)
	for _, name := range []string{"a", "a b", "="} {
		got, err := urlencodedValues(post(t, "", ""), []byte(body), name)
		if !slices.Equal(got, firstDistinct(form[name])) || (err == nil) != (invalid == nil) {
			t.Fatalf("%q in %q: got %q, %v, want %q, %v", name, body, got, err, form[name], invalid)
		}
	}
}

func compareMultipart(t *testing.T, body string) {
	var want []string
	var seen multipartSize
	invalid := eachPart([]byte(body), "x", func(part *multipart.Part) error {
		if name := part.FormName(); name != "" {
			seen.named, seen.nameBytes = seen.named+1, seen.nameBytes+int64(len(name))
		}
		if part.FormName() != "a" || part.FileName() != "" {
			return nil
		}
		value, err := io.ReadAll(part)
		want = append(want, string(value))
		return err
	})
	got, err := multipartValues(post(t, "", ""), []byte(body), "x", "a")
	if (err == nil) != (invalid == nil) || err == nil && !reflect.DeepEqual(got, firstDistinct(want)) {
		t.Fatalf("%q: got %q, %v, want %q, %v", body, got, err, want, invalid)
	}
	if bound := measureMultipart([]byte(body), "x"); bound.named < seen.named || bound.nameBytes < seen.nameBytes {
		t.Fatalf("%q: %+v is no bound for %+v", body, bound, seen)
	}
}

// A generator makes bodies from pieces that differ in awkward ways.
type generator struct{ *rand.Rand }

func (g generator) oneOf(pieces ...string) string { return pieces[g.IntN(len(pieces))] }

func (g generator) list(most int, separator string, element func() string) string {
	elements := make([]string, g.IntN(most+1))
	for i := range elements {
		elements[i] = element()
	}
	return strings.Join(elements, separator)
}

func (g generator) jsonString() string {
	return `"` + g.list(2, "", func() string {
		return g.oneOf("a", "A", "b", "_", "!", `\u0041`, "é", "É", `\u00c9`, "ſ", "s", "\u212a", "k", "İ", "ı", "😀", `\ud83d\ude00`, `\ud83d`, `\ude00`,
			"\xff", "\xe2\x82", "\ufffd", `\ufffd`, "\uffff", `\"`, `\\`, `\/`, `\b\f\n\r\t`, `\u0000`, "{", "}", ":", "[,", strings.Repeat("long", 70))
	}) + `"`
}

func (g generator) json(depth int) string {
	space := func() string { return g.oneOf("", "", "", " ", "\r\n\t") }
	inner := func() string { return space() + g.json(depth-1-g.IntN(4)) + space() }
	member := func() string { return space() + g.jsonString() + space() + ":" + inner() }
	switch kind := g.IntN(6); {
	case depth <= 0:
		return g.oneOf(g.jsonString(), g.jsonString(), "0", "-1.50e+3", "1E9", "true", "false", "null", "{}", "[]")
	case kind == 0:
		return "[" + g.list(3, ",", inner) + "]"
	case kind == 1: // many objects start in one block
		n := g.IntN(12)
		return strings.Repeat(`{"":`, n) + inner() + strings.Repeat(g.oneOf("}", `,"":{}}`), n)
	}
	return "{" + g.list(5, ",", member) + "}"
}

func (g generator) urlencoded() string {
	text := func() string {
		return g.list(2, "", func() string {
			return g.oneOf("a", "a", "%61", "b", "+b", "%20b", " b", "%2b", "%3D", "%26", "~", "*", "é", "%FF", "")
		})
	}
	return g.list(8, "&", func() string { return text() + g.oneOf("=", "=", "=", "==", "") + text() })
}

func (g generator) multipart() string {
	newline := g.oneOf("\r\n", "\n")
	return g.oneOf("", "preamble --x"+newline) + g.list(6, "", func() string {
		header := g.oneOf("", "Content-Disposition:form-data;name=a\n", "content-disposition: form-data; name=\"a\"\n", "Content-Disposition: form-data;\n name=b\n",
			"Content-Disposition: form-data; name=a; filename=f\n", "Content-Disposition: form-data; name*=utf-8''%61\n", "Content-Disposition: inline; name=a\n") +
			g.oneOf("", "", "X: 1\nA: 2\nX: 3\n", "Content-Transfer-Encoding: quoted-printable\n")
		content := g.oneOf("", "1", "=31", "--xy", "a\n--xy\nb", strings.Repeat("v", 256), strings.Repeat("v", 257), strings.Repeat("v", 5000))
		return strings.ReplaceAll("--x\n"+header+"\n"+content+"\n", "\n", newline)
	}) + "--x--" + g.oneOf("", newline)
}

func (g generator) damage(body string) string {
	at := g.IntN(len(body) + 1)
	return body[:at] + g.oneOf("", ";", "%", "}", " ", ".", "\n", `"`) + g.oneOf("", body[at:])
}

func TestBodiesAreReadAsTheReleaseReadThem(t *testing.T) {
	g := generator{rand.New(rand.NewPCG(1, 2))}
	for range 250 {
		for _, body := range []string{g.json(g.IntN(8)), g.urlencoded(), g.multipart()} {
			compareWithLibraries(t, body)
			compareWithLibraries(t, g.damage(body))
		}
	}
	for _, n := range []int{9999, 10_000, 10_001} { // the limits of encoding/json and net/url
		compareWithLibraries(t, strings.Repeat(`{"a":`, n)+"1"+strings.Repeat("}", n))
		compareWithLibraries(t, strings.Repeat("b=1&", n-1)+"a=2")
	}
}

func FuzzFingerprint(f *testing.F) {
	g := generator{rand.New(rand.NewPCG(3, 4))}
	for range 8 {
		f.Add(g.json(3))
		f.Add(g.urlencoded())
		f.Add(g.multipart())
	}
	for _, body := range []string{"", " ", "1.", "1. ", "1.5.", "nullx", `{"a":1}{`, `{"a":1,}`, `"\u12`, "tru"} {
		f.Add(body)
	}
	f.Fuzz(compareWithLibraries)
}

func BenchmarkFingerprint(b *testing.B) {
	for name, c := range map[string][2]string{
		"empty":     {},
		"text":      {"text/plain", "two hats"},
		"JSON":      {mediaJSON, `{"sku":"hat","quantity":2,"address":{"city":"Oslo","zip":"0150"}}`},
		"form":      {mediaForm, "sku=hat&quantity=2&city=Oslo"},
		"multipart": {multipartForm, "--x\r\nContent-Disposition: form-data; name=\"sku\"\r\n\r\nhat\r\n--x--\r\n"},
	} {
		for version, f := range map[string]func(*Request) ([]byte, error){"current": fingerprint, "released": releasedFingerprint} {
			b.Run(name+"/"+version, func(b *testing.B) {
				r := post(b, c[0], c[1])
				b.ReportAllocs()
				for b.Loop() {
					_, _ = f(r)
				}
			})
		}
	}
}
