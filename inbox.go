package reentrant

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/reentrant/reentrant/internal/clock"
	"github.com/reentrant/reentrant/internal/listen"
	"github.com/reentrant/reentrant/internal/protocol"
)

// How long the subscription outlasts the last waiter, and the last heartbeat.
const (
	waiterLinger = 30 * time.Second
	holderLinger = 4 * beatInterval
)

// An inbox is a client's one subscription. It brings notices to waiters and alarms to holders. Without
// it, both learn the same within a second by asking.
type inbox struct {
	client  *Client
	rdb     redis.UniversalClient
	working atomic.Bool // the subscription is, as far as is known
	refused sync.Once

	mu         sync.Mutex // guards the fields below
	waiters    int
	lastWaiter clock.Instant
	lastBeat   clock.Instant
	stop       context.CancelFunc // nil unless it listens
}

// enter keeps the subscription open for a waiter until leave.
func (in *inbox) enter() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.waiters++
	in.listenLocked()
}

func (in *inbox) leave() {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.waiters--; in.waiters == 0 {
		in.lastWaiter = clock.Now()
	}
}

func (in *inbox) listenForAlarms() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.lastBeat = clock.Now()
	in.listenLocked()
}

func (in *inbox) listenLocked() {
	c := in.client
	if in.stop != nil || c.group.Stopped() {
		return
	}
	ctx, stop := context.WithCancel(context.Background())
	in.stop = stop
	listener := listen.Listener{
		Channels:   []string{c.id.Channel(), protocol.AlarmChannel},
		Subscribed: in.subscribed, Message: in.receive, Failed: in.failed, Wanted: in.wanted, Urgent: in.holding,
	}
	c.group.Go(func() { listener.Run(ctx, in.rdb) })
}

// resubscribe leaves a former primary, on which go-redis would stay for about 10 s.
func (in *inbox) resubscribe() {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.stop != nil {
		in.closeLocked()
		in.listenLocked()
	}
}

func (in *inbox) receive(channel, payload string) {
	if c := in.client; channel == protocol.AlarmChannel {
		c.table.check(c.config.prefix.ParseAlarm(payload))
	} else {
		c.table.notify(protocol.ParseNotice(payload))
	}
}

// subscribed makes up for what was sent while there was no subscription.
func (in *inbox) subscribed() {
	in.working.Store(true)
	in.client.transport.Reconnected()
	in.client.table.notifyAll()
	in.client.table.checkAll()
}

func (in *inbox) failed(err error) {
	in.working.Store(false)
	if redis.IsPermissionError(err) {
		in.refused.Do(func() {
			in.client.warn("reentrant: may not subscribe, so news of a grant or a loss can take up to a second",
				"channel", protocol.ChannelPrefix+"*", "error", err)
		})
	}
}

func (in *inbox) holding() bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	return clock.Now().Sub(in.lastBeat) < holderLinger
}

func (in *inbox) wanted() bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	now := clock.Now()
	if in.waiters > 0 || now.Sub(in.lastWaiter) < waiterLinger || now.Sub(in.lastBeat) < holderLinger {
		return true
	}
	in.closeLocked()
	return false
}

func (in *inbox) close() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.closeLocked()
}

func (in *inbox) closeLocked() {
	if in.stop != nil {
		in.stop()
	}
	in.stop = nil
	in.working.Store(false)
}
