package journal_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var stateField = regexp.MustCompile(`(?i)\b(payment|execution|delivery)\.(Status|Refunding)$|\.Delivery$`)

// Only the named transitions may assign a status. Tests and the sandbox's made-up history are no part of the product.
func TestOnlyTransitionsAssignAStatus(t *testing.T) {
	files, assignments := token.NewFileSet(), 0
	err := filepath.WalkDir("..", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && slices.Contains([]string{".git", "interop", "sandbox"}, entry.Name()) {
			return fs.SkipDir
		}
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(files, path, nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		for node := range ast.Preorder(file) {
			assignment, ok := node.(*ast.AssignStmt)
			if !ok || !slices.ContainsFunc(assignment.Lhs, func(e ast.Expr) bool { return stateField.MatchString(types.ExprString(e)) }) {
				continue
			}
			assignments++
			if entry.Name() != "transitions.go" {
				t.Errorf("%s assigns a status: use a transition", files.Position(node.Pos()))
			}
		}
		return nil
	})
	if err != nil || assignments == 0 {
		t.Fatalf("found %d assignments: %v", assignments, err)
	}
}
