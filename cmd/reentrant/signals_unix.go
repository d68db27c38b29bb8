//go:build linux || darwin

package main

import (
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// signalBacklog is room for the signals that come while one is being handled.
const signalBacklog = 16

// catchSignals returns the signals that end a wait, and that go to the job once it runs.
func catchSignals() chan os.Signal {
	signals := make(chan os.Signal, signalBacklog)
	for _, sig := range []os.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM} {
		// The job would not inherit what nohup ignores if it were caught here.
		if !signal.Ignored(sig) {
			signal.Notify(signals, sig)
		}
	}
	// A warning that nobody reads must not kill the holder of the lock.
	signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE)
	return signals
}

// fromKeyboard reports whether sig is likely to have come from a key, in which case the terminal
// has sent it to the job too. Many programs take a second Ctrl-C as an order to skip their clean-up.
func fromKeyboard(sig syscall.Signal) bool {
	if sig != unix.SIGINT && sig != unix.SIGQUIT && sig != unix.SIGTSTP {
		return false
	}
	terminal, err := unix.Open("/dev/tty", unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer func() { _ = unix.Close(terminal) }()
	foreground, err := unix.IoctlGetInt(terminal, unix.TIOCGPGRP)
	return err == nil && foreground == unix.Getpgrp()
}

// dieOfInterrupt ends the process by SIGINT, unless that is ignored. Given a mere exit code, bash
// takes Ctrl-C as handled and goes on with its script.
func dieOfInterrupt() {
	if signal.Ignored(unix.SIGINT) {
		return
	}
	signal.Reset(unix.SIGINT)
	_ = unix.Kill(os.Getpid(), unix.SIGINT)
	time.Sleep(time.Second) // the signal may go to another thread
}
