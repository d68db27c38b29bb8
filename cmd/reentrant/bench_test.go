//go:build linux || darwin

package main

import (
	"bytes"
	"os"
	"os/exec"
	"testing"

	"github.com/reentrant/reentrant/internal/redistest"
)

// useRelease replaces the test binary, which starts more slowly, with the command as users build it.
func (s *site) useRelease() *site {
	must(s, os.Remove(s.program))
	if out, err := exec.CommandContext(s.Context(), "go", "build", "-o", s.program, ".").CombinedOutput(); err != nil { //nolint:gosec // a temporary path
		s.Fatalf("%v: %s", err, out)
	}
	return s
}

// BenchmarkRun times a job that does nothing. The command's own cost is the difference.
func BenchmarkRun(b *testing.B) {
	s := siteAt(b, redistest.Start(b).Addr).useRelease()
	for name, line := range map[string][]string{"bare": {"true"}, "locked": {s.program, "run", "job", "--", "true"}} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				cmd := exec.CommandContext(b.Context(), line[0], line[1:]...) //nolint:gosec // see above
				cmd.Env = s.env
				must(b, cmd.Run())
			}
		})
	}
}

func BenchmarkList100000(b *testing.B) {
	const locks = 100_000
	for name, open := range map[string]func(*testing.B) *site{
		"standalone": func(b *testing.B) *site { return siteAt(b, redistest.Start(b).Addr) },
		"cluster":    func(b *testing.B) *site { return clusterSite(b, redistest.StartCluster(b, false)) },
	} {
		b.Run(name, func(b *testing.B) {
			s := open(b).useRelease()
			s.holdMany(locks)
			for b.Loop() {
				out, err := s.command(s.program, "list").Output()
				must(b, err)
				equal(b, "lines", bytes.Count(out, []byte("\n")), locks+1)
			}
		})
	}
}
