package main

import (
	"os/exec"

	"golang.org/x/sys/unix"
)

// bindToThisProcess does nothing: macOS has no signal for a parent's death, and gives all orphans
// to launchd.
func bindToThisProcess(*exec.Cmd) {}

// processesByParent lists the living processes.
func processesByParent() map[int][]process {
	const zombie = 5 // SZOMB in sys/proc.h

	all, _ := unix.SysctlKinfoProcSlice("kern.proc.all") // runJob copes with an empty list
	childrenOf := map[int][]process{}
	for i := range all {
		if p, parent := &all[i].Proc, int(all[i].Eproc.Ppid); p.P_stat != zombie {
			childrenOf[parent] = append(childrenOf[parent], process{int(p.P_pid), p.P_starttime.Nano()})
		}
	}
	return childrenOf
}
