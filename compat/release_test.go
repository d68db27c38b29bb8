package compat

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/reentrant/reentrant/compat/worker"
	"github.com/reentrant/reentrant/internal/redistest"
)

// releases are the commits that the working tree must get along with, oldest first.
var releases = []string{
	"d7c0849", // the first to store format 1
	"aca9bc9",
}

// The test binary is also the working tree's worker. So that worker has the race detector when the
// tests have, and go test does not answer from its cache after a change to the library.
func TestMain(m *testing.M) {
	if os.Getenv(worker.AddrEnv) != "" {
		worker.Main()
		return
	}
	redistest.Main(m)
}

// checkOut returns a folder with the files of commit, or only those under the given paths.
func checkOut(t *testing.T, commit string, paths ...string) string {
	t.Helper()
	archive, dir := filepath.Join(t.TempDir(), "release.tar"), t.TempDir()
	run(t, "..", "git", append([]string{"archive", "--output", archive, commit}, paths...)...)
	run(t, dir, "tar", "-xf", archive)
	return dir
}

// buildWorker returns the path of a worker binary with the library and the dependencies of commit.
func buildWorker(t *testing.T, commit string) string {
	t.Helper()
	dir := checkOut(t, commit)
	must(t, os.RemoveAll(filepath.Join(dir, "compat")))
	for _, pkg := range []string{"cmd", "journal", "worker"} {
		must(t, os.CopyFS(filepath.Join(dir, "compat", pkg), os.DirFS(pkg)))
	}
	binary := filepath.Join(dir, "worker.exe")
	run(t, dir, "go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", binary, "./compat/cmd/worker")
	return binary
}

func run(t *testing.T, dir, program string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program, args...) //nolint:gosec // our own arguments
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "GOWORK=off")
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, output)
	}
	return string(output)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
