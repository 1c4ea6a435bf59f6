package middleware

import (
	"encoding"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"strconv"
)

// A Part is one piece of a key, read from a request. If the client left it out
// or empty, or gave it twice with different values, the request gets a 400 that
// names it. If the program got it wrong, the request gets a logged 500.
type Part struct {
	name string // for the client, as the start of a sentence

	// A Part has one of these three. A missing value is "".
	one    func(*Request) (string, error)
	each   func(*Request) ([]string, error)
	anyone bool

	// convertEach, if set, applies to the values of each. It takes them one at a time,
	// since a converted copy of a long list would be several times the body's size.
	convertEach func(*Request, string) (string, error)
}

var errNoParam = errors.New("has no such parameter")

// Param is a path parameter of the route, with percent-encoding undone once.
func Param(name string) Part {
	needName("Param", name)
	return Part{name: fmt.Sprintf("The path parameter %q", name), one: func(r *Request) (string, error) {
		value, ok := r.param(name)
		if !ok && r.Route() == "" {
			value = r.PathValue(name) // a router that no adapter knows may set it
			ok = value != ""
		}
		if !ok {
			return "", misconfigured(fmt.Errorf("middleware.Param(%q): the route %q %w", name, r.Route(), errNoParam))
		}
		return value, nil
	}}
}

// Query is a parameter of the URL's query. Because FormValue and most binders
// prefer a field of a form body, another value under this name there is a 400.
func Query(name string) Part {
	needName("Query", name)
	return repeatable(fmt.Sprintf("The query parameter %q", name), func(r *Request) ([]string, error) {
		values := r.URL.Query()[name]
		if len(values) == 0 {
			return nil, nil
		}
		fields, err := formValues(r, name) // the body need not be a form, nor within the limit
		if errors.Is(err, errNoScratch) {
			return nil, err
		}
		for _, field := range fields {
			if field != "" {
				values = append(values, field)
			}
		}
		return values, nil
	})
}

// Header is a request header. A client can send any value, so a header names a
// caller only if it is a credential, or if a gateway that you trust sets it.
func Header(name string) Part {
	name = headerName("Header", name)
	return repeatable(fmt.Sprintf("The %s header", name), func(r *Request) ([]string, error) {
		if name == "Host" {
			return []string{r.Host}, nil // net/http takes it out of the header
		}
		return r.Header[name], nil
	})
}

func repeatable(name string, read func(*Request) ([]string, error)) Part {
	return Part{name: name, one: func(r *Request) (string, error) {
		values, err := read(r)
		var value string
		for i, next := range values {
			if i > 0 && next != value {
				return "", invalidKey("%s is repeated with conflicting values.", name)
			}
			value = next
		}
		return value, err
	}}
}

// Value is what earlier middleware, such as authentication, stored under key
// with the framework's c.Set or in the request's context. It must be a string,
// an integer or an [encoding.TextMarshaler].
func Value(key any) Part {
	if key == nil || !reflect.ValueOf(key).Comparable() {
		panic(fmt.Sprintf("tierlock: middleware.Value(%#v): pass the key that the value is stored under", key))
	}
	name := "The value that identifies the request"
	if reflect.TypeOf(key).Kind() == reflect.String {
		name = fmt.Sprintf("The value %q", key)
	}
	absent := fmt.Sprintf("tierlock: refused a request with no value under %#v; if it was authenticated, put tierlock after the middleware that sets the value", key)
	return Part{name: name, one: func(r *Request) (string, error) {
		value := r.Value(key)
		if value == nil {
			r.x.warnOnce(absent)
			return "", nil
		}
		text, err := valueText(value)
		if err != nil {
			return "", misconfigured(fmt.Errorf("middleware.Value(%#v): %w", key, err))
		}
		return text, nil
	}}
}

func valueText(value any) (string, error) {
	v := reflect.ValueOf(value)
	if marshaler, ok := value.(encoding.TextMarshaler); ok {
		if v.Kind() == reflect.Pointer && v.IsNil() {
			return "", nil
		}
		text, err := marshaler.MarshalText()
		return string(text), err
	}
	switch {
	case v.Kind() == reflect.String:
		return v.String(), nil
	case v.CanInt():
		return strconv.FormatInt(v.Int(), 10), nil
	case v.CanUint():
		return strconv.FormatUint(v.Uint(), 10), nil
	}
	return "", fmt.Errorf("the value is a %T; store a string, an integer or a TextMarshaler, or read it with middleware.Func", value)
}

