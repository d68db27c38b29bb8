package hold

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"strings"
	"testing"
)

// The linter keeps clocks, networks and mutexes out of the cores, but has no rule for syntax.
func TestCoresHaveNoGoroutineOrChannel(t *testing.T) {
	files := token.NewFileSet()
	for _, core := range []string{"deadlock", "hold", "primary", "protocol"} {
		paths, _ := filepath.Glob(filepath.Join("..", core, "*.go"))
		if len(paths) == 0 {
			t.Errorf("there is no package %s", core)
		}
		for _, path := range paths {
			if strings.HasSuffix(path, "_test.go") {
				continue
			}
			file, err := parser.ParseFile(files, path, nil, parser.SkipObjectResolution)
			if err != nil {
				t.Fatal(err)
			}
			for node := range ast.Preorder(file) {
				if isConcurrent(node) {
					t.Errorf("%s: a core has no goroutine or channel", files.Position(node.Pos()))
				}
			}
		}
	}
}

func isConcurrent(node ast.Node) bool {
	switch node := node.(type) {
	case *ast.GoStmt, *ast.ChanType, *ast.SendStmt, *ast.SelectStmt:
		return true
	case *ast.UnaryExpr:
		return node.Op == token.ARROW
	}
	return false
}
