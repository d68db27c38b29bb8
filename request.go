package reentrant

import (
	"context"
	"errors"
	"time"

	"github.com/petermattis/goid"
)

// shortestAnswerWait is the time that a request gets to be answered however short MaxWait is.
const shortestAnswerWait = 250 * time.Millisecond

// An entryPoint is the kind of call that a request comes from.
type entryPoint uint8

const (
	byLock entryPoint = iota
	byTryLock
	byDo // Do and DoAll, which release their levels themselves
)

// A request is one call of Lock, TryLock, Do or DoAll.
type request struct {
	lockOptions
	client *Client
	by     entryPoint
	goid   int64
	began  time.Time
	owner  Owner // from WithOwner, if named
	named  bool
	waited bool
}

func (c *Client) newRequest(ctx context.Context, opts []LockOption, by entryPoint) (request, error) {
	r := request{lockOptions: c.defaults, client: c, by: by, goid: goid.Get()}
	if len(opts) > 0 {
		r.lockOptions = r.with(opts)
	}
	if by == byTryLock {
		r.maxWait = 0
	}
	if r.maxWait != forever || len(c.config.hooks) > 0 {
		r.began = time.Now()
	}
	var err error
	r.owner, r.named, err = scopeOf(ctx).namedOwner()
	return r, errors.Join(r.err, err)
}

// waitLimit returns a channel that delivers when MaxWait has passed.
func (r *request) waitLimit() (expired <-chan time.Time, stop func() bool) {
	if r.maxWait == forever {
		return nil, func() bool { return false }
	}
	timer := time.NewTimer(r.maxWait - time.Since(r.began))
	return timer.C, timer.Stop
}

// answerLimit is how long to wait for the answer to a request that is sent now.
func (r *request) answerLimit(now time.Time) time.Time {
	if r.maxWait == 0 || r.maxWait == forever {
		return now.Add(callTimeout)
	}
	return now.Add(min(callTimeout, max(shortestAnswerWait, r.maxWait-now.Sub(r.began))))
}
