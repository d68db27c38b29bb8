package transport

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/reentrant/reentrant/internal/clock"
	"github.com/reentrant/reentrant/internal/errs"
	"github.com/reentrant/reentrant/internal/primary"
	"github.com/reentrant/reentrant/internal/protocol"
)

const (
	replicaTimeout = 500 * time.Millisecond // for WAIT
	briefTimeout   = 20 * time.Millisecond  // for a WAIT that is likely to be in vain
)

var (
	errAgain      = errors.New("the lock's slot is migrating, or Redis is too busy")
	errQuiet      = passing(fmt.Errorf("%w: the server is new or has been flushed", errs.ErrRecovering))
	errUnverified = errors.New("the lock is not on a server that may not be the primary")
)

func isTimeout(err error) bool { return errors.Is(err, os.ErrDeadlineExceeded) }

// A roundTrip is script calls, and then what shows whether their grants count. All share a pipeline,
// because WAIT covers only its own connection, and the next connection may reach another server.
type roundTrip struct {
	pipe    redis.Pipeliner
	scripts []scriptCall
	plan    primary.Plan
	sent    clock.Instant

	wait, record, identity *redis.StringCmd // nil if not asked for
}

// A scriptCall is one EVAL for calls whose keys are known to be together.
type scriptCall struct {
	cmd   *redis.StringCmd
	calls []*Call
}

func (n *node) newRoundTrip(calls []*Call, plan primary.Plan) *roundTrip {
	rdb := n.rdb
	if calls[0].inBackground() {
		rdb = n.clientForUpkeep()
	}
	trip := &roundTrip{pipe: rdb.Pipeline(), plan: plan, sent: clock.Now()}
	layout, script := n.layout.Load(), n.Scripts.For(plan.Eviction)
	layout.assignSlots(calls)
	slices.SortStableFunc(calls, func(a, b *Call) int {
		if a.slot != b.slot {
			return cmp.Compare(a.slot, b.slot)
		}
		return protocol.Compare(&a.Request, &b.Request)
	})
	withSource := slices.ContainsFunc(calls, func(c *Call) bool { return c.withSource })
	requests := make([]*protocol.Request, 0, len(calls))
	for rest := calls; len(rest) > 0; {
		together := leading(rest, layout.shareCall)
		rest, requests = rest[len(together):], requests[:0]
		for _, c := range together {
			requests = append(requests, &c.Request)
		}
		if together[0].askAt != "" {
			queueOnce(trip.pipe, "asking")
		}
		cmd := queueOnce(trip.pipe, script.Command(requests, n.sideKeys(trip, layout, together[0]), withSource)...)
		withSource = false // the first script call loads it for the others
		trip.scripts = append(trip.scripts, scriptCall{cmd, together})
	}

	if plan.Replicas > 0 && slices.ContainsFunc(calls, (*Call).needsReplicas) {
		timeout := replicaTimeout
		if plan.Short && isFailover(n.client) {
			timeout = briefTimeout // the sooner it ends, the sooner a new primary is found
		}
		trip.wait = n.queueWait(trip.pipe, plan.Replicas, timeout)
	}
	if !layout.miniredis && slices.ContainsFunc(calls, (*Call).needsVerdict) {
		trip.record = queueOnce(trip.pipe, "get", n.currentRecordKey())
		if plan.Identify {
			trip.identity = queueOnce(trip.pipe, "info", "server")
		}
	}
	return trip
}

// sideKeys returns the library's own keys that a script call may use.
func (n *node) sideKeys(trip *roundTrip, l *layout, first *Call) (keys protocol.SideKeys) {
	if first.alone {
		return keys // while a slot migrates, Redis refuses a script whose keys are not all on one side
	}
	if trip.plan.Eviction != protocol.EvictsNothing {
		keys.Ledger = n.Prefix.LedgerKey(l.bySlot, first.slot)
	}
	if !first.inBackground() && trip.sent >= trip.plan.RecoveredAt && trip.sent >= trip.plan.QuietUntil {
		keys.Fence = l.fenceKey(first.slot)
	}
	return keys
}

// queueWait keeps WAIT under the connection's read timeout, which would end it with no answer.
func (n *node) queueWait(pipe redis.Pipeliner, replicas int, timeout time.Duration) *redis.StringCmd {
	if n.client != nil && n.client.Options().ReadTimeout > 0 {
		timeout = max(time.Millisecond, min(timeout, n.client.Options().ReadTimeout/2))
	}
	return queueOnce(pipe, "wait", replicas, timeout.Milliseconds())
}

func (n *node) readWait(cmd *redis.StringCmd) primary.Wait {
	if cmd == nil {
		return primary.Wait{}
	}
	confirmed, err := cmd.Int()
	// A primary that is demoted objects too, but that passes.
	refused := n.isForbidden(err) && !strings.Contains(err.Error(), "replica") && !redis.IsAuthError(err)
	return primary.Wait{Asked: true, Confirmed: confirmed, Err: err, Refused: refused}
}

// judge returns what the round trip's replies are worth. If none of them needed the server checked,
// it looks only at WAIT.
func (n *node) judge(trip *roundTrip) primary.Verdict {
	wait := n.readWait(trip.wait)
	if trip.record == nil {
		if wait.Asked && wait.Confirmed < trip.plan.Replicas {
			err := errs.Unconfirmed(wait.Confirmed, trip.plan.Replicas)
			return primary.Verdict{Outcome: primary.Unconfirmed, Err: err, Lasting: wait.Refused}
		}
		return primary.Verdict{Replicated: wait.Asked}
	}

	seen := primary.Seen{Plan: trip.plan, Sent: trip.sent, Record: trip.record.Val(), Wait: wait}
	if trip.identity != nil {
		seen.RunID = protocol.InfoField(trip.identity.Val(), "run_id")
	}
	n.mu.Lock()
	now := clock.Now()
	verdict, news := n.tracker.Observe(now, seen)
	plan := n.tracker.Plan(now, n.lease())
	n.mu.Unlock()

	n.announce(news)
	if plan.SurveyDue || verdict.Outcome != primary.Confirmed {
		n.startMonitor()
	}
	return verdict
}

func (n *node) handleReplies(trip *roundTrip) {
	verdict := n.judge(trip)
	var again []*Call
	var cause error
	replies := make([]string, 0, 8)
	for _, script := range trip.scripts {
		text, err := script.cmd.Result()
		if err == nil {
			replies, err = protocol.SplitReplies(text, len(script.calls), replies)
		}
		if err != nil {
			n.failed(script.calls, err, mayHaveRun(err))
			continue
		}
		n.answered.Store(int64(clock.Now()))
		for i, c := range script.calls {
			r := &c.result
			r.Sent, r.Replicated, r.Epoch = trip.sent, verdict.Replicated, verdict.Epoch
			if r.Reply, err = protocol.ParseReply(replies[i]); err != nil {
				c.finish(n.explain(lasting(err)))
			} else if next, why := n.conclude(c, &verdict, trip.record != nil); next != nil {
				again, cause = append(again, next), why
			}
		}
	}
	if len(again) > 0 {
		n.retry(again, cause, onRequest)
	}
}
