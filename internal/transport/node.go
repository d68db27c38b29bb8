package transport

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/singleflight"

	"github.com/reentrant/reentrant/internal/batch"
	"github.com/reentrant/reentrant/internal/clock"
	"github.com/reentrant/reentrant/internal/primary"
	"github.com/reentrant/reentrant/internal/protocol"
)

const (
	callsInFlight      = 8
	backgroundInFlight = 4
)

// A node is one primary. Each has its own batchers, so a server that is down holds up no other.
type node struct {
	*Transport
	rdb        redis.UniversalClient
	client     *redis.Client // the one under rdb's wrappers; nil if it is hidden
	foreground batch.Batcher[*Call]
	background batch.Batcher[*Call]

	answered atomic.Int64           // a clock.Instant: when a round trip was last answered
	layout   atomic.Pointer[layout] // nil until the server has been asked
	looks    singleflight.Group     // lets round trips share the looks that they must wait for
	monitor  monitor
	spare    spare

	mu        sync.Mutex // guards the fields below
	tracker   primary.Tracker
	recordKey string
}

func newNode(t *Transport, rdb redis.UniversalClient) *node {
	n := &node{Transport: t, rdb: rdb, recordKey: t.Prefix.RecordKey(0)}
	if n.client, _ = unwrap(rdb).(*redis.Client); n.client != nil {
		size, _, _ := pipelinePool(n.client)
		n.spare.sharesPool = size == 0
	}
	n.tracker.Settings = primary.Settings{Replicas: t.Replicas, Recovery: t.Recovery, Sentinel: isFailover(n.client)}
	weigh := func(c *Call) int { return c.Weight() }
	n.foreground = batch.Batcher[*Call]{
		Group: t.Group, Workers: callsInFlight, Busy: protocol.CallWeight / 2, Size: protocol.CallWeight, Weigh: weigh, Handle: n.send,
	}
	n.background = batch.Batcher[*Call]{Group: t.Group, Workers: backgroundInFlight, Size: protocol.CallWeight, Weigh: weigh, Handle: n.send}
	return n
}

func (n *node) add(calls []*Call) {
	for len(calls) > 0 {
		same := leading(calls, func(a, b *Call) bool { return a.inBackground() == b.inBackground() })
		if calls = calls[len(same):]; same[0].inBackground() {
			n.background.Add(same...)
		} else {
			n.foreground.Add(same...)
		}
	}
}

// leading returns the calls at the front that are like the first.
func leading(calls []*Call, alike func(a, b *Call) bool) []*Call {
	end := 1
	for end < len(calls) && alike(calls[0], calls[end]) {
		end++
	}
	return calls[:end]
}

// send makes one round trip for a batch of calls.
func (n *node) send(worker *batch.Worker, calls []*Call) {
	if calls = slices.DeleteFunc(calls, func(c *Call) bool { return !c.markSent() }); len(calls) == 0 {
		return
	}
	plan, ready := n.plan(worker, calls)
	if !ready {
		return
	}
	if calls = n.deferDuringQuiet(calls, plan); len(calls) == 0 {
		return
	}

	trip := n.newRoundTrip(calls, plan)
	var late []LateReplier
	inTime := worker.Block(attemptTimeout, func(ctx context.Context) {
		_ = exec(ctx, trip.pipe) // each command keeps its own error
	}, func() {
		for _, c := range calls {
			if c.Late != nil && c.mayCreate() {
				late = append(late, c.Late)
			}
		}
		n.failed(calls, errNoAnswer, true)
	})
	if inTime {
		n.handleReplies(trip)
	}
	for _, l := range late {
		l.LateReply()
	}
}

// plan first looks at the server, if the calls depend on something that is not known. If that fails
// it deals with the calls, and returns false.
func (n *node) plan(worker *batch.Worker, calls []*Call) (_ primary.Plan, ready bool) {
	plan := n.currentPlan()
	survey := plan.SurveyFirst && slices.ContainsFunc(calls, (*Call).needsVerdict)
	if !survey && n.layout.Load() != nil {
		return plan, true
	}
	var err error
	inTime := worker.Block(attemptTimeout, func(ctx context.Context) {
		if err = n.share("layout", func() error { return n.learnLayout(ctx) }); err == nil && survey {
			err = n.share("survey", func() error { return n.surveyIfNeeded(ctx) })
		}
	}, func() {
		n.looks.Forget("layout") // or the next attempt would wait on the same dead connection
		n.looks.Forget("survey")
		n.failed(calls, errNoAnswer, false)
	})
	if inTime && err != nil {
		n.failed(calls, err, false)
	}
	return n.currentPlan(), inTime && err == nil
}

func (n *node) share(name string, look func() error) error {
	_, err, _ := n.looks.Do(name, func() (any, error) { return nil, look() })
	return err
}

func (n *node) currentPlan() primary.Plan {
	if l := n.layout.Load(); l != nil && l.miniredis {
		return primary.Plan{Replicas: max(0, n.Replicas)}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.tracker.Plan(clock.Now(), n.lease())
}

// deferDuringQuiet puts acquisitions off while nothing may be granted, and returns the other calls.
func (n *node) deferDuringQuiet(calls []*Call, plan primary.Plan) []*Call {
	if plan.QuietUntil == 0 || clock.Now() >= plan.QuietUntil {
		return calls
	}
	var deferred []*Call
	calls = slices.DeleteFunc(calls, func(c *Call) bool {
		if c.Verb == protocol.VerbAcquire {
			deferred = append(deferred, c)
		}
		return c.Verb == protocol.VerbAcquire
	})
	if len(deferred) > 0 && plan.Eviction == protocol.EvictsAnything {
		// A new ledger has a quiet time too. Any request starts that, so the two can pass together.
		n.Start(n.NewCall(protocol.Inspect(deferred[0].Key, 0, ""), clock.Now()).Detach())
	}
	n.resendAt(plan.QuietUntil, deferred, errQuiet, onRequest)
	return calls
}

// failed deals with calls whose round trip ended in err, and with the connections behind it.
func (n *node) failed(calls []*Call, err error, ran bool) {
	readOnly := redis.IsReadOnlyError(err)
	// A query on a failover client that is closed would open it again, in older versions of go-redis.
	if readOnly || !isRefusal(err) && !errors.Is(err, redis.ErrClosed) {
		n.mu.Lock()
		n.tracker.Distrust()
		n.mu.Unlock()
		n.refreshPrimary()
	}
	if readOnly || isTimeout(err) {
		n.reconnect()
	}
	n.fail(calls, err, ran)
}

// reconnect drops the idle connections, since they are likely to be as bad as the one that failed.
func (n *node) reconnect() {
	if n.client != nil {
		_ = n.share("reconnect", func() error { dropIdleConnections(n.client); return nil })
	}
}
