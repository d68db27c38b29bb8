package compat

import (
	"os"
	"testing"

	"github.com/reentrant/reentrant/internal/redistest"
)

func TestVersionsShareLocks(t *testing.T) {
	redistest.Require(t)
	self, err := os.Executable()
	must(t, err)
	current := version{name: "the working tree", binary: self}
	for _, commit := range releases {
		t.Run(commit, func(t *testing.T) {
			released := version{name: commit, binary: buildWorker(t, commit), released: true}
			for name, jobs := range crowds {
				t.Run(name, func(t *testing.T) { testCrowd(newFleet(t), jobs, released, current) })
			}
			for name, test := range pairTests {
				t.Run(name+"/release first", func(t *testing.T) { testPair(newFleet(t), test, released, current) })
				t.Run(name+"/working tree first", func(t *testing.T) { testPair(newFleet(t), test, current, released) })
			}
		})
	}
}
