// Package history records what the callers of a lock saw, and checks it against the lock's promises.
package history

import (
	"fmt"
	"math"
	"time"
)

// A Time is a reading of the machine's monotonic clock. 0 means never.
type Time = time.Duration

// An ID names an attempt. 0 means none.
type ID int64

// Modes are limits on the number of holders.
const (
	Exclusive = 1
	Shared    = math.MaxInt32
)

// Callee is the lane of the levels that a token has let in.
const Callee = -1

// A Seat is where an attempt was made, and at which name.
type Seat struct {
	Worker int // a process, and those that replace it
	Lane   int // a loop in that process
	Name   string
}

// An Attempt is one acquisition of one name, and the hold that came of it, if any.
//
// The caller was a holder from Granted to LastLive. Each is a clock reading that was followed by a
// look at a ctx that had not ended, so a pause between the two cannot stretch the interval.
type Attempt struct {
	Seat
	ID     ID
	Parent ID // the level that it re-enters
	Within ID // the hold of another name that it is nested in
	Limit  int
	Lease  time.Duration

	Fence int64
	Count int

	Asked, Granted, LastLive, Ended Time
	Downgraded                      Time // when it began to let readers in

	Outcome Outcome
	Err     string
}

// An Outcome is how an attempt ended.
type Outcome uint8

// The outcomes.
const (
	Open       Outcome = iota // not yet, or its process was killed
	Refused                   // the acquisition failed
	Stale                     // it failed with ErrLost, as the hold that it was under had ended
	Deadlocked                // it failed with ErrDeadlock
	Released                  // the release was made, though it may have failed
	Lost                      // the holder was told ErrLost
)

// returned reports whether the acquisition has.
func (a Attempt) returned() bool { return a.Granted != 0 || a.Outcome != Open }

func (a Attempt) String() string {
	text := fmt.Sprintf("%s by worker %d lane %d: limit %d, lease %v, fence %d, count %d, asked %.6f, live %.6f to %.6f %s",
		a.Name, a.Worker, a.Lane, a.Limit, a.Lease, a.Fence, a.Count, a.Asked.Seconds(), a.Granted.Seconds(), a.LastLive.Seconds(), a.Err)
	if a.Downgraded != 0 {
		text += fmt.Sprintf(" (downgraded %.6f)", a.Downgraded.Seconds())
	}
	return text
}
