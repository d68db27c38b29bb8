package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"github.com/redis/go-redis/v9"
	"golang.org/x/term"

	"github.com/reentrant/reentrant"
)

// The codes from 64 to 75 are those of sysexits.h, and the higher ones a shell's.
const (
	exitFailure     = 1
	exitUsage       = 64
	exitUnavailable = 69
	exitDeadlock    = 70
	exitLost        = 74
	exitBusy        = 75
	exitCannotRun   = 126
	exitNotFound    = 127
	exitSignalBase  = 128
)

// A failure is an error of the command's own, and the exit code that reports it.
type failure struct {
	code int
	error
}

func (f failure) Unwrap() error { return f.error }

// An ending is how a job ended, or why it never began. It is passed on without a
// message.
type ending struct {
	code   int
	signal syscall.Signal // 0 if the job exited by itself
}

func (e ending) Error() string { return fmt.Sprintf("exit status %d", e.code) }

func endedBy(sig syscall.Signal) ending { return ending{exitSignalBase + int(sig), sig} }

func usageError(err error) error { return failure{exitUsage, err} }

// startError gives the code for a job that could not be started.
func startError(err error) error {
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return failure{exitNotFound, err}
	}
	return failure{exitCannotRun, err}
}

// redisError gives the code for an error from the library or from Redis.
func redisError(err error) error {
	switch _, moved := redis.IsMovedError(err); {
	case errors.Is(err, reentrant.ErrLost):
		return failure{exitLost, err}
	case errors.Is(err, reentrant.ErrDeadlock):
		// With --wait it is ErrBusy too, but it is a fault that --busy-exit and --quiet must not hide.
		return failure{exitDeadlock, err}
	case errors.Is(err, reentrant.ErrBusy):
		return failure{exitBusy, err}
	case errors.Is(err, reentrant.ErrRecovering):
		// This is not "busy": nobody may be doing the job, so --busy-exit and --quiet must not hide it.
		return failure{exitUnavailable, fmt.Errorf("%w; a longer --wait outlasts that", err)}
	case errors.Is(err, reentrant.ErrUpgrade), errors.Is(err, reentrant.ErrInvalid):
		return usageError(err)
	case moved, redis.HasErrorPrefix(err, "CROSSSLOT"):
		return usageError(errors.New("the server is part of a Cluster, so its URL needs ?addr=HOST:PORT"))
	}
	return failure{exitUnavailable, err}
}

func exit(err error) {
	var end ending
	own := failure{code: exitFailure}
	switch {
	case err == nil:
	case errors.As(err, &end):
		if end.signal == syscall.SIGINT {
			dieOfInterrupt()
		}
		os.Exit(end.code)
	default:
		errors.As(err, &own)
		say("%v", err)
		os.Exit(own.code)
	}
}

// onTerminal reports whether a person is likely to be reading what say writes.
func onTerminal() bool { return term.IsTerminal(int(os.Stderr.Fd())) }

// say writes one line to standard error.
func say(format string, args ...any) {
	const speaker = "reentrant: " // the library's errors begin with it already
	message := strings.TrimPrefix(fmt.Sprintf(format, args...), speaker)
	fmt.Fprintln(os.Stderr, speaker+escapeControls(message))
}
