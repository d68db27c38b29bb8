package transport

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/reentrant/reentrant/internal/clock"
	"github.com/reentrant/reentrant/internal/listen"
	"github.com/reentrant/reentrant/internal/primary"
	"github.com/reentrant/reentrant/internal/protocol"
)

// monitorTick is how often the monitor looks whether a survey is due.
const monitorTick = 100 * time.Millisecond

// A monitor is a node's work in the background: surveys, and listening to Sentinels.
type monitor struct {
	running    atomic.Bool
	stopHellos atomic.Pointer[context.CancelFunc] // nil unless it listens to Sentinels
}

// startMonitor has the server surveyed in the background: once, or for as long as it has replicas.
func (n *node) startMonitor() {
	if !n.Group.Stopped() && n.monitor.running.CompareAndSwap(false, true) {
		n.Group.Go(n.runMonitor)
	}
}

func (n *node) runMonitor() {
	defer n.monitor.running.Store(false)
	defer n.stopListening()
	for {
		now := clock.Now()
		n.mu.Lock()
		plan, watchful := n.tracker.Plan(now, n.lease()), n.tracker.Watchful()
		wantsEvidence, listens := n.tracker.WantsEvidence(now), n.tracker.ListensToSentinels(now)
		n.mu.Unlock()
		if listens {
			n.listenToSentinels()
		}

		pause := monitorTick
		switch {
		case plan.SurveyDue || wantsEvidence:
			if plan.Short {
				n.refreshPrimary()
			}
			err := n.surveyInBackground()
			if errors.Is(err, errReplica) || errors.Is(err, redis.ErrClosed) || n.cluster != nil && !n.cluster.isPrimary(n) {
				return // a call for this server starts it again
			}
			if err != nil && !watchful {
				return
			} else if err != nil {
				pause = primary.SurveyInterval
			}
		case !watchful:
			return
		}
		select {
		case <-n.Group.Stopping():
			return
		case <-time.After(pause):
		}
	}
}

// surveyInBackground has no worker to give up on a silent connection, and the client may have no timeout.
func (n *node) surveyInBackground() error {
	rdb := n.clientForUpkeep()
	if client, ok := unwrap(rdb).(*redis.Client); ok {
		rdb = client.WithTimeout(attemptTimeout)
	}
	err := n.survey(context.Background(), rdb, false)
	if isTimeout(err) {
		n.reconnect()
	}
	return err
}

func (n *node) listenToSentinels() {
	if n.monitor.stopHellos.Load() != nil {
		return
	}
	ctx, stop := context.WithCancel(context.Background())
	n.monitor.stopHellos.Store(&stop)
	// What a listener hears after it has been stopped may come from a former primary.
	track := func(change func(*primary.Tracker)) {
		n.mu.Lock()
		defer n.mu.Unlock()
		if ctx.Err() == nil {
			change(&n.tracker)
		}
	}
	listener := listen.Listener{
		Channels:   []string{protocol.HelloChannel},
		Subscribed: func() { track(func(t *primary.Tracker) { t.Listening(clock.Now()) }) },
		Message:    func(_, payload string) { track(func(t *primary.Tracker) { t.Hello(clock.Now(), payload) }) },
		Failed: func(err error) {
			if !redis.IsPermissionError(err) {
				track(func(t *primary.Tracker) { t.NotListening(nil) })
				return
			}
			track(func(t *primary.Tracker) { t.NotListening(err) })
			n.stopListening()
		},
		Wanted: func() bool { return true },
	}
	n.Group.Go(func() { listener.Run(ctx, n.rdb) })
}

func (n *node) stopListening() {
	if stop := n.monitor.stopHellos.Swap(nil); stop != nil {
		(*stop)()
		n.mu.Lock()
		defer n.mu.Unlock()
		n.tracker.NotListening(nil)
	}
}
