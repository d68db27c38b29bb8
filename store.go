package reentrant

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/reentrant/reentrant/internal/batch"
)

const (
	callTimeout    = 4 * time.Second // the longest that a caller waits for Redis to answer
	attemptTimeout = 2 * time.Second // silence for this long sends an op over another connection
	maxFailures    = 6               // for an op that frees nothing
	freeResends    = 3               // Redis may send an op back this often even when its time is up
	maxBackoff     = 200 * time.Millisecond
)

var errNoAnswer = fmt.Errorf("no answer from Redis: %w", os.ErrDeadlineExceeded)

// A store carries ops to the right server and sees them through: it batches them, follows
// redirections, tries again where that can help, and never leaves a caller stuck on a socket.
//
// An op goes start → route → a node's lane → node.fly → finish, or back to route by way of retry.
type store struct {
	config     *config
	crew       *batch.Crew
	failedOver func()          // a replica has taken over
	report     func(...func()) // runs users' code, such as a logger, away from the lanes

	single  *node    // the server, unless it is a cluster
	cluster *cluster // the servers, if it is

	ops        sync.Pool
	noReplInfo sync.Once
	evicts     sync.Once
}

func newStore(rdb redis.UniversalClient, c *Client) (*store, error) {
	s := &store{config: c.config, crew: c.crew, failedOver: c.inbox.resubscribe, report: c.reports.Add}
	s.ops.New = func() any { return &op{wake: make(chan struct{}, 2)} }
	switch rdb := rdb.(type) {
	case interface{ SetAddrs(map[string]string) }, *redis.MultiDBClient: // a Ring, or a type that embeds one
		return nil, fmt.Errorf("a Ring or MultiDBClient (%T) moves keys between servers, so two callers could hold one lock", rdb)
	case *redis.AutoPipeliner:
		return nil, errors.New("an AutoPipeliner cannot confirm replication: pass the client under it")
	case clusterClient:
		var err error
		s.cluster, err = newCluster(s, rdb)
		return s, err
	}
	s.single = newNode(s, rdb)
	return s, nil
}

// newOp returns an op for a caller to start and then await.
func (s *store) newOp(v verb, key, subject, parameters string, now time.Time) *op {
	o, _ := s.ops.Get().(*op)
	o.verb, o.key, o.subject, o.parameters = v, key, subject, parameters
	o.retryUntil = now.Add(callTimeout)
	return o
}

// start sends ops on their way, together where they go to one server. It never blocks.
func (s *store) start(ops ...*op) {
	if s.cluster != nil {
		s.cluster.route(ops)
		return
	}
	s.single.add(ops)
}

// await returns a started op's outcome, or an error once ctx ends, stop is closed or limit passes.
// The caller must not use the op again.
func (s *store) await(ctx context.Context, o *op, limit time.Time, stop <-chan struct{}) outcome {
	// The timer signals on o.wake, since a channel of its own would make the select much dearer.
	if wake := o.wake; o.timer == nil {
		o.timer = time.AfterFunc(time.Until(limit), func() { wake <- struct{}{} })
	} else {
		o.timer.Reset(time.Until(limit))
	}
	var interrupted error
	if done := ctx.Done(); done == nil && stop == nil {
		<-o.wake
	} else {
		select {
		case <-o.wake:
		case <-done:
			interrupted = contextError(ctx)
		case <-stop:
			interrupted = ErrClosed
		}
	}
	if !o.timer.Stop() && interrupted == nil {
		interrupted = errNoAnswer
	}
	if interrupted != nil {
		return o.leave(interrupted)
	}

	result := o.outcome
	*o = op{wake: o.wake, timer: o.timer}
	s.ops.Put(o)
	return result
}

// do runs one op to its end.
func (s *store) do(ctx context.Context, o *op) outcome {
	limit := o.retryUntil
	s.start(o)
	return s.await(ctx, o, limit, nil)
}