// Func is whatever f returns. An error from f is a 400 whose text the client
// does not see. To choose the answer, return a [*Refusal].
func Func(f func(*Request) (string, error)) Part {
	needFunc("Func", f == nil)
	return Part{name: "A part of the key", one: f}
}

// Int is p as a decimal integer: "042" and "+42" are "42". Any other text is a 400.
func Int(p Part) Part {
	return p.convert("Int", func(value string) (string, error) {
		integer, ok := foldInt(value)
		if !ok {
			return "", invalidKey("%s is not an integer.", p.name)
		}
		return integer, nil
	})
}

// Fold is p in lower case: "Ann@Example.com" is "ann@example.com".
func Fold(p Part) Part {
	return p.convert("Fold", func(value string) (string, error) { return foldCase(value), nil })
}

// Anyone is a caller for Idempotent that shares idempotency keys among all
// clients: whoever repeats a request and its key gets the response.
func Anyone() Part { return Part{anyone: true} }

// convert applies f to each value of p that is not missing.
func (p Part) convert(user string, f func(string) (string, error)) Part {
	p.needReader(user)
	apply := func(r *Request, value string) (string, error) {
		scratch, err := r.reserve(convertCopies * int64(len(value)))
		if err != nil {
			return "", err
		}
		defer scratch.refund()
		return f(value)
	}
	if p.each == nil {
		return Part{name: p.name, one: func(r *Request) (string, error) {
			value, err := p.one(r)
			if err != nil || value == "" {
				return "", err
			}
			return apply(r, value)
		}}
	}
	return Part{name: p.name, each: p.each, convertEach: func(r *Request, value string) (string, error) {
		value, err := p.element(r, value)
		if err != nil {
			return "", err
		}
		return apply(r, value)
	}}
}

// convertCopies bounds what a conversion holds, as a multiple of the value's length.
const convertCopies = 3

// value reads a Part that has one value, which is not empty.
func (p Part) value(r *Request) (string, error) {
	value, err := p.one(r)
	if err == nil && value == "" {
		err = p.missing()
	}
	return value, err
}

// list reads any Part as a list. Neither it nor any of its values is empty. Each
// must still go through [Part.element].
func (p Part) list(r *Request) ([]string, error) {
	if p.each == nil {
		value, err := p.value(r)
		return []string{value}, err
	}
	values, err := p.each(r)
	if err != nil {
		return nil, err
	}
	if len(values) == 0 {
		return nil, p.missing()
	}
	for i, value := range values {
		if value == "" {
			return nil, invalidKey("%s is missing or empty in element %d.", p.name, i)
		}
	}
	return values, nil
}

// element converts a value of the Part's list.
func (p Part) element(r *Request, value string) (string, error) {
	if p.convertEach == nil {
		return value, nil
	}
	return p.convertEach(r, value)
}

func (p Part) missing() *Refusal { return invalidKey("%s is missing or empty.", p.name) }

// The rest check the set-up. Each takes the name of the function that the
// application called.

func (p Part) needReader(user string) {
	if p.anyone {
		panic("tierlock: " + user + " got middleware.Anyone(), which is only for the caller of Idempotent")
	}
	if p.one == nil && p.each == nil {
		panic("tierlock: " + user + " got a zero Part; make one with middleware.Value, Param, Query, Header, Form, JSON or Func")
	}
}

func (p Part) needSingle(user string) {
	if p.needReader(user); p.each != nil {
		panic("tierlock: " + user + " needs one value; use middleware.JSON in place of JSONEach")
	}
}

func needName(user, name string) {
	if name == "" {
		panic("tierlock: middleware." + user + " got an empty name; give it one")
	}
}

func needFunc(user string, isNil bool) {
	if isNil {
		panic("tierlock: middleware." + user + " got a nil function; give it one")
	}
}

func headerName(user, name string) string {
	if !isToken(name) {
		panic(fmt.Sprintf("tierlock: middleware.%s(%q): pass the name of a header, such as \"X-Account\"", user, name))
	}
	return http.CanonicalHeaderKey(name)
}
