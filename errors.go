package reentrant

import (
	"strconv"

	"github.com/reentrant/reentrant/internal/errs"
)

// Test for these with [errors.Is].
var (
	// ErrBusy means that Redis answered and somebody else had the lock. An outage is never ErrBusy.
	ErrBusy = errs.ErrBusy
	// ErrLost means that a hold ended without a release, so somebody else may have the lock.
	ErrLost = errs.ErrLost
	// ErrNotHeld means that the caller has no hold on the lock, or has released it already.
	ErrNotHeld = errs.ErrNotHeld
	// ErrClosed means that the client has been closed.
	ErrClosed = errs.ErrClosed
	// ErrUpgrade means that a holder asked for a stricter mode than it has. Two that waited for
	// that would wait for each other forever.
	ErrUpgrade = errs.ErrUpgrade
	// ErrNotReplicated means that the replicas did not confirm a grant in time.
	ErrNotReplicated = errs.ErrNotReplicated
	// ErrRecovering means that the server may have forgotten locks, as after a restart. It grants none
	// until their holders have had time to put them back. See [WithRecovery].
	ErrRecovering = errs.ErrRecovering
	// ErrDeadlock means that a wait could never end, because it was in a cycle of holds and waits. Only
	// one wait of the cycle fails, and its error lists the cycle.
	ErrDeadlock = errs.ErrDeadlock
	// ErrInvalid means bad input, such as an empty name or a negative lease. Nothing was changed.
	ErrInvalid = errs.ErrInvalid
)

// An Error records the operation and the lock that an error belongs to. It lets a caller tell the
// ErrBusy of a lock taken inside its fn from that of its own.
type Error struct {
	Op   string // "lock", "unlock", "downgrade", "fence", "token", "inspect", "watch" or "force unlock"
	Name string
	Err  error
}

// Error quotes the name, so that it is safe in a log or on a terminal.
func (e *Error) Error() string {
	const longest = 256
	name := strconv.Quote(e.Name[:min(len(e.Name), longest)])
	if len(e.Name) > longest {
		name += "..."
	}
	return "reentrant: " + e.Op + " " + name + ": " + e.Err.Error()
}

// Unwrap returns the cause.
func (e *Error) Unwrap() error { return e.Err }

func lockError(op, name string, err error) error {
	if err == nil {
		return nil
	}
	return &Error{Op: op, Name: name, Err: err}
}
