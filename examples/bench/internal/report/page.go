package report

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// A Page is a Markdown file with generated parts between markers. Beside it,
// under the same name, are its chart and the samples that both come from. Those
// let one row be measured again while the others keep their figures.
type Page struct {
	path     string
	headings []Heading
}

// OpenPage checks that the page at path can be updated. It changes nothing.
func OpenPage(path string, headings []Heading) (*Page, error) {
	p := &Page{path, headings}
	results, err := p.results()
	if err != nil {
		return nil, err
	}
	_, err = p.render(results)
	return p, err
}

// Update replaces the figures of these rows.
func (p *Page) Update(rows ...Row) error {
	results, err := p.results()
	if err != nil {
		return err
	}
	for _, r := range rows {
		results[r.Name] = r.Result
	}
	files, err := p.render(results)
	if err != nil {
		return err
	}
	for path, content := range files {
		if err := os.WriteFile(path, content, 0o644); err != nil {
			return err
		}
	}
	return nil
}

func (p *Page) sibling(extension string) string {
	return strings.TrimSuffix(p.path, filepath.Ext(p.path)) + extension
}

func (p *Page) results() (map[string]*Result, error) {
	results := make(map[string]*Result)
	path := p.sibling(".json")
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return results, nil
	}
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(data, &results); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return results, nil
}

// render returns the new content of each file.
func (p *Page) render(results map[string]*Result) (map[string][]byte, error) {
	old, err := os.ReadFile(p.path)
	if err != nil {
		return nil, err
	}
	var rows []Row
	for _, h := range p.headings {
		rows = append(rows, Row{h, results[h.Name]})
	}
	text := string(old)
	for _, part := range [][2]string{{"summary", Summary(rows)}, {"hardware", Hardware(rows)}} {
		if text, err = replacePart(p.path, text, part[0], part[1]); err != nil {
			return nil, err
		}
	}
	samples, err := json.MarshalIndent(results, "", "\t")
	if err != nil {
		return nil, err
	}
	svg, err := chart(rows)
	return map[string][]byte{p.path: []byte(text), p.sibling(".json"): append(samples, '\n'), p.sibling(".svg"): svg}, err
}

// replacePart puts content between the markers of that name, in the text of the page at path.
func replacePart(path, text, name, content string) (string, error) {
	begin, end := "<!-- bench:"+name+" -->", "<!-- /bench:"+name+" -->"
	before, rest, _ := strings.Cut(text, begin)
	_, after, found := strings.Cut(rest, end)
	if !found {
		return "", fmt.Errorf("%s needs the marker %s and, after it, %s", path, begin, end)
	}
	return before + begin + "\n\n" + content + "\n" + end + after, nil
}
