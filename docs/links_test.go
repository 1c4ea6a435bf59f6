package docs

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// files returns the content of each file in the project whose name ends in suffix.
func files(t *testing.T, suffix string) map[string]string {
	found := map[string]string{}
	err := filepath.WalkDir("..", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, suffix) {
			return err
		}
		text, err := os.ReadFile(path)
		found[path] = strings.ReplaceAll(string(text), "\r\n", "\n")
		return err
	})
	if err != nil || len(found) == 0 {
		t.Fatalf("found %d files: %v", len(found), err)
	}
	return found
}

var (
	fence       = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$")
	link        = regexp.MustCompile(`\]\(([^):#]*)#?([^):]*)\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	punctuation = regexp.MustCompile(`[^\w -]`)
)

func TestLinksLeadSomewhere(t *testing.T) {
	pages := files(t, ".md")
	for page, text := range pages {
		for _, m := range link.FindAllStringSubmatch(fence.ReplaceAllString(text, ""), -1) {
			target, found := page, m[2] == ""
			if m[1] != "" {
				target = filepath.Join(filepath.Dir(page), m[1])
			}
			for _, h := range heading.FindAllStringSubmatch(pages[target], -1) {
				found = found || m[2] == strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-")
			}
			if _, err := os.Stat(target); err != nil || !found {
				t.Errorf("%s: %s leads nowhere", page, m[0])
			}
		}
		if filepath.Base(filepath.Dir(page)) == "docs" && !strings.Contains(pages[filepath.Join("..", "README.md")], "(docs/"+filepath.Base(page)+")") {
			t.Errorf("the README does not list %s", page)
		}
	}
}

func TestNamedTestsExist(t *testing.T) {
	var tests strings.Builder
	for _, text := range files(t, "_test.go") {
		tests.WriteString(text)
	}
	for page, text := range files(t, ".md") {
		for _, m := range regexp.MustCompile("`((?:Test|Benchmark)\\w+)`").FindAllStringSubmatch(text, -1) {
			if !strings.Contains(tests.String(), "func "+m[1]+"(") {
				t.Errorf("%s: there is no %s", page, m[1])
			}
		}
	}
}

func TestTheFencingExampleIsTheOneThatIsTested(t *testing.T) {
	tested := files(t, "fencing_test.go")[filepath.Join("..", "core", "sqllease", "fencing_test.go")]
	_, shown, _ := strings.Cut(files(t, "guarantees.md")[filepath.Join("..", "docs", "guarantees.md")], "```go\n")
	if shown, _, _ = strings.Cut(shown, "```"); shown == "" || !strings.Contains(tested, shown) {
		t.Errorf("the test does not have this:\n%s", shown)
	}
}

// The page shows whole files, less their imports, in blocks that are marked golang. Their
// own package compiles and tests them, so TestSnippetsCompile passes them by.
func TestTheRecipesAreTheOnesThatAreTested(t *testing.T) {
	var shown, tested []string
	for _, text := range files(t, ".md") {
		for _, m := range fence.FindAllStringSubmatch(text, -1) {
			if m[1] == "golang" {
				shown = append(shown, m[2])
			}
		}
	}
	header := regexp.MustCompile(`(?s)\Apackage .*?\n\)\n\n`)
	for name := range strings.FieldsSeq("leader.go cron.go purchase.go webhook.go client.go ready.go shutdown.go settle.go crash_test.go") {
		tested = append(tested, header.ReplaceAllString(files(t, name)[filepath.Join("..", "examples", "recipes", name)], ""))
	}
	if !slices.Equal(shown, tested) {
		t.Errorf("docs/recipes.md, and no other page, should have these golang blocks:\n\n%s", strings.Join(tested, "\n----\n\n"))
	}
}
