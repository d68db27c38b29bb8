// Package listen keeps one Redis subscription alive.
//
// go-redis's channel API would do, but it never checks for the pong of its health ping, hides a
// refused subscription, and does not say when messages may have been missed.
package listen

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	quietLimit = 2 * time.Second // silence for this long earns a ping, and twice a new connection
	firstPause = 50 * time.Millisecond
	lastPause  = 3 * time.Second
)

// A Listener says what to do with the events of some channels. Its funcs run on Run's goroutine.
type Listener struct {
	Channels   []string
	Subscribed func() // messages sent before this may have been missed
	Message    func(channel, payload string)
	Failed     func(error)
	Wanted     func() bool // asked while the channel is quiet or broken; false ends Run
	Urgent     func() bool // may be nil; true makes Run try a server that is down every 50 ms
}

// Run listens, and subscribes again after any failure, until ctx ends or it is no longer wanted.
func (l Listener) Run(ctx context.Context, rdb redis.UniversalClient) {
	for pause := firstPause; ; pause = min(2*pause, lastPause) {
		began := time.Now()
		err := l.receive(ctx, rdb)
		if err == nil || ctx.Err() != nil {
			return
		}
		l.Failed(err)
		if time.Since(began) > lastPause || l.Urgent != nil && l.Urgent() && !redis.IsPermissionError(err) {
			pause = firstPause
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		if !l.Wanted() {
			return
		}
	}
}

// receive serves one connection. It returns nil when the listener is no longer wanted.
func (l Listener) receive(ctx context.Context, rdb redis.UniversalClient) error {
	sub := rdb.Subscribe(ctx)
	closeSub := func() { _ = sub.Close() }
	defer closeSub()
	defer context.AfterFunc(ctx, closeSub)() // only Close interrupts a read

	err := sub.Subscribe(ctx, l.Channels...)
	for pinged := false; err == nil; {
		received, readErr := sub.ReceiveTimeout(ctx, quietLimit)
		switch event := received.(type) {
		case *redis.Subscription:
			if event.Count == len(l.Channels) {
				l.Subscribed()
			}
		case *redis.Message:
			l.Message(event.Channel, event.Payload)
		}
		switch {
		case pinged || !errors.Is(readErr, os.ErrDeadlineExceeded):
			pinged, err = false, readErr
		case l.Wanted():
			pinged, err = true, sub.Ping(ctx)
		default:
			return nil
		}
	}
	return err
}
