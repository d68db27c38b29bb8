// Package clock is the process's monotonic clock.
package clock

import "time"

// An Instant is a reading of the clock. It is a third of the size of a time.Time and quicker to read.
// The zero Instant is long before any that Now returns, so it can stand for "not yet".
type Instant int64

// The origin lies far enough back that everything is older than any duration that the library waits.
var origin = time.Now().Add(-1000 * time.Hour)

// Now reads the clock.
func Now() Instant { return Instant(time.Since(origin)) }

// Until returns the time from now to t.
func Until(t Instant) time.Duration { return t.Sub(Now()) }

// Time returns t on the wall clock.
func (t Instant) Time() time.Time { return time.Now().Add(Until(t)) }

// Add returns the instant d after t.
func (t Instant) Add(d time.Duration) Instant { return t + Instant(d) }

// Sub returns the time from u to t.
func (t Instant) Sub(u Instant) time.Duration { return time.Duration(t - u) }

// Truncate rounds t down to a multiple of tick, so that work due at about the same time is done together.
func (t Instant) Truncate(tick time.Duration) Instant { return t - t%Instant(tick) }
