package middleware

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"io"
	"maps"
	"mime/multipart"
	"net/textproto"
	"slices"
	"strings"
)

func eachPart(data []byte, boundary string, visit func(*multipart.Part) error) error {
	reader := multipart.NewReader(bytes.NewReader(data), boundary)
	for {
		part, err := reader.NextPart()
		if err == io.EOF { //nolint:errorlint // a body that is cut short gives a wrapped one
			return nil
		}
		if err == nil {
			err = visit(part)
		}
		if err != nil {
			return err
		}
	}
}

// A multipartSize has upper bounds for a multipart body, valid or not.
type multipartSize struct {
	named     int   // parts that have a name
	nameBytes int64 // of all those names
	header    int64 // the memory that mime/multipart needs for one part's header
}

// measureMultipart takes for a header all from a boundary line to the next
// empty line.
func measureMultipart(data []byte, boundary string) (size multipartSize) {
	const beforeName = len("Content-Disposition:form-data;name=")
	delimiter := []byte("--" + boundary)
	for len(data) > 0 {
		at := bytes.Index(data, delimiter)
		if at < 0 {
			break
		}
		startsLine := at == 0 || data[at-1] == '\n'
		var rest []byte
		if rest, data, _ = bytes.Cut(data[at+len(delimiter):], []byte("\n")); !startsLine || len(bytes.TrimSpace(rest)) > 0 {
			continue
		}
		length, memory := 0, int64(0)
		for line := range bytes.Lines(data) {
			if string(line) == "\n" || string(line) == "\r\n" {
				break
			}
			length, memory = length+len(line), memory+headerMemory(line)
		}
		if length > beforeName {
			size.named++
			size.nameBytes += int64(length - beforeName)
		}
		size.header, data = max(size.header, memory), data[length:]
	}
	return size
}

// headerMemory bounds what parsing one line of a part's header holds at a time.
func headerMemory(line []byte) int64 {
	memory := int64(200) // its entry in a map
	for _, b := range line {
		switch {
		case b == ';':
			memory += 500 // a parameter, which may get a map of its own
		case b < ' ' || b > '~' || b == '"' || b == '\\':
			memory += 24 // an error quotes the line
		default:
			memory += 8
		}
	}
	return memory
}

// multipartValues returns the [distinct] values of a field. It copies no file, as
// multipart.Reader.ReadForm would.
func multipartValues(r *Request, data []byte, boundary, name string) (distinct, error) {
	const usual = 256
	header := measureMultipart(data, boundary).header
	values, longest, err := readValues(r, data, boundary, name, header, usual)
	if err == nil && longest > usual {
		values, _, err = readValues(r, data, boundary, name, header, longest)
	}
	return values, err
}

// readValues cuts each value to limit bytes, and returns the true length of the longest.
func readValues(r *Request, data []byte, boundary, name string, header, limit int64) (values distinct, longest int64, err error) {
	scratch, err := r.reserve(header + limit + min((maxDistinct+1)*limit, int64(len(data))))
	if err != nil {
		return nil, 0, err
	}
	defer scratch.refund()

	var value bytes.Buffer
	value.Grow(int(limit) + bytes.MinRead)
	err = eachPart(data, boundary, func(part *multipart.Part) error {
		if part.FormName() != name || part.FileName() != "" {
			return nil
		}
		value.Reset()
		kept, err := value.ReadFrom(io.LimitReader(part, limit))
		if err != nil {
			return err
		}
		rest, err := io.Copy(io.Discard, part)
		values, longest = values.with(value.String()), max(longest, kept+rest)
		return err
	})
	if err != nil {
		return nil, 0, refusal(CodeInvalidKey, "The body is not a valid multipart form: it is cut short, or does not match the boundary in its Content-Type.", err)
	}
	return values, longest, nil
}

// A namedPart is a part of a form that waits to be sorted.
type namedPart struct {
	name  string
	index int
	sum   [sha256.Size]byte
}

const namedPartSize = 56

// addMultipart adds the name and the hash of each part, if the body is valid. A form's
// parts are sorted by name. Those with one name keep their order, which a handler can see.
func (d *digest) addMultipart(r *Request, data []byte, boundary string, isForm bool) (valid bool, err error) {
	size := measureMultipart(data, boundary)
	if !isForm {
		size.named, size.nameBytes = 0, 0
	}
	scratch, err := r.reserve(size.header + size.nameBytes + namedPartSize*int64(size.named))
	if err != nil {
		return false, err
	}
	defer scratch.refund()

	named, hasher := make([]namedPart, 0, size.named), newPartHasher()
	invalid := eachPart(data, boundary, func(part *multipart.Part) error {
		sum, err := hasher.hashPart(part.Header, part)
		if name := part.FormName(); isForm && name != "" {
			named = append(named, namedPart{strings.Clone(name), len(named), [sha256.Size]byte(sum)})
		} else {
			d.addPart(name, sum) // a form's parts that have no name come first
		}
		return err
	})
	if invalid != nil {
		return false, nil
	}
	slices.SortFunc(named, func(a, b namedPart) int {
		return cmp.Or(strings.Compare(a.name, b.name), cmp.Compare(a.index, b.index))
	})
	for i := range named {
		d.addPart(named[i].name, named[i].sum[:])
	}
	return true, nil
}

func (d *digest) addPart(name string, sum []byte) {
	d.addText(name)
	d.addNumber(len(sum))
	d.addBytes(sum)
}

// addParsedMultipart adds a form that other middleware has parsed. Its values stand
// in the place of a hash.
func (d *digest) addParsedMultipart(form *multipart.Form) error {
	names := slices.AppendSeq(slices.Collect(maps.Keys(form.Value)), maps.Keys(form.File))
	slices.Sort(names)
	hasher := newPartHasher()
	for _, name := range slices.Compact(names) {
		if values, ok := form.Value[name]; ok {
			d.addText(name)
			d.addNumber(textsSize(values))
			d.addTexts(values)
		}
		for _, header := range form.File[name] {
			file, err := header.Open()
			if err != nil {
				return misconfigured(err)
			}
			sum, err := hasher.hashPart(header.Header, file)
			file.Close()
			if err != nil {
				return misconfigured(err)
			}
			d.addPart(name, sum)
		}
	}
	return nil
}

// A partHasher hashes one part after another with the same memory.
type partHasher struct {
	digest
	keys []string
	copy [512]byte // io.Copy would take 32 KiB for each part
}

func newPartHasher() *partHasher { return &partHasher{digest: digest{hash: sha256.New()}} }

// hashPart returns a hash of a part's header and content, which is valid until the next call.
func (h *partHasher) hashPart(header textproto.MIMEHeader, content io.Reader) ([]byte, error) {
	h.keys = slices.AppendSeq(h.keys[:0], maps.Keys(header))
	slices.Sort(h.keys)
	h.reset()
	h.addNumber(len(header))
	for _, key := range h.keys {
		h.addText(key)
		h.addTexts(header[key])
	}
	h.flush()
	_, err := io.CopyBuffer(h.hash, content, h.copy[:])
	return h.sum(), err
}
