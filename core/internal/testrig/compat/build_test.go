package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tierlock/tierlock/core/internal/testrig/testserver"
)

const repository = "../../../.."

// buildCurrent builds the program against this checkout, and returns its path.
func buildCurrent(t *testing.T) string {
	program := filepath.Join(t.TempDir(), "current")
	run(t, exec.Command("go", "build", "-o", program, "."))
	return program
}

// buildRelease builds the program in a copy of the release, with the release's
// own dependencies, and returns its path.
func buildRelease(t *testing.T) string {
	text, err := os.ReadFile(filepath.Join(repository, ".ci", "release"))
	if err != nil {
		testserver.Missing(t, "a checkout with .ci/release")
	}
	commit, git := strings.TrimSpace(string(text)), testserver.Find(t, "git")
	if exec.Command(git, "-C", repository, "cat-file", "-e", commit+"^{commit}").Run() != nil {
		testserver.Missing(t, "a git checkout with commit "+commit)
	}
	tree := t.TempDir()
	archive := filepath.Join(tree, "release.tar")
	run(t, exec.Command(git, "-C", repository, "archive", "-o", archive, commit))
	run(t, exec.Command("tar", "-xf", archive, "-C", tree))
	if err := os.CopyFS(filepath.Join(tree, "program"), os.DirFS(".")); err != nil {
		t.Fatal(err)
	}
	// Without its go.mod, the copy is a package of the release's root module.
	if err := os.Remove(filepath.Join(tree, "program", "go.mod")); err != nil {
		t.Fatal(err)
	}

	program := filepath.Join(t.TempDir(), "release")
	for _, args := range [][]string{{"work", "init", ".", "core/sqllease"}, {"build", "-o", program, "./program"}} {
		cmd := exec.Command("go", args...)
		cmd.Dir = tree
		cmd.Env = append(cmd.Environ(), "GOWORK="+filepath.Join(tree, "go.work"))
		run(t, cmd)
	}
	return program
}

func run(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, output)
	}
}
