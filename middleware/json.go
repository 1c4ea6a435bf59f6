package middleware

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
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
	// Gin and Echo bind with a Decoder too, which ignores what follows the
	// value. A byte order mark is for the handler to accept or refuse.
	var body T
	data = bytes.TrimPrefix(data, []byte("\uFEFF"))
	if err := json.NewDecoder(bytes.NewReader(data)).Decode(&body); err != nil {
		return picked, refusal(CodeInvalidKey, jsonProblem(data, err), err)
	}
	r.labelAsJSON()
	if v := reflect.ValueOf(&body).Elem(); v.Kind() == reflect.Pointer && v.IsNil() {
		return picked, nil // the body is null
	}
	return pick(body), nil
}

// jsonProblem names the cause without naming Go's types.
func jsonProblem(data []byte, err error) string {
	// The field's own UnmarshalJSON may fail in the same ways on a valid body, so
	// the syntax is checked apart.
	invalid := json.NewDecoder(bytes.NewReader(data)).Decode(new(json.RawMessage))
	if syntax, ok := errors.AsType[*json.SyntaxError](invalid); ok {
		before := data[:min(max(syntax.Offset-1, 0), int64(len(data)))]
		line := before[bytes.LastIndexByte(before, '\n')+1:]
		return fmt.Sprintf("The body is not valid JSON in UTF-8: the fault is at byte %d (line %d, column %d).",
			syntax.Offset, bytes.Count(before, []byte("\n"))+1, utf8.RuneCount(line)+1)
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && mismatch.Field != "" {
		return fmt.Sprintf("The field %q of the JSON body has the wrong type or is out of range.", mismatch.Field)
	}
	switch {
	case errors.Is(invalid, io.EOF):
		return "The JSON body is missing or empty."
	case invalid != nil:
		return fmt.Sprintf("The body is not valid JSON: it ends too early, at byte %d.", len(data))
	default:
		return "The JSON body does not have the form that this route takes."
	}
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
