package main

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"
)

type watchCommand struct {
	JSON bool   `help:"Write a JSON object on each line."`
	Name string `arg:"" help:"The lock."`
}

func (c *watchCommand) Run(s *server) error {
	// Watch would wait for good on a mistyped address.
	if _, err := s.inspect(c.Name); err != nil {
		return err
	}
	ctx := context.Background()
	for state, err := range s.locks.Watch(ctx, c.Name) {
		if err != nil {
			return redisError(err)
		}
		if err := c.write(namedState{c.Name, state}, s.now(ctx)); err != nil {
			return err
		}
	}
	return nil
}

func (c *watchCommand) write(lock namedState, now time.Time) error {
	if c.JSON {
		return writeJSON(os.Stdout, changeJSON{now.UTC(), newLockJSON(lock, now)})
	}
	cells := []string{now.UTC().Format(time.RFC3339), modeWithLimit(lock.Mode, lock.Limit)}
	for _, h := range lock.Holders {
		cells = append(cells, describeHolder(h))
	}
	_, err := fmt.Println(strings.Join(cells, "  "))
	return err
}
