//go:build !linux

package main

import (
	"errors"
	"time"
)

func newPreciseSleep() (func(time.Duration) error, error) {
	return nil, errors.New("a precise delay needs Linux; use -networks loopback")
}
