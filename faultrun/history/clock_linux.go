package history

import "golang.org/x/sys/unix"

// Now reads the clock that Go's timers run on. Unlike a time.Time, a reading means the same in
// every process.
func Now() Time {
	var now unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &now); err != nil {
		panic(err)
	}
	return Time(now.Nano())
}
