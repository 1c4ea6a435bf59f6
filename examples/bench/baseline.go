package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tierlock/tierlock/examples/bench/internal/report"
)

// buildBaseline builds the benchmark as it was at a commit, in dir, and returns the
// program. Its workers take their orders from this one, so order, tally and the
// board may only gain fields, at the end.
func buildBaseline(ctx context.Context, commit, dir string) (string, error) {
	root, err := output(ctx, ".", "git", "rev-parse", "--show-toplevel")
	if err != nil {
		return "", err
	}
	archive, program := filepath.Join(dir, "source.tar"), filepath.Join(dir, "bench")
	if _, err := output(ctx, root, "git", "archive", "--output", archive, "--end-of-options", commit); err != nil {
		return "", err
	}
	if _, err := output(ctx, dir, "tar", "-xf", archive); err != nil {
		return "", err
	}
	source := filepath.Join(dir, "examples", "bench")
	for name, text := range map[string][]byte{"fleetworker.go": fleetWorkerSource, "overloadshop.go": overloadShopSource} {
		if err := os.WriteFile(filepath.Join(source, name), text, 0o644); err != nil {
			return "", err
		}
	}
	_, err = output(ctx, source, "go", "build", "-buildvcs=false", "-o", program)
	return program, err
}

func output(ctx context.Context, dir, program string, args ...string) (string, error) {
	var complaint strings.Builder
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.Stderr = dir, &complaint
	text, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s %s: %w\n%s", program, args[0], err, strings.TrimSpace(complaint.String()))
	}
	return strings.TrimSpace(string(text)), nil
}

// withBaseline returns r with a twin from that commit for each of its subjects, if it is
// a lock row. Older commits have no purchases or semaphores.
func (r row) withBaseline(commit string) row {
	all := slices.Clone(r.contenders)
	for _, c := range r.contenders {
		if c.Role == report.Subject && !r.load.Buy && r.load.Permits == 0 {
			c.Role, c.commit = report.Baseline, commit
			all = append(all, c)
		}
	}
	r.contenders = all
	return r
}
