package middleware

import (
	"errors"
	"fmt"
	"mime"
	"net/http"
	"slices"
)

const (
	mediaForm      = "application/x-www-form-urlencoded"
	mediaMultipart = "multipart/form-data"
)

// Form is a field of a URL-encoded or multipart body. The handler can still read
// the form and its files. Because FormValue and most binders mix the query into
// the form, another value under this name in the query is a 400.
func Form(name string) Part {
	needName("Form", name)
	subject := fmt.Sprintf("The form field %q", name)
	return repeatable(subject, func(r *Request) ([]string, error) {
		values, err := formValues(r, name)
		if problem, ok := errors.AsType[*Refusal](err); ok && problem.Code != CodeMisconfigured {
			problem.Detail = subject + " cannot be read. " + problem.Detail
		}
		if err != nil || len(values) == 0 {
			return nil, err
		}
		return slices.Concat(values, r.URL.Query()[name], r.Form[name]), nil
	})
}

// formValues reads what net/http's form parser will give the handler. As
// there, a malformed URL-encoded form still has its well-formed fields.
func formValues(r *Request, name string) ([]string, error) {
	media, params, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	// After earlier middleware has parsed the form, the handler reads that.
	switch {
	case r.MultipartForm != nil:
		return r.MultipartForm.Value[name], nil
	case len(r.PostForm) > 0:
		return r.PostForm[name], nil
	case r.Request.Body == nil || r.Request.Body == http.NoBody:
		return nil, nil
	case media != mediaForm && media != mediaMultipart:
		return nil, invalidKey("The body's Content-Type must be %s or %s.", mediaForm, mediaMultipart)
	}

	data, err := r.plainBody()
	if r.PostForm != nil && r.x.body.consumed() {
		return nil, invalidKey("The body is not a valid form.") // or that middleware would have found fields
	}
	if err != nil || len(data) == 0 {
		return nil, err
	}
	if media == mediaMultipart {
		return multipartValues(r, data, params["boundary"], name)
	}
	return urlencodedValues(r, data, name)
}

// distinct has the first few different values of a field, which are enough to find
// a conflict. Two of maxDistinct values are not empty.
type distinct []string

const maxDistinct = 3

func (d distinct) with(value string) distinct {
	if len(d) == maxDistinct || slices.Contains(d, value) {
		return d
	}
	return append(d, value)
}
