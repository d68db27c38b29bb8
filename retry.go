package reentrant

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
)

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
		outlivesClient := s.crew.Stopped() && (interest != awaited || o.then != nil)
		late := (outlivesClient || resumeAt.After(o.retryUntil)) && (!redirected || o.failures > freeResends)
		if hopeless || late || interest == withdrawn {
			o.finish(cause)
			return true
		}
		return false
	}
	if ops = slices.DeleteFunc(ops, spent); len(ops) > 0 {
		time.AfterFunc(pause, func() { s.start(slices.DeleteFunc(ops, spent)...) })
	}
}
