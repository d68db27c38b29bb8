package reentrant

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/reentrant/reentrant/internal/listen"
)

const (
	channelPrefix = "reentrant:"
	inboxLinger   = 30 * time.Second // how long the subscription outlasts the last waiter
	earlyNotices  = 256
)

// A notice tells a waiter of its grant, or with a seq of 0, that it should ask now.
type notice struct {
	seq     int64 // of the request that the place was last renewed by
	receipt receipt
}

// An inbox passes notices to a client's waiters, over one subscription for all of them. Nothing
// depends on it: a waiter that hears nothing asks again within a second.
type inbox struct {
	client  *Client
	rdb     redis.UniversalClient
	address string        // ends in a dot, and begins the id of each of the client's acquisitions
	heard   atomic.Uint64 // counts the events that a waiter may have missed by not yet being expected
	working atomic.Bool   // the subscription is, as far as is known
	refused sync.Once

	mu       sync.Mutex // guards the fields below
	waiters  map[string]chan notice
	early    []earlyNotice // a ring, indexed by heard
	lastUsed time.Time
	stop     context.CancelFunc // nil unless listening
}

// An earlyNotice overtook the reply that told its waiter to wait. One with no id is for everybody.
type earlyNotice struct {
	id string
	notice
}

// expect returns the channel for id's notices. heard is in.heard from before id's first request.
func (in *inbox) expect(id string, heard uint64) chan notice {
	notices := make(chan notice, 1)
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.stop == nil && !in.client.crew.Stopped() {
		in.listenLocked()
	}
	if in.waiters == nil {
		in.waiters = map[string]chan notice{}
	}
	in.waiters[id] = notices

	newest := in.heard.Load()
	if newest-heard > earlyNotices {
		deliver(notices, notice{})
		return notices
	}
	for ; heard < newest; heard++ {
		if e := in.early[heard%earlyNotices]; e.id == id || e.id == "" {
			deliver(notices, e.notice)
		}
	}
	return notices
}

func (in *inbox) forget(id string) {
	in.mu.Lock()
	defer in.mu.Unlock()
	delete(in.waiters, id)
	if len(in.waiters) == 0 {
		in.lastUsed = time.Now()
	}
}

// deliver replaces an unread notice. At worst that makes the waiter ask for what it was told.
func deliver(notices chan notice, n notice) {
	select {
	case <-notices:
	default:
	}
	notices <- n
}

func (in *inbox) listenLocked() {
	ctx, stop := context.WithCancel(context.Background())
	in.stop = stop
	listener := listen.Listener{
		Channel:    channelPrefix + strings.TrimSuffix(in.address, "."),
		Subscribed: in.subscribed,
		Message:    in.receive,
		Failed:     in.failed,
		Wanted:     in.wanted,
	}
	in.client.crew.Go(func() { listener.Run(ctx, in.rdb) })
}

// resubscribe leaves a former primary, on which go-redis would stay for about 10 s.
func (in *inbox) resubscribe() {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.stop != nil {
		in.stop()
		in.listenLocked()
	}
}

func (in *inbox) receive(payload string) {
	w := words(payload)
	id := w.next()
	var n notice
	if w != "" {
		n.seq = w.number()
		n.receipt = w.receipt()
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	if notices, ok := in.waiters[id]; ok {
		deliver(notices, n)
	} else {
		in.rememberLocked(earlyNotice{id, n})
	}
}

// subscribed makes up for the notices that were sent while there was no subscription.
func (in *inbox) subscribed() {
	in.working.Store(true)
	in.mu.Lock()
	defer in.mu.Unlock()
	for _, notices := range in.waiters {
		deliver(notices, notice{})
	}
	in.rememberLocked(earlyNotice{})
}

func (in *inbox) rememberLocked(e earlyNotice) {
	if in.early == nil {
		in.early = make([]earlyNotice, earlyNotices)
	}
	in.early[(in.heard.Add(1)-1)%earlyNotices] = e
}

func (in *inbox) failed(err error) {
	in.working.Store(false)
	if redis.IsPermissionError(err) {
		in.refused.Do(func() {
			in.client.config.log().Warn("reentrant: may not subscribe, so a waiter can take up to a second to "+
				"learn that the lock is its", "channel", channelPrefix+"*", "error", err)
		})
	}
}

func (in *inbox) wanted() bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	if len(in.waiters) > 0 || time.Since(in.lastUsed) < inboxLinger {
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
	in.stop, in.waiters = nil, nil
	in.working.Store(false)
}
