package compat

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/reentrant/reentrant/internal/redistest"
)

const (
	library = "github.com/reentrant/reentrant"
	program = "example.com/program"
)

// The newest release's examples become a user's module, which gets the library from the working tree.
// They bring their own test helpers, so only the public packages are new to them.
func TestReleasedExamplesPass(t *testing.T) {
	redistest.Require(t)
	dir := checkOut(t, releases[len(releases)-1], "examples", "internal/redistest", "internal/slot",
		"example_test.go", "reentrantotel/example_test.go", "reentranttest/usage_test.go")
	moveImports(t, dir)

	// The service's module file lists what the other examples need too.
	for _, file := range []string{"go.mod", "go.sum"} {
		must(t, os.Rename(filepath.Join(dir, "examples", "service", file), filepath.Join(dir, file)))
	}
	workingTree, err := filepath.Abs("..")
	must(t, err)
	run(t, dir, "go", "mod", "edit", "-module", program, "-replace", library+"="+workingTree)

	output := run(t, dir, "go", "test", "-mod=mod", "-vet=off", "-count=1", "./...")
	t.Log("\n" + output)
	if !strings.Contains(output, "ok  \t"+program+"\t") || strings.Contains(output, "no tests to run") {
		t.Error("some examples did not run")
	}
}

// moveImports points the Go files under dir at their own copies of the packages that are not public.
func moveImports(t *testing.T, dir string) {
	t.Helper()
	moves := strings.NewReplacer(library+"/examples/", program+"/examples/", library+"/internal/", program+"/internal/")
	root, err := os.OpenRoot(dir)
	must(t, err)
	redistest.Closing(t, root)
	must(t, fs.WalkDir(root.FS(), ".", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ".go" {
			return err
		}
		source, err := root.ReadFile(path)
		if err != nil {
			return err
		}
		return root.WriteFile(path, []byte(moves.Replace(string(source))), 0o600)
	}))
}
