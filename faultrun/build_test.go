//go:build linux

package faultrun

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"testing"
)

// A mutation rewrites the first line of one of the library's functions.
type mutation struct {
	files   string // a glob, from the repository's root
	opening string // a regular expression
	becomes string // may refer to its groups
}

// buildWorker returns the path of a worker binary, with the race detector if the test has it.
func buildWorker(t *testing.T, m *mutation) string {
	t.Helper()
	binary := filepath.Join(t.TempDir(), "worker")
	args := []string{"build", "-buildvcs=false", "-ldflags=-s -w", "-o", binary}
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		args = append(args, "-race")
	}
	if m != nil {
		args = append(args, "-overlay", m.overlay(t))
	}
	output, err := exec.CommandContext(t.Context(), "go", append(args, "./cmd/worker")...).CombinedOutput() //nolint:gosec // our own arguments
	if err != nil {
		t.Fatalf("building the worker: %v\n%s", err, output)
	}
	return binary
}

// overlay returns the file for go build -overlay, which leaves the checkout as it is.
func (m *mutation) overlay(t *testing.T) string {
	t.Helper()
	pattern, err := filepath.Abs(filepath.Join("..", m.files))
	must(t, err)
	paths, err := filepath.Glob(pattern)
	must(t, err)
	opening, replace := regexp.MustCompile(m.opening), map[string]string{}
	for _, path := range paths {
		source, err := os.ReadFile(path) //nolint:gosec // the library's source
		must(t, err)
		if opening.Match(source) {
			replace[path] = writeTemp(t, opening.ReplaceAll(source, []byte(m.becomes)))
		}
	}
	if len(replace) != 1 {
		t.Fatalf("%d of the files %s match %q, want 1: the mutation must follow the library", len(replace), m.files, m.opening)
	}
	overlay, err := json.Marshal(map[string]any{"Replace": replace})
	must(t, err)
	return writeTemp(t, overlay)
}

func writeTemp(t *testing.T, content []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(path, content, 0o600)) //nolint:gosec // in the test's own folder
	return path
}
