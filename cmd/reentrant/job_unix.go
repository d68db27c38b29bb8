//go:build linux || darwin

package main

import (
	"errors"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A job is the user's command while it runs.
//
// It stays in this process's group. A group of its own would be easier to signal, but only one group
// can have the terminal: either the job could not read it, or a pager beside it could not and Ctrl-C
// would miss the script that called us.
type job struct {
	pid    int
	family family
	end    *ending // nil while it runs

	signalled bool // by a signal that may have cut it short

	// This process stops only after the job has, since a stopped process renews nothing.
	stopped, askedToStop bool
}

// longestGrace keeps the grace and killRoom within what the library accepts.
const longestGrace = 24*time.Hour - killRoom

var errGuardSteppedIn = failure{exitLost, errors.New("this process was paused for too long, so the command was stopped")}

// runJob returns once it is safe to release the lock. The error is an ending if it needs no message.
func runJob(cmd *exec.Cmd, signals chan os.Signal, t tenure) error {
	children := make(chan os.Signal, 1)
	signal.Notify(children, unix.SIGCHLD)
	signal.Notify(signals, unix.SIGTSTP, unix.SIGCONT)
	bindToThisProcess(cmd)
	guard, err := startGuard(cmd, t)
	if err != nil {
		say("if this process is killed or stopped, the command's children will go on: %v", err)
	}
	defer guard.dismiss()
	if t.ctx.Err() != nil {
		return endedBy(unix.SIGTERM)
	}
	if err := cmd.Start(); err != nil {
		return startError(err)
	}

	j := &job{pid: cmd.Process.Pid}
	j.family.isRoot = func(parent int, p process) bool { return parent == os.Getpid() && !guard.is(p.pid) }
	for j.end == nil {
		select {
		case <-t.ctx.Done():
			j.family.end(t.grace)
			_ = cmd.Process.Kill() // for where processes cannot be listed, as in a chroot
			return endedBy(unix.SIGTERM)
		case sig := <-signals:
			j.relay(sig.(syscall.Signal))
		case <-children:
			j.reap()
		}
		if j.stopped && j.askedToStop && j.end == nil {
			j.askedToStop = false
			_ = unix.Kill(os.Getpid(), unix.SIGSTOP)
		}
	}
	for len(signals) > 0 { // a signal to the whole group may have ended the job first
		j.signalled = j.signalled || !isJobControl(<-signals)
	}
	if guard.steppedIn() {
		j.family.end(t.grace)
		return errGuardSteppedIn
	}
	if j.signalled || j.end.signal != 0 || t.ctx.Err() != nil {
		// A shell that is killed, or exits from a trap, leaves the command that it was running at work.
		j.family.end(t.grace)
	}
	return *j.end
}

func isJobControl(sig os.Signal) bool { return sig == unix.SIGTSTP || sig == unix.SIGCONT }

func (j *job) relay(sig syscall.Signal) {
	j.signalled = j.signalled || !isJobControl(sig)
	switch {
	case sig == unix.SIGCONT:
		j.stopped, j.askedToStop = false, false
		j.family.signal(sig)
	case sig == unix.SIGTSTP:
		j.askedToStop = true
		if !fromKeyboard(sig) {
			j.family.signal(sig)
		}
	case !fromKeyboard(sig):
		j.family.update() // while the job's children can still be traced through it
		_ = unix.Kill(j.pid, sig)
	}
}

// reap collects news of the job, and buries the orphans that this process has adopted.
func (j *job) reap() {
	for {
		var status unix.WaitStatus
		switch pid, _ := unix.Wait4(-1, &status, unix.WNOHANG|unix.WUNTRACED, nil); {
		case pid <= 0:
			return
		case pid != j.pid:
		case status.Exited():
			j.end = &ending{code: status.ExitStatus()}
		case status.Signaled():
			j.end = pointerTo(endedBy(status.Signal()))
		default:
			j.stopped = true
		}
	}
}
