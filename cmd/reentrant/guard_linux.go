package main

import (
	"bytes"
	"crypto/rand"
	"io"
	"os"
	"os/exec"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// guardVariable makes this program a guard. Its value is the environment entry that marks the job.
const guardVariable = "REENTRANT_GUARD"

// startGuard starts a process that kills cmd's descendants if this one is killed. The kernel does
// that for cmd alone, which would leave the command that a script is running at work without a lock.
func startGuard(cmd *exec.Cmd) (pid int, dismiss func(), err error) {
	mark := "REENTRANT_JOB_" + rand.Text() + "=1"
	cmd.Env = append(cmd.Env, mark)
	guard := &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{"reentrant", "(guard)"}, Env: []string{guardVariable + "=" + mark},
		SysProcAttr: &syscall.SysProcAttr{Setsid: true}, // out of the terminal's reach
	}
	if _, err := guard.StdinPipe(); err != nil { // it ends when this process does
		return 0, nil, err
	}
	if err := guard.Start(); err != nil {
		return 0, nil, err
	}
	return guard.Process.Pid, func() {
		_ = guard.Process.Kill()
		_ = guard.Wait()
	}, nil
}

// actAsGuard reports whether this process is a guard, after it has done a guard's work.
func actAsGuard() bool {
	mark := os.Getenv(guardVariable)
	if mark == "" {
		return false
	}
	_, _ = io.Copy(io.Discard, os.Stdin)
	// Orphans have lost their place in the process tree, but not their environment.
	marked := family{isRoot: func(_ int, p process) bool {
		environment, _ := os.ReadFile("/proc/" + strconv.Itoa(p.pid) + "/environ") // empty unless it is this user's
		return p.pid != os.Getpid() && bytes.Contains(environment, []byte(mark))
	}}
	marked.repeatUntilGone(killWait, unix.SIGKILL)
	return true
}
