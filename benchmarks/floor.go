package main

import (
	"context"
	"crypto/rand"
	"errors"
	"sync"

	"github.com/redis/go-redis/v9"
)

// floors returns what does only a part of a workload, and so shows the least that it can cost.
func (w workload) floors() []contender {
	switch w {
	case loneCaller:
		return []contender{twoPings}
	case manyClients: // elsewhere a lock may pass within a client, with no message at all
		return []contender{bareHandOff}
	case nestedChains:
		return []contender{flat}
	}
	return nil
}

var (
	// flat takes only the outermost lock of a chain.
	flat = contender{"reentrant, flat", oursFlat, connectReentrant(1)}

	// twoPings has the round trips of a lock and an unlock.
	twoPings = contender{"two PINGs", noLock, onGoRedis(pingGuard)}

	// bareHandOff has the messages of a fair lock: a script call to join the line, one to leave it, and
	// a message to the next in line. The scripts keep nothing: the line is in this process's memory.
	bareHandOff = contender{"bare hand-off", noLock, new(memoryLines).connect}

	joinScript   = redis.NewScript("return 1")
	notifyScript = redis.NewScript("return redis.call('PUBLISH', ARGV[1], '')")
)

func pingGuard(rdb redis.UniversalClient) guard {
	return func(ctx context.Context, _ string, section func()) error {
		if err := rdb.Ping(ctx).Err(); err != nil {
			return err
		}
		section()
		return rdb.Ping(ctx).Err()
	}
}

// memoryLines has a line for each name, as the channels of the clients in it. The holder is first.
type memoryLines struct {
	mu    sync.Mutex // guards lines
	lines map[string][]string
}

func (m *memoryLines) join(name, channel string) (first bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.lines == nil {
		m.lines = map[string][]string{}
	}
	m.lines[name] = append(m.lines[name], channel)
	return len(m.lines[name]) == 1
}

// leave returns the channel of the next in line, or "".
func (m *memoryLines) leave(name string) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.lines[name] = m.lines[name][1:]; len(m.lines[name]) == 0 {
		return ""
	}
	return m.lines[name][0]
}

// connect makes a client that waits for one name at a time.
func (m *memoryLines) connect(addrs []string) (client, error) {
	ctx, rdb, channel := context.Background(), newGoRedis(addrs), rand.Text()
	messages := rdb.Subscribe(ctx, channel)
	if _, err := messages.Receive(ctx); err != nil {
		return client{}, errors.Join(err, rdb.Close())
	}
	turn := make(chan struct{}, 1)
	go func() {
		for _, err := messages.Receive(ctx); err == nil; _, err = messages.Receive(ctx) {
			turn <- struct{}{}
		}
	}()
	return client{
		guard: func(ctx context.Context, name string, section func()) error {
			if err := joinScript.Run(ctx, rdb, []string{name}).Err(); err != nil {
				return err
			}
			if !m.join(name, channel) {
				select {
				case <-turn:
				case <-ctx.Done():
					return ctx.Err()
				}
			}
			section()
			return notifyScript.Run(ctx, rdb, []string{name}, m.leave(name)).Err()
		},
		close: func() error { return errors.Join(messages.Close(), rdb.Close()) },
	}, nil
}
