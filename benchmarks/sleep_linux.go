package main

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// newPreciseSleep returns a sleep for one goroutine that is good to microseconds. time.Sleep rounds up
// to a millisecond in an idle process, and nanosleep would block the relay's one thread. A timerfd
// wakes the network poller as a socket does.
func newPreciseSleep() (func(time.Duration) error, error) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("timerfd_create", err)
	}
	timer := os.NewFile(uintptr(fd), "timerfd")
	var expirations [8]byte
	return func(d time.Duration) error {
		if err := unix.TimerfdSettime(fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(d.Nanoseconds())}, nil); err != nil {
			return os.NewSyscallError("timerfd_settime", err)
		}
		_, err := timer.Read(expirations[:])
		return err
	}, nil
}
