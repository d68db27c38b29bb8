package main

import (
	"bytes"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// bindToThisProcess has the kernel kill cmd if this process dies, and hand cmd's orphans to this
// process rather than to init, so that none leaves the family.
func bindToThisProcess(cmd *exec.Cmd) {
	runtime.LockOSThread() // Pdeathsig follows the thread that starts cmd
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: unix.SIGKILL}
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) // if a sandbox refuses, only orphans are missed
}

// processesByParent lists the living processes.
func processesByParent() map[int][]process {
	// Positions in /proc/PID/stat, counted from the field after the command's name.
	const state, parent, threads, started = 0, 1, 17, 19

	entries, _ := os.ReadDir("/proc") // runJob copes with an empty list
	childrenOf := map[int][]process{}
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		stat, _ := os.ReadFile("/proc/" + entry.Name() + "/stat") // empty if the process has just ended
		fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
		// A process whose first thread has ended looks like a zombie while its others run.
		if len(fields) <= started || fields[state] == "Z" && fields[threads] == "1" {
			continue
		}
		parentPID, _ := strconv.Atoi(fields[parent])
		start, _ := strconv.ParseInt(fields[started], 10, 64)
		childrenOf[parentPID] = append(childrenOf[parentPID], process{pid, start})
	}
	return childrenOf
}
