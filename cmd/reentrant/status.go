package main

import (
	"context"
	"os"
)

type statusCommand struct {
	JSON bool   `help:"Write a JSON object."`
	Name string `arg:"" help:"The lock."`
}

func (c *statusCommand) Run(s *server) error {
	lock, err := s.inspect(c.Name)
	if err != nil {
		return err
	}
	now := s.now(context.Background())
	if c.JSON {
		return writeJSON(os.Stdout, newLockJSON(lock, now))
	}
	if err := writeLocks(os.Stdout, now, lock); err != nil || len(lock.Waiters) == 0 {
		return err
	}
	return writeWaiters(os.Stdout, now, lock.Waiters)
}

// inspect looks up a name that the user gave.
func (s *server) inspect(name string) (namedState, error) {
	state, err := s.locks.Inspect(context.Background(), name)
	if err != nil {
		return namedState{}, redisError(err)
	}
	return namedState{name, state}, nil
}
