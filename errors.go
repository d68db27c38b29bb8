package reentrant

import (
	"context"
	"errors"
	"fmt"
	"strconv"
)

// Test for these with [errors.Is].
var (
	// ErrBusy means that Redis answered and somebody else had the lock. An outage is never ErrBusy.
	ErrBusy = errors.New("lock is busy")
	// ErrLost means that a hold ended without a release, so somebody else may have the lock.
	ErrLost = errors.New("lock was lost")
	// ErrNotHeld means that the caller has no hold on the lock, or has released it already.
	ErrNotHeld = errors.New("lock is not held")
	// ErrClosed means that the client has been closed.
	ErrClosed = errors.New("lock client is closed")
	// ErrUpgrade means that a holder asked for a stricter mode than it has. Two that waited for
	// that would wait for each other forever.
	ErrUpgrade = errors.New("a shared hold cannot become stricter")
	// ErrNotReplicated means that the replicas did not confirm a grant in time.
	ErrNotReplicated = errors.New("lock was not replicated")
)

// errReleased is the cause of a level's ctx after Unlock.
var errReleased = fmt.Errorf("lock was released: %w", context.Canceled)

// An Error records the operation and the lock that an error belongs to. It lets a caller tell the
// ErrBusy of a lock taken inside its fn from that of its own.
type Error struct {
	Op   string // "lock", "unlock", "fence", "inspect" or "force unlock"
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

func isLoss(err error) bool { return errors.Is(err, ErrLost) }
func isBusy(err error) bool { return errors.Is(err, ErrBusy) }

// withLastFailure adds to the reason why a wait ended what it had been up against, if anything.
func withLastFailure(err, last error) error {
	if last == nil || errors.Is(err, last) {
		return err
	}
	return fmt.Errorf("%w; the last attempt failed: %w", err, last)
}

// contextError returns ctx's error, with its cause if that says more.
func contextError(ctx context.Context) error {
	err := ctx.Err()
	if err == nil {
		return nil
	}
	cause := context.Cause(ctx)
	if errors.Is(cause, err) {
		return cause
	}
	if isBusy(cause) { // such as a sibling's, through errgroup; it says nothing about this lock
		return fmt.Errorf("%w: %s", err, cause.Error())
	}
	return fmt.Errorf("%w: %w", err, cause)
}
