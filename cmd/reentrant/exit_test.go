package main

import (
	"errors"
	"testing"

	"github.com/reentrant/reentrant"
)

func TestADeadlockIsNotMerelyBusy(t *testing.T) {
	for _, err := range []error{reentrant.ErrDeadlock, errors.Join(reentrant.ErrBusy, reentrant.ErrDeadlock)} {
		own, _ := errors.AsType[failure](redisError(err))
		equal(t, err.Error(), own.code, exitDeadlock)
	}
}
