package reentrant_test

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"
)

// readTree returns the text of the repository's files with the extension, by path.
func readTree(t *testing.T, extension string) map[string]string {
	files, tree := map[string]string{}, os.DirFS(".")
	err := fs.WalkDir(tree, ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || path.Ext(name) != extension {
			return err
		}
		text, err := fs.ReadFile(tree, name)
		files[name] = string(text)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return files
}

func squeeze(code string) string { return strings.Join(strings.Fields(code), " ") }

// The excerpts come from examples and tests, which are compiled and run.
func TestCodeInDocsIsAnExcerpt(t *testing.T) {
	var sources strings.Builder
	for _, text := range readTree(t, ".go") {
		sources.WriteString(squeeze(text) + "\n")
	}
	for page, text := range readTree(t, ".md") {
		for _, block := range regexp.MustCompile("(?s)```go\r?\n(.*?)```").FindAllStringSubmatch(text, -1) {
			if !strings.Contains(sources.String(), squeeze(block[1])) {
				t.Errorf("%s: no Go file has this code:\n%s", page, block[1])
			}
		}
	}
}

func TestLinksInDocsLeadSomewhere(t *testing.T) {
	for page, text := range readTree(t, ".md") {
		for _, link := range regexp.MustCompile(`\]\(([^):#]+)(#[^)]*)?\)`).FindAllStringSubmatch(text, -1) {
			if _, err := os.Stat(path.Join(path.Dir(page), link[1])); err != nil {
				t.Errorf("%s: %v", page, err)
			}
		}
	}
}
