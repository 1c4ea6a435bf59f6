package middleware

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"reflect"
	"strings"
	"unicode/utf8"
)

const mediaJSON = "application/json"

const jsonField = "The key field of the JSON body"

// JSON is a field of the request's body. It decodes the body into a T with
// encoding/json, so with the handler's own type both see the same value, even
// if a field is repeated or spelled in another case. Whatever label the client
// gave the body, the handler finds the Content-Type application/json.
func JSON[T any](pick func(T) string) Part {
	needFunc("JSON", pick == nil)
	return Part{name: jsonField, one: func(r *Request) (string, error) { return pickJSON(r, pick) }}
}

// JSONEach is like [JSON] for a list, such as the SKUs of a cart: [WithKey]
// makes a key for each element. An empty list is a 400.
func JSONEach[T any](pick func(T) []string) Part {
	needFunc("JSONEach", pick == nil)
	return Part{name: jsonField, each: func(r *Request) ([]string, error) { return pickJSON(r, pick) }}
}

func pickJSON[T, V any](r *Request, pick func(T) V) (picked V, err error) {
	data, err := r.plainBody()
	if err != nil {
		return picked, err
	}
	// A byte order mark is for the handler to accept or refuse.
	var body T
	if err := decodeJSON(r, bytes.TrimPrefix(data, []byte("\uFEFF")), &body); err != nil {
		return picked, err
	}
	r.labelAsJSON()
	if v := reflect.ValueOf(&body).Elem(); v.Kind() == reflect.Pointer && v.IsNil() {
		return picked, nil // the body is null
	}
	return pick(body), nil
}

// decodeJSON ignores what follows the first value, as the json.Decoder does with
// which Gin and Echo bind. A Decoder itself would copy the body several times.
func decodeJSON[T any](r *Request, data []byte, into *T) error {
	if len(data) > freeBytes {
		scratch, err := r.reserve(unmarshalScratch(data))
		if err != nil {
			return err
		}
		defer scratch.refund()
	}
	err := json.Unmarshal(data, into)
	if err == nil {
		return nil
	}
	// A field's own UnmarshalJSON may fail in the same ways on a valid body, so the
	// syntax is checked apart.
	if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(data, new(unread))); ok {
		before := data[:min(max(syntax.Offset-1, 0), int64(len(data)))]
		if endsEarly(data, syntax) || !json.Valid(before) {
			return refusal(CodeInvalidKey, syntaxProblem(data, before, syntax), syntax)
		}
		if err = json.Unmarshal(before, into); err == nil {
			return nil
		}
	}
	// The cause is named without Go's types.
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && mismatch.Field != "" {
		return refusal(CodeInvalidKey, fmt.Sprintf("The field %q of the JSON body has the wrong type or is out of range.", mismatch.Field), err)
	}
	return refusal(CodeInvalidKey, "The JSON body does not have the form that this route takes.", err)
}

// unread takes any JSON value, and keeps nothing.
type unread struct{}

func (*unread) UnmarshalJSON([]byte) error { return nil }

// endsEarly tells the end of the text from a fault in its last byte, which has the same
// offset. Within a number, a word or an escape, Unmarshal reports the end as a space.
func endsEarly(data []byte, syntax *json.SyntaxError) bool {
	return strings.HasPrefix(syntax.Error(), "unexpected end") ||
		syntax.Offset == int64(len(data)) && strings.HasPrefix(syntax.Error(), "invalid character ' '") && !bytes.HasSuffix(data, []byte(" "))
}

// syntaxProblem is given all of the text, and the part before the fault.
func syntaxProblem(data, before []byte, syntax *json.SyntaxError) string {
	switch {
	case len(bytes.TrimLeft(data, jsonSpace)) == 0:
		return "The JSON body is missing or empty."
	case endsEarly(data, syntax):
		return fmt.Sprintf("The body is not valid JSON: it ends too early, at byte %d.", len(data))
	}
	line := before[bytes.LastIndexByte(before, '\n')+1:]
	column := 1
	for ; len(line) > 0; column++ { // utf8.RuneCount copies a line that is not ASCII
		_, size := utf8.DecodeRune(line)
		line = line[size:]
	}
	return fmt.Sprintf("The body is not valid JSON in UTF-8: the fault is at byte %d (line %d, column %d).",
		syntax.Offset, bytes.Count(before, []byte("\n"))+1, column)
}

// labelAsJSON tells the handler that the body is JSON. A binder that goes by the
// label, as Gin's ShouldBind does, would otherwise read the query or a form, and
// act on another value than the one that was locked.
func (r *Request) labelAsJSON() {
	sent := r.Header.Get("Content-Type")
	if media, _, _ := strings.Cut(sent, ";"); media == mediaJSON {
		return
	}
	r.x.scope.sentType = &sent
	header := make(http.Header, len(r.Header)+1) // outer middleware keeps the client's
	maps.Copy(header, r.Header)
	header.Set("Content-Type", mediaJSON)
	r.Header = header
}

// sentContentType returns the label from before any JSON part replaced it.
func (r *Request) sentContentType() string {
	label := r.Header.Get("Content-Type")
	if own := r.x.scope.sentType; own != nil {
		return *own
	}
	for s := range scopeFrom(r.Context()).all {
		if s.sentType != nil && label == mediaJSON && s.requestURI == r.RequestURI {
			return *s.sentType
		}
	}
	return label
}
