package main

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"os/signal"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// The guard is a second process, which ends the job when the wrapper (the process that holds the lock)
// cannot. The wrapper writes deadlines to the guard's standard input, and keeps moving them while it
// has the lock. If the input ends, the wrapper has been killed. If a deadline passes, it has been
// stopped or is stuck.

// guardVariable makes this program a guard. Its value is the environment entry that marks the job.
const guardVariable = "REENTRANT_GUARD"

// A deadline is when the guard must signal the job, as readings of the monotonic clock.
type deadline struct{ Term, Kill time.Duration }

// monotonic reads a clock that all processes share.
func monotonic() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // Linux always has it
	return time.Duration(now.Nano())
}

// actAsGuard reports whether this process is a guard, after it has done a guard's work.
func actAsGuard() bool {
	mark := os.Getenv(guardVariable)
	if mark == "" {
		return false
	}
	signal.Ignore(unix.SIGTERM, unix.SIGPIPE) // it must outlast a job that is being stopped
	self, wrapper := os.Getpid(), os.Getppid()
	last, passed := awaitDeadline()
	job := family{isRoot: func(parent int, p process) bool {
		if passed && parent == wrapper && os.Getppid() == wrapper {
			return p.pid != self
		}
		// Orphans have lost their place in the process tree, but not their environment.
		environment, _ := os.ReadFile("/proc/" + strconv.Itoa(p.pid) + "/environ") // empty unless it is this user's
		return p.pid != self && bytes.Contains(environment, []byte(mark))
	}}
	if !passed {
		job.end(0)
		return true
	}
	_, _ = os.Stdout.WriteString("\n") // so that the wrapper does not believe the job's exit code
	job.end(last.Kill - max(last.Term, monotonic()))
	return true
}

// awaitDeadline returns when the newest deadline has passed, or the input has ended.
func awaitDeadline() (last deadline, passed bool) {
	for binary.Read(os.Stdin, binary.NativeEndian, &last) == nil {
		if !readableBy(os.Stdin, last.Term) {
			return last, true
		}
	}
	return last, false
}

// readableBy looks at the pipe even if the time has passed, unlike a read deadline. So a guard that
// was itself held up does not act on old news.
func readableBy(pipe *os.File, limit time.Duration) bool {
	fds := []unix.PollFd{{Fd: int32(pipe.Fd()), Events: unix.POLLIN}} //nolint:gosec // descriptors are small
	for {
		// The kernel may overshoot by a share of the wait, so long waits go in steps.
		wait := min(max(0, limit-monotonic()), time.Minute)
		ready, err := unix.Ppoll(fds, pointerTo(unix.NsecToTimespec(wait.Nanoseconds())), nil)
		if ready > 0 || !errors.Is(err, unix.EINTR) && (err != nil || wait == 0) {
			return ready > 0
		}
	}
}
