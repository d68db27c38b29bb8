package reentrant

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/reentrant/reentrant/internal/batch"
)

const (
	callTimeout    = 4 * time.Second // the longest that a caller waits for Redis to answer
	attemptTimeout = 2 * time.Second // silence for this long sends an op over another connection
	maxFailures    = 6               // for an op that frees nothing
	maxBackoff     = 200 * time.Millisecond
)

var errNoAnswer = fmt.Errorf("no answer from Redis: %w", os.ErrDeadlineExceeded)

// A store carries ops to the right server and sees them through: it batches them, follows
// redirections, tries again where that can help, and never leaves a caller stuck on a socket.
//
// An op goes start → route → a node's lane → node.fly → finish, or back to route by way of retry.
type store struct {
	config *config
	crew   *batch.Crew
	report func(...func()) // runs users' code, such as a logger, away from the lanes

	single  *node    // the server, unless it is a cluster
	cluster *cluster // the servers, if it is

	ops        sync.Pool
	noReplInfo sync.Once
	evicts     sync.Once
}

func newStore(rdb redis.UniversalClient, config *config, crew *batch.Crew, report func(...func())) (*store, error) {
	s := &store{config: config, crew: crew, report: report}
	s.ops.New = func() any { return &op{done: make(chan struct{}, 1)} }
	switch rdb := rdb.(type) {
	case *redis.Ring, *redis.MultiDBClient:
		return nil, fmt.Errorf("%T moves keys between servers, which would let two callers hold one lock", rdb)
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

func (s *store) log() *slog.Logger { return s.config.log() }

// newOp returns an op for a caller to start and then await.
func (s *store) newOp(v verb, key, subject, parameters string) *op {
	o, _ := s.ops.Get().(*op)
	o.verb, o.key, o.subject, o.parameters = v, key, subject, parameters
	o.retryUntil = time.Now().Add(callTimeout)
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

// An outcome is what became of an op.
type outcome struct {
	reply
	err        error
	sent       time.Time
	unsure     bool
	replicated bool
	node       *node // nil if the op was never sent
}

// await returns a started op's outcome, or an error once ctx ends, stop is closed or limit passes.
// The caller must not use the op again.
func (s *store) await(ctx context.Context, o *op, limit time.Time, stop <-chan struct{}) outcome {
	if o.timer == nil {
		o.timer = time.NewTimer(time.Until(limit))
	} else {
		o.timer.Reset(time.Until(limit))
	}
	var interrupted error
	select {
	case <-o.done:
	case <-o.timer.C:
		interrupted = errNoAnswer
	case <-ctx.Done():
		interrupted = contextError(ctx)
	case <-stop:
		interrupted = ErrClosed
	}
	o.timer.Stop()
	if interrupted != nil {
		if result, left := o.leave(interrupted); left {
			return result
		}
		<-o.done
	}

	result := outcome{o.reply, o.err, o.sent, o.unsure, o.replicated, o.node}
	*o = op{done: o.done, timer: o.timer}
	s.ops.Put(o)
	return result
}

// do runs one op to its end.
func (s *store) do(ctx context.Context, v verb, key, subject, parameters string) outcome {
	o := s.newOp(v, key, subject, parameters)
	limit := o.retryUntil
	s.start(o)
	return s.await(ctx, o, limit, nil)
}

// fail deals with ops whose call ended in err rather than in the script's answers.
func (s *store) fail(ops []*op, err error) {
	if s.redirect(ops, err) {
		return
	}
	if redis.HasErrorPrefix(err, "Protocol error: unauthenticated") {
		err = fmt.Errorf("NOAUTH Redis needs a password: %w", err) // its answer to a long command
	}
	ran, passing := s.classify(err)
	if passing && s.cluster != nil {
		s.cluster.refresh()
	}
	again := make([]*op, 0, len(ops))
	for _, o := range ops {
		o.unsure = o.unsure || ran
		// Nobody is helped by waiting on a server that refuses connections, except to free a lock.
		if passing && (o.frees() || s.cluster != nil || !isDialError(err)) {
			again = append(again, o)
		} else {
			o.finish(err)
		}
	}
	s.retry(again, err)
}

// redirect handles the errors by which Redis asks for a call in another form or another place.
func (s *store) redirect(ops []*op, err error) bool {
	askAt, asked := redis.IsAskError(err)
	_, moved := redis.IsMovedError(err)
	var amend func(*op)
	switch {
	case redis.HasErrorPrefix(err, "NOSCRIPT"):
		amend = func(o *op) { o.withSource = true }
	case s.cluster == nil:
		return false
	case asked:
		// Redis 6.2 says ASK if any key of a call is missing, so it counts only for a call with one.
		amend = func(o *op) {
			if o.alone {
				o.askAt = askAt
			}
			o.alone = true
		}
	case moved:
		s.cluster.refresh()
		amend = func(o *op) { o.alone, o.askAt = false, "" }
	case redis.IsTryAgainError(err):
		amend = func(o *op) { o.alone = true }
	default:
		return false
	}
	for _, o := range ops {
		amend(o)
	}
	s.retry(slices.Clone(ops), resend{err})
	return true
}

// resend is the cause of a retry that is no failure: Redis is there, and will take the op.
type resend struct{ error }

// classify says whether a failed call may have run, and whether its cause may pass.
func (s *store) classify(err error) (ran, passing bool) {
	var refusal redis.Error
	switch {
	case isClientClosed(err):
		return true, s.cluster != nil // a cluster client closes its clients for former nodes
	case errors.As(err, &refusal):
		passing = redis.IsLoadingError(err) || redis.IsReadOnlyError(err) || redis.IsClusterDownError(err) ||
			redis.IsMasterDownError(err) || redis.IsMaxClientsError(err) || redis.HasErrorPrefix(err, "BUSY ")
		return false, passing
	case isDialError(err), errors.Is(err, redis.ErrPoolTimeout), errors.Is(err, redis.ErrPoolExhausted):
		return false, true
	}
	return true, true
}

// isClientClosed reports whether the application has closed its Redis client.
func isClientClosed(err error) bool { return errors.Is(err, redis.ErrClosed) }

func isDialError(err error) bool {
	var netErr *net.OpError
	return errors.As(err, &netErr) && netErr.Op == "dial"
}

// retry sends ops again after a pause, and finishes with cause those that have had their time.
// It keeps the slice.
func (s *store) retry(ops []*op, cause error) {
	var redirection resend
	redirected := errors.As(cause, &redirection)
	if redirected {
		cause = redirection.error
	}
	pause := maxBackoff
	for _, o := range ops {
		pause = min(pause, time.Millisecond<<min(2*o.failures, 10)-time.Millisecond)
		o.failures++
	}
	resumeAt := time.Now().Add(pause)
	spent := func(o *op) bool {
		interest := o.setBack(cause)
		hopeless := !redirected && !o.frees() && o.failures >= maxFailures
		late := resumeAt.After(o.retryUntil) && (!redirected || o.failures > 3)
		if hopeless || late || interest == withdrawn || s.crew.Stopped() && (interest != awaited || o.then != nil) {
			o.finish(cause)
			return true
		}
		return false
	}
	if ops = slices.DeleteFunc(ops, spent); len(ops) > 0 {
		time.AfterFunc(pause, func() { s.start(slices.DeleteFunc(ops, spent)...) })
	}
}
