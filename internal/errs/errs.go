// Package errs holds the errors that several packages return. Package reentrant exports and documents them.
package errs

import (
	"context"
	"errors"
	"fmt"
)

// These are the exported errors of the same names.
var (
	ErrBusy          = errors.New("lock is busy")
	ErrLost          = errors.New("lock was lost")
	ErrNotHeld       = errors.New("lock is not held")
	ErrClosed        = errors.New("lock client is closed")
	ErrUpgrade       = errors.New("a shared hold cannot become stricter")
	ErrNotReplicated = errors.New("lock was not replicated")
	ErrRecovering    = errors.New("lock server is recovering")
	ErrDeadlock      = errors.New("deadlock")
	ErrInvalid       = errors.New("invalid input")
)

// Invalid returns an error that matches ErrInvalid and says only what is wrong.
func Invalid(format string, args ...any) error { return invalid(fmt.Sprintf(format, args...)) }

type invalid string

func (e invalid) Error() string      { return string(e) }
func (invalid) Is(target error) bool { return target == ErrInvalid }

// WithLastFailure adds to err, which ended a wait, the failure of the last attempt, if there was one.
func WithLastFailure(err, last error) error {
	if last == nil || errors.Is(err, last) {
		return err
	}
	return fmt.Errorf("%w; the last attempt failed: %w", err, last)
}

// OfContext returns ctx's error, with its cause if that says more.
func OfContext(ctx context.Context) error {
	err := ctx.Err()
	if err == nil {
		return nil
	}
	cause := context.Cause(ctx)
	if errors.Is(cause, err) {
		return cause
	}
	if errors.Is(cause, ErrBusy) {
		// errgroup cancels with a sibling's error. That must not make this lock look busy.
		return fmt.Errorf("%w: %s", err, cause.Error())
	}
	return fmt.Errorf("%w: %w", err, cause)
}

// Unconfirmed returns the error for a write that too few replicas confirmed.
func Unconfirmed(confirmed, needed int) error {
	return fmt.Errorf("%w: %d of %d replicas confirmed", ErrNotReplicated, confirmed, needed)
}
