package transport

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/reentrant/reentrant/internal/clock"
	"github.com/reentrant/reentrant/internal/errs"
	"github.com/reentrant/reentrant/internal/protocol"
)

const (
	maxFailures = 6 // for a call that frees nothing
	freeResends = 3 // Redis may send a call back this often even when its time is up
	maxBackoff  = 200 * time.Millisecond
)

func outage(err error) error  { return protocol.Failure{Err: err, Trouble: protocol.Outage} }
func passing(err error) error { return protocol.Failure{Err: err, Trouble: protocol.Passing} }
func lasting(err error) error { return protocol.Failure{Err: err, Trouble: protocol.Lasting} }

// troubleOf says what kind of failure err is.
func (t *Transport) troubleOf(err error) protocol.Trouble {
	var decided protocol.Failure
	switch {
	case errors.As(err, &decided):
		return decided.Trouble
	case errors.Is(err, redis.ErrClosed) && t.cluster == nil: // a Cluster client closes its clients of former nodes
		return protocol.Lasting
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return protocol.Lasting
	case !isRefusal(err), redis.IsNoReplicasError(err):
		return protocol.Outage
	case redis.IsLoadingError(err), redis.IsReadOnlyError(err), redis.HasErrorPrefix(err, "BUSY "):
		return protocol.Passing
	case redis.IsClusterDownError(err), redis.IsMasterDownError(err), redis.IsMaxClientsError(err), isRedirection(err),
		redis.HasErrorPrefix(err, "NOSCRIPT"):
		return protocol.Outage
	}
	return protocol.Lasting
}

// isRefusal reports whether err is an answer from the server, and not the network's.
func isRefusal(err error) bool {
	var refusal redis.Error
	return errors.As(err, &refusal)
}

// isForbidden reports whether the server will never run the command that ended in err.
func (t *Transport) isForbidden(err error) bool {
	return isRefusal(err) && t.troubleOf(err) == protocol.Lasting
}

func isRedirection(err error) bool {
	_, asked := redis.IsAskError(err)
	_, moved := redis.IsMovedError(err)
	return asked || moved || redis.IsTryAgainError(err)
}

func isDialError(err error) bool {
	var netErr *net.OpError
	return errors.As(err, &netErr) && netErr.Op == "dial"
}

// mayHaveRun reports whether a command that ended in err can have reached the server and run.
func mayHaveRun(err error) bool {
	return !isRefusal(err) && !isDialError(err) && !errors.Is(err, redis.ErrPoolTimeout) && !errors.Is(err, redis.ErrPoolExhausted)
}

// explain says what to do about an error whose own text would not.
func (t *Transport) explain(err error) error {
	switch {
	case redis.HasErrorPrefix(err, "Protocol error: unauthenticated"): // the answer to a long command
		return fmt.Errorf("NOAUTH Redis needs a password: %w", err)
	case t.cluster == nil && isRedirection(err):
		return lasting(fmt.Errorf("%w: the server is one of several in a Cluster, so pass a *redis.ClusterClient", err))
	case strings.Contains(err.Error(), "NOREPLICAS") && !errors.Is(err, errs.ErrNotReplicated):
		return outage(fmt.Errorf("%w: %w", errs.ErrNotReplicated, err))
	case redis.IsPermissionError(err), strings.Contains(err.Error(), "can't run this command"), strings.Contains(err.Error(), "ACL failure"):
		return fmt.Errorf("%w (docs/operations.md lists the ACL rights that locks need)", err)
	}
	return err
}

// fail deals with calls that ended in err rather than in the script's replies. ran says whether they may have run.
func (t *Transport) fail(calls []*Call, err error, ran bool) {
	if t.redirect(calls, err) {
		return
	}
	err = t.explain(err)
	trouble := t.troubleOf(err)
	if trouble != protocol.Lasting && t.cluster != nil {
		t.refreshPrimary()
	}
	// Nobody is helped by waiting on a server that refuses connections, except to free a lock.
	hopeless := trouble == protocol.Lasting || errors.Is(err, errs.ErrNotReplicated)
	down := t.cluster == nil && isDialError(err)
	again := make([]*Call, 0, len(calls))
	for _, c := range calls {
		c.result.MayHaveRun = c.result.MayHaveRun || ran
		if hopeless || down && !c.Verb.Frees() {
			c.finish(err)
		} else {
			again = append(again, c)
		}
	}
	t.retry(again, err, afterFailure)
}

// redirect handles the errors by which Redis asks for a call in another form or another place.
func (t *Transport) redirect(calls []*Call, err error) bool {
	askAt, asked := redis.IsAskError(err)
	_, moved := redis.IsMovedError(err)
	var amend func(*Call)
	switch {
	case redis.HasErrorPrefix(err, "NOSCRIPT"):
		amend = func(c *Call) { c.withSource = true }
	case t.cluster == nil:
		return false
	case asked:
		// Redis 6.2 says ASK if any key of a script call is missing, so it counts only for a call with one.
		amend = func(c *Call) {
			if c.alone {
				c.askAt = askAt
			}
			c.alone = true
		}
	case moved:
		t.refreshPrimary()
		amend = func(c *Call) { c.alone, c.askAt = false, "" }
	case redis.IsTryAgainError(err):
		amend = func(c *Call) { c.alone = true }
	default:
		return false
	}
	for _, c := range calls {
		amend(c)
	}
	t.retry(slices.Clone(calls), err, onRequest)
	return true
}

// A retryKind is why calls are sent again.
type retryKind bool

const (
	afterFailure retryKind = false
	onRequest    retryKind = true // Redis is there, and will take them
)

// retry sends calls again after a pause, and finishes with cause those that have had their time. It
// keeps the slice.
func (t *Transport) retry(calls []*Call, cause error, kind retryKind) {
	pause := maxBackoff
	for _, c := range calls {
		pause = min(pause, time.Millisecond<<min(2*c.failures, 10)-time.Millisecond)
		c.failures++
	}
	t.resendAt(clock.Now().Add(pause), calls, cause, kind)
}

func (t *Transport) resendAt(at clock.Instant, calls []*Call, cause error, kind retryKind) {
	finishIfSpent := func(c *Call) bool {
		interest := c.noteFailure(cause)
		tooOften := kind == afterFailure && !c.Verb.Frees() && c.failures >= maxFailures
		outlivesClient := t.Group.Stopped() && (interest != awaited || c.Done != nil)
		tooLate := (outlivesClient || at > c.RetryUntil) && (kind == afterFailure || c.failures > freeResends)
		spent := tooOften || tooLate || interest == withdrawn
		if spent {
			c.finish(cause)
		}
		return spent
	}
	if calls = slices.DeleteFunc(calls, finishIfSpent); len(calls) > 0 {
		time.AfterFunc(clock.Until(at), func() { t.Start(slices.DeleteFunc(calls, finishIfSpent)...) })
	}
}
