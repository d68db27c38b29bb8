package transport

import (
	"fmt"
	"time"

	"github.com/reentrant/reentrant/internal/errs"
	"github.com/reentrant/reentrant/internal/primary"
	"github.com/reentrant/reentrant/internal/protocol"
)

// restoreAttempts bounds how long a holder tries to put its lock back over a newer grant, to under a
// second. A grant that was made during the recovery is withdrawn sooner, unless its client ignores recoveries.
const restoreAttempts = 8

// conclude finishes a call that the script has answered, unless it must be sent again. It returns a
// call to send, and why. checked says whether the verdict covers the server's identity.
//
//nolint:nilnil // why is a reason, not a failure
func (n *node) conclude(c *Call, v *primary.Verdict, checked bool) (again *Call, why error) {
	r := &c.result
	switch {
	case c.Verb == protocol.VerbAcquire && v.Recovering > 0 && v.Outcome != primary.Retry:
		r.Time = v.Recovering
		c.finish(passing(fmt.Errorf("%w: the server may have forgotten locks, so it grants none for another %v",
			errs.ErrRecovering, v.Recovering.Round(100*time.Millisecond))))
		return nil, nil
	case r.Status == protocol.StatusAgain:
		if !c.alone {
			c.SlowPath = true
		}
		if !c.alone && c.Verb != protocol.VerbNewest {
			c.failures = 0 // the script ran out of time, so there is nothing to wait for
		}
		c.alone, c.askAt = false, ""
		return c, errAgain
	case r.Status == protocol.StatusQuiet:
		n.resendAt(r.Sent.Add(r.Time), []*Call{c}, errQuiet, onRequest)
		return nil, nil
	case c.NamesHold() && (r.Status == protocol.StatusGone || r.Status == protocol.StatusBusy):
		return n.concludeMissing(c, v, checked)
	case c.NamesHold() && r.Status == protocol.StatusEvicted:
		c.Restore(false)
		return c, errAgain
	case c.Verb == protocol.VerbCheck && v.Recovering > 0 && v.Epoch > c.Epoch && !c.Restoring():
		c.Restore(true) // what it found is from a snapshot, with that moment's count and TTL
		return c, errAgain
	case c.Verb.Frees():
		return n.concludeFreed(c, v)
	case c.Verb == protocol.VerbRenew || r.Status == protocol.StatusGranted:
		return concludeIfConfirmed(c, v)
	case c.needsVerdict() && v.Outcome == primary.Retry:
		// A place in line may yet be granted and then lost. Its notice would pass for one of the next attempt.
		r.MayHaveRun = r.MayHaveRun || r.Status == protocol.StatusWaiting
		return c, passing(v.Err)
	}
	c.finish(nil)
	return nil, nil
}

//nolint:nilnil // as for conclude
func concludeIfConfirmed(c *Call, v *primary.Verdict) (again *Call, why error) {
	if v.Outcome == primary.Confirmed {
		c.finish(nil)
		return nil, nil
	}
	c.result.MayHaveRun = true
	switch {
	case v.Outcome == primary.Retry:
		return c, passing(v.Err)
	case v.Lasting:
		c.finish(lasting(v.Err))
	default:
		c.finish(outage(v.Err))
	}
	return nil, nil
}

// concludeMissing deals with a hold that Redis does not have. That is believed only of the server that
// granted it, or of a successor that has all of its grants.
func (n *node) concludeMissing(c *Call, v *primary.Verdict, checked bool) (again *Call, why error) {
	r := &c.result
	forgotten := v.Recovering > 0 && v.Epoch > c.Epoch
	switch {
	case n.layout.Load().miniredis, c.Verb == protocol.VerbRelease && r.MayHaveRun:
	case v.Flushed, r.Revoked: // the next holder waits only for the quiet time, which a survey and a WAIT could use up
		r.Status = protocol.StatusGone
	case !checked, !c.needsReplicas() && v.Replicated:
		c.verify = true
		return c, errUnverified
	case v.Outcome == primary.Retry:
		return c, passing(v.Err)
	case forgotten && c.Verb == protocol.VerbRelease:
		r.Status = protocol.StatusOK // nobody else can have had the lock
	case forgotten && (r.Status == protocol.StatusGone && !c.RestoringForgotten() || r.Status == protocol.StatusBusy && c.failures < restoreAttempts):
		c.Restore(true)
		return c, errAgain
	case c.Verb != protocol.VerbRelease:
		r.Status = protocol.StatusGone
		return concludeIfConfirmed(c, v)
	}
	return n.concludeFreed(c, v)
}

// concludeFreed lets the caller of a release go, and repeats the release for as long as it might be undone.
func (n *node) concludeFreed(c *Call, v *primary.Verdict) (again *Call, why error) {
	// A failover could bring the lock back. So could a ledger that was out of reach while the slot migrated.
	unconfirmed := v.Outcome != primary.Confirmed && !v.Lasting
	if c.Verb.Frees() && (unconfirmed || c.alone && n.currentPlan().Eviction != protocol.EvictsNothing) {
		again = n.NewCall(c.Request, 0).Detach()
		again.RetryUntil, again.failures, again.result.MayHaveRun = c.RetryUntil, c.failures, true
	}
	c.finish(nil)
	return again, errAgain
}
