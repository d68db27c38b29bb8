package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

var errLostUpdates = errors.New("updates were lost")

// A counter is a number in Redis that only a lock keeps right. It has a client of its own, so that
// the work under the lock costs every contender the same.
type counter struct {
	rdb   redis.UniversalClient
	key   string
	added atomic.Int64

	mu     sync.RWMutex // guards closed. Increments share it, so it cannot hide a broken lock.
	closed bool
}

func newCounter(ctx context.Context, addrs []string) (*counter, error) {
	c := &counter{rdb: newGoRedis(addrs), key: rand.Text()}
	if err := c.rdb.Set(ctx, c.key, 0, 0).Err(); err != nil {
		return nil, errors.Join(err, c.rdb.Close())
	}
	return c, nil
}

// increment is a GET and then a SET. It does nothing once the counter is closed.
func (c *counter) increment(ctx context.Context) error {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if c.closed {
		return nil
	}
	value, err := c.rdb.Get(ctx, c.key).Int64()
	if err != nil {
		return err
	}
	if err := c.rdb.Set(ctx, c.key, value+1, 0).Err(); err != nil {
		return err
	}
	c.added.Add(1)
	return nil
}

// close waits for the increments under way, and checks that Redis has them all.
func (c *counter) close(ctx context.Context) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	value, err := c.rdb.GetDel(ctx, c.key).Int64()
	if added := c.added.Load(); err == nil && value != added {
		err = fmt.Errorf("%w: %d increments made %d", errLostUpdates, added, value)
	}
	return errors.Join(err, c.rdb.Close())
}
