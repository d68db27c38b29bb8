package main

import (
	"errors"
	"testing"

	"github.com/reentrant/reentrant"
)

func TestADeadlockIsNotMerelyBusy(t *testing.T) {
	for _, err := range []error{reentrant.ErrDeadlock, errors.Join(reentrant.ErrBusy, reentrant.ErrDeadlock)} {
		var own failure
		errors.As(redisError(err), &own)
		equal(t, err.Error(), own.code, exitDeadlock)
	}
}
