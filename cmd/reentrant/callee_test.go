package main

import (
	"bufio"
	"context"
	"fmt"
	"os"

	"github.com/redis/go-redis/v9"

	"github.com/reentrant/reentrant"
)

const calleeName = "callee"

// callee is a user's Go program under run. It prints its fence, and stays inside until it reads a line.
func callee(name string) error {
	opts, err := redis.ParseURL(os.Getenv("REDIS_URL"))
	if err != nil {
		return err
	}
	locks, err := reentrant.New(redis.NewClient(opts))
	if err != nil {
		return err
	}
	ctx, err := locks.WithToken(context.Background(), os.Getenv("REENTRANT_HOLDS"))
	if err != nil {
		return err
	}
	return locks.Do(ctx, name, func(ctx context.Context) error {
		fence, err := locks.Fence(ctx, name)
		if err != nil {
			return err
		}
		fmt.Println(fence)
		_, err = bufio.NewReader(os.Stdin).ReadString('\n')
		return err
	})
}
