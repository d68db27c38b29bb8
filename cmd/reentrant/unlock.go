package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/reentrant/reentrant"
)

type unlockCommand struct {
	Force bool   `required:"" help:"Confirm it: the next holder may start while the old ones are still stopping."`
	Name  string `arg:"" help:"The lock."`
}

func (c *unlockCommand) Validate() error {
	if !c.Force { // kong takes --force=false as given
		return errors.New("--force is required")
	}
	return nil
}

func (c *unlockCommand) Run(s *server) error {
	lock, err := s.inspect(c.Name)
	if err != nil {
		return err
	}
	if lock.Mode == reentrant.ModeFree {
		_, err = fmt.Printf("%s was not held\n", word(c.Name))
		return err
	}
	if err := s.locks.ForceUnlock(context.Background(), c.Name); err != nil {
		return redisError(err)
	}
	_, err = fmt.Printf("freed %s, which was %s\n", word(c.Name), describeHolders(lock.State))
	return err
}
