package reentrant

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/reentrant/reentrant/internal/batch"
)

const (
	callsInFlight    = 8
	renewalsInFlight = 4
	batchWeight      = 256 // see op.weight; keeps a script call under about 2 ms
)

var errUnsettled = errors.New("the lock's slot is migrating, or Redis is too busy")

// A node is one primary. Each has its own lanes, so a server that is down holds up no other.
type node struct {
	store     *store
	rdb       redis.Cmdable
	failover  *redis.Options // nil unless Sentinel names the primary and the client counts its replicas
	calls     batch.Lane[*op]
	renewals  batch.Lane[*op]
	replicas  replicaWatch
	hurrying  atomic.Bool // hurrySentinel is asking, or has just asked
	surveying atomic.Bool
	answers   atomic.Int64 // counts answered flights, to tell a slow server from a silent one
}

func newNode(s *store, rdb redis.Cmdable) *node {
	n := &node{store: s, rdb: rdb}
	if s.config.replicas == nil {
		n.failover = failoverOptions(rdb)
	}
	n.calls = batch.Lane[*op]{Crew: s.crew, Workers: callsInFlight, Crowd: batchWeight / 2, Size: batchWeight, Weigh: (*op).weight, Handle: n.fly}
	n.renewals = batch.Lane[*op]{Crew: s.crew, Workers: renewalsInFlight, Size: batchWeight, Weigh: (*op).weight, Handle: n.fly}
	return n
}

func (n *node) add(ops []*op) {
	for len(ops) > 0 {
		same := leading(ops, func(a, b *op) bool { return a.renewal == b.renewal })
		if ops = ops[len(same):]; same[0].renewal {
			n.renewals.Add(same...)
		} else {
			n.calls.Add(same...)
		}
	}
}

// A flight is one round trip: script calls, then WAIT and INFO if they are needed. All share a
// pipeline, because WAIT covers only the writes of its own connection.
type flight struct {
	pipe  redis.Pipeliner
	calls []*scriptCall
	sent  time.Time

	replicas                    int // how many the flight waits for
	wait                        *redis.IntCmd
	replication, memory, server *redis.InfoCmd
	departed                    *redis.Cmd
	brief                       bool // WAIT is short, so as to learn soon of a new primary that has no replicas yet
	mayExpectFewer              bool // the grace for a missing replica is over, and this is still the primary
}

func (n *node) fly(worker *batch.Worker, ops []*op) {
	ops = slices.DeleteFunc(ops, func(o *op) bool { return !o.board(n) })
	if len(ops) == 0 {
		return
	}
	f := n.prepare(ops)

	var stragglers []*grant
	inTime := worker.Block(attemptTimeout, func(ctx context.Context) {
		n.exec(ctx, f)
	}, func() {
		for _, o := range ops {
			if o.straggler != nil {
				stragglers = append(stragglers, o.straggler)
			}
		}
		n.store.fail(ops, errNoAnswer)
	})
	if inTime {
		n.land(f)
	}
	for _, s := range stragglers {
		s.straggled()
	}
}

func (n *node) exec(ctx context.Context, f *flight) {
	f.mayExpectFewer = f.replication != nil && n.replicas.graceOver(f.sent) && (n.failover == nil || n.askSentinel(ctx))
	_, _ = f.pipe.Exec(ctx) // each command keeps its own error
}

func (n *node) prepare(ops []*op) *flight {
	ctx := context.Background()
	f := &flight{pipe: n.rdb.Pipeline()}
	sortForCalls(ops)
	withSource := slices.ContainsFunc(ops, func(o *op) bool { return o.withSource })
	for rest := ops; len(rest) > 0; {
		together := leading(rest, shareCall)
		rest = rest[len(together):]
		if together[0].askAt != "" {
			f.pipe.Do(ctx, "asking")
		}
		call := n.store.config.script.call(together, n.fenceKeyFor(together), withSource)
		withSource = false // the first call loads it for the others
		f.calls = append(f.calls, call)
		_ = f.pipe.Process(ctx, call) // only queues
	}

	f.sent = time.Now()
	if slices.ContainsFunc(ops, (*op).needsReplicas) {
		n.askForConfirmation(f)
	}
	return f
}

// fenceKeyFor leaves the fence key out of renewals and of calls to a migrating slot, where Redis
// refuses a script whose keys are not all on one side.
func (n *node) fenceKeyFor(ops []*op) string {
	first := ops[0]
	switch {
	case first.renewal || first.alone:
		return ""
	case n.store.cluster != nil:
		return n.store.cluster.fenceKey(first.slot)
	}
	return n.store.config.fenceKey
}

func (n *node) land(f *flight) {
	replicated, unconfirmed := n.confirmation(f)
	var unsettled, reconfirm []*op
	answers := make([]words, 0, 8)
	for _, call := range f.calls {
		var err error
		answers, err = call.answers(answers)
		if err != nil {
			n.replicas.noteFailure()
			n.store.fail(call.ops, err)
			continue
		}
		n.answers.Add(1)
		for i, o := range call.ops {
			o.sent, o.replicated = f.sent, replicated
			o.reply, err = parseReply(answers[i])
			switch {
			case o.status == statusAgain:
				if !o.alone {
					o.failures, o.general = 0, true // the call ran out of time, so there is nothing to wait for
				}
				o.alone, o.askAt = false, ""
				unsettled = append(unsettled, o)
			case unconfirmed == nil:
				o.finish(err)
			default:
				if again := landUnconfirmed(o, err, unconfirmed); again != nil {
					reconfirm = append(reconfirm, again)
				}
			}
		}
	}
	if len(unsettled) > 0 {
		n.store.retry(unsettled, resend{errUnsettled})
	}
	if len(reconfirm) > 0 {
		n.store.retry(reconfirm, resend{unconfirmed})
	}
}
